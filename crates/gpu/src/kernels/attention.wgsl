{# Flash attention over the paged KV cache, in scalar f32. It serves decode everywhere, and prefill
   where matrix units cannot.

   A workgroup takes up to 8 queries that share a KV head, so that it reads each key and value once
   for all of them: HEADS heads (x) of `tokens` rows (y). When there are few tokens, z splits the
   context so that decode still fills the GPU. Threads change roles within each page of 64 positions:

       scores: KEY_THREADS share a key         values: VALUE_THREADS share a value, and are a team

       position 0  | t0 t1 t2 t3 t0 t1 ..      position 0   |  t0 |  t1 | .. | t15 |   team 0
       position 1  | t4 t5 t6 t7 t4 t5 ..      position 1   | t16 | t17 | .. | t31 |   team 1
          ...                                     ...
       position 63 | t252 .. t255 ..           position 16  |  t0 |  t1 | .. | t15 |   team 0
                         |                                        ^
                         +------> scores, in shared memory -------+

   Decode waits for memory, so a thread starts its 16-byte loads four at a time, and those of values
   early. Each team keeps an online softmax of its own positions, so a page needs no reduction
   and one barrier; the teams' results meet once, at the end. Each query costs a thread 8 registers
   of sums, which limits the queries.

   The result for each row, split and head is the unnormalised sums, then the softmax's maximum and
   denominator, which `merge_splits.wgsl` takes. A split is walked in segments, each merged into that
   result in turn, so a launch can stop after any segment and a later one can resume.

   In latent attention a query is followed by its latent query, which the threads of a key multiply
   by that position's value. Sparse attention takes one row, and walks the context of `sparse.wgsl`. #}
{% from "reduce.wgsl" import reduction %}
{% from "kv_cache.wgsl" import kv_reader %}
{% set count = tokens * heads %}
{# The softmax handles four queries at a time, as the components of a vec4. #}
{% set query_vec4s = range((count + 3) // 4) %}
{% set key_threads = threads // page_tokens %}
{% set team_positions = page_tokens * value_threads // threads %}
{# The parts of a score: what is read from the cache, its queries, and their first vec4 in `queries`. #}
{% set scored = [("key", key, x, 0)] + ([("value", value, latent, 2 * key.vec8s)] if latent is defined else []) %}
{% set value_loads = range([loads_in_flight, team_positions] | min) %}
{{ reduction("key_sum", "vec4<f32>", key_threads, subgroups) }}
{{ kv_reader("load_key8", "key_cache", key) }}
{{ kv_reader("load_value8", "value_cache", value) }}

// A thread needs about 128 registers for each four queries.
const RESIDENT_WORKGROUPS = {{ 512 // threads // query_vec4s | length }}u;
const HEADS = {{ heads }}u;
const GQA_RATIO = {{ gqa_ratio }}u;
const KV_HEADS = {{ kv_heads }}u;
const BLOCKS_PER_KV_HEAD = (GQA_RATIO + HEADS - 1u) / HEADS;
const KEY_VEC4S = {{ 2 * key.vec8s }}u;
const QUERY_VEC4S = KEY_VEC4S + {{ 2 * value.vec8s if latent is defined else 0 }}u;
const VALUE_SIZE = {{ value.size }}u;
// The threads that share one position's value: its vec8s, rounded up to a power of two.
const VALUE_THREADS = {{ value_threads }}u;
const TEAMS = THREADS / VALUE_THREADS;
const KEY_THREADS = {{ key_threads }}u;
const SEGMENT_PAGES = {{ segment_pages }}u;

var<workgroup> queries: array<vec4<f32>, {{ count }}u * QUERY_VEC4S>;
// Two pages' scores, so that one can be written while the other is still read.
var<workgroup> scores: array<array<vec4<f32>, {{ query_vec4s | length }}u * PAGE>, 2>;
var<workgroup> partial_sums: array<f32, 8u * THREADS>;
// The softmax's maximum and denominator over the earlier segments.
var<workgroup> earlier_stats: vec2<f32>;
{% if picks is defined %}
{% include "sparse.wgsl" %}
// Where three pages' positions are in the pool. The next page's are written while slower threads may
// still read the previous one's.
var<workgroup> slots: array<array<u32, PAGE>, 3>;
{% endif %}

// The positions that some query of a span's rows `row..end` sees, and this split's pages of them.
struct Context { low: u32, high: u32, first_page: u32, end_page: u32 }

fn context_of(row: u32, end: u32, split: u32) -> Context {
    let position = {{ "seen_position" if picks is defined else "position_of" }}(row);
    let low = position + 1u - min(position + 1u, {{ window }});
{% if bidirectional %}
    let span = span_at(span_of(row));
    let last = position + end - row - 1u;
    let high = last + min(span.position + span.rows - last, {{ window }});
{% else %}
    let high = position + end - row;
{% endif %}
    let end_page = (high + PAGE - 1u) / PAGE;
    let split_pages = (end_page - low / PAGE + split_count() - 1u) / split_count();
    let first_page = low / PAGE + split * split_pages;
    return Context(low, high, first_page, min(first_page + split_pages, end_page));
}

// A position's offset in its page. Those outside the context may hold NaN, so the nearest one inside
// is read in their place, and given no weight.
fn readable(context: Context, page: u32, offset: u32) -> u32 {
    return clamp(page * PAGE + offset, context.low, context.high - 1u) - page * PAGE;
}

fn is_visible(context: Context, queries: vec4<u32>, position: u32) -> vec4<bool> {
    let in_context = vec4(position - context.low < context.high - context.low);
{% if tokens == 1 %}
    return in_context;
{% else %}
    return in_context
        & (queries - min(queries, vec4(position)) < vec4({{ window }}))
{% if bidirectional %}
        & (max(queries, vec4(position)) - queries < vec4({{ window }}));
{% else %}
        & (vec4(position) <= queries);
{% endif %}
{% endif %}
}

{% if picks is defined %}
fn find_slots(row: u32, context: Context, page: u32) {
    if thread < PAGE { slots[page % 3u][thread] = picked_slot(row, min(page * PAGE + thread, context.high - 1u)); }
}
{% endif %}

{# The index in the cache of the head at `offset` in the current page. #}
{% macro head_at(offset) %}
{%- if picks is defined -%}
slots[page % 3u][{{ offset }}] * KV_HEADS + kv_head
{%- else -%}
kv_index + readable(context, page, {{ offset }}) * KV_HEADS
{%- endif -%}
{% endmacro %}

{% if kernels is defined %}
{% include "attention_prologue.wgsl" %}
{% endif %}

{% if x is defined %}
fn load_queries(first_row: u32, first_head: u32) {
{% for name, kv, source, first_vec4 in scored %}
{% set vec4s = 2 * kv.vec8s %}
    for (var i = thread; i < {{ count * vec4s }}u; i += THREADS) {
        let query = i / {{ vec4s }}u;
        let row = min(first_row + query / HEADS, token_count() - 1u);
        let head = min(first_head + query % HEADS, GQA_RATIO * KV_HEADS - 1u);
        let columns = i % {{ vec4s }}u * 4u + vec4(0u, 1u, 2u, 3u);
        let at = {{ source.base }} + row * {{ source.stride }} + head * {{ kv.size }}u + min(columns, vec4({{ kv.size - 1 }}u));
        let q = vec4(load_f32(at.x), load_f32(at.y), load_f32(at.z), load_f32(at.w));
        queries[query * QUERY_VEC4S + {{ first_vec4 }}u + i % {{ vec4s }}u] = select(vec4(0.0), {{ scale }} * q, columns < vec4({{ kv.size }}u));
    }
{% endfor %}
}
{% endif %}

// Adds up the teams' sums for one query, and stores them, merged with any earlier segments'.
fn store_head(is_valid: bool, resumes: bool, at: u32, sums: mat2x4<f32>, maximum: f32, total: f32) {
    if !is_valid { return; }
{% for c in range(8) %}
    partial_sums[8u * thread + {{ c }}u] = sums[{{ c // 4 }}][{{ c % 4 }}];
{% endfor %}
    if resumes && thread == 0u { earlier_stats = vec2(load_f32(at + VALUE_SIZE), load_f32(at + VALUE_SIZE + 1u)); }
    workgroupBarrier();
    var stats = vec2(maximum, total);
    var rescale = vec2(0.0);
    if resumes {
        stats.x = max(earlier_stats.x, maximum);
        rescale = exp(vec2(earlier_stats.x, maximum) - stats.x);
        stats.y = dot(rescale, vec2(earlier_stats.y, total));
    }
    for (var first = 0u; first < VALUE_SIZE; first += THREADS) {
        let i = first + thread;
        if i >= VALUE_SIZE { break; }
        var sum = 0.0;
        for (var team = 0u; team < TEAMS; team++) { sum += partial_sums[team * 8u * VALUE_THREADS + i]; }
        if resumes { sum = dot(rescale, vec2(load_f32(at + i), sum)); }
        store_f32(at + i, sum);
    }
    if thread == 0u {
        store_f32(at + VALUE_SIZE, stats.x);
        store_f32(at + VALUE_SIZE + 1u, stats.y);
    }
    workgroupBarrier();
}

// Attends over one segment for the rows `row..end`, which are of one span, and returns whether the
// split has that segment. The results of the workgroup's other queries are dropped.
fn attend(group_id: vec3<u32>, row: u32, end: u32, segment: u32) -> bool {
    let kv_head = group_id.x / BLOCKS_PER_KV_HEAD;
    let first_row = group_id.y * {{ tokens }}u;
    let span = span_of(row);
    let context = context_of(row, end, group_id.z);
    let first_page = context.first_page + segment * SEGMENT_PAGES;
    let stop_page = min(first_page + SEGMENT_PAGES, context.end_page);
    if segment > 0u && first_page >= stop_page { return false; }

    let team = thread / VALUE_THREADS;
    let value_vec8 = min(thread % VALUE_THREADS, {{ value.vec8s - 1 }}u);
{% for n in query_vec4s %}
    let positions{{ n }} = position_of(row) + first_row - row + ({{ 4 * n }}u + vec4(0u, 1u, 2u, 3u)) / HEADS;
    var maximum{{ n }} = vec4(LOWEST);
    var total{{ n }} = vec4(0.0);
{% endfor %}
{% for q in range(count) %}
    var sums{{ q }} = mat2x4<f32>();
{% endfor %}

{% if picks is defined %}
    find_slots(row, context, first_page);
    workgroupBarrier();
{% endif %}
    for (var page = first_page; page < stop_page; page++) {
{% if picks is not defined %}
        let kv_index = page_of(span, {{ pool }}, page) * PAGE * KV_HEADS + kv_head;
{% endif %}
{% macro fetch_value(offset) %}load_value8_fetch({{ head_at(offset) }}, value_vec8){% endmacro %}
{% for j in value_loads %}
        var value_words{{ j }} = {{ fetch_value("team + " ~ j ~ "u * TEAMS") }};
{% endfor %}

        let key_index = {{ head_at("thread / KEY_THREADS") }};
{% for n in query_vec4s %}
        var dots{{ n }} = vec4(0.0);
{% endfor %}
{% for name, kv, source, first_vec4 in scored %}
{% set key_loads = range([loads_in_flight, (kv.vec8s + key_threads - 1) // key_threads] | min) %}
{% set round_vec8s = key_threads * key_loads | length %}
        for (var first = 0u; first < {{ kv.vec8s }}u; first += {{ round_vec8s }}u) {
{% for j in key_loads %}
            let vec8_{{ j }} = first + {{ j }}u * KEY_THREADS + thread % KEY_THREADS;
            let key_words{{ j }} = load_{{ name }}8_fetch(key_index, {{ "vec8_" ~ j if kv.vec8s % round_vec8s == 0 else "min(vec8_" ~ j ~ ", " ~ (kv.vec8s - 1) ~ "u)" }});
{% endfor %}
{% for j in key_loads %}
            {% if kv.vec8s % round_vec8s != 0 %}if vec8_{{ j }} < {{ kv.vec8s }}u {% endif %}{
                let key = load_{{ name }}8_decode(key_words{{ j }});
                let at = {{ first_vec4 }}u + 2u * vec8_{{ j }};
{% for q in range(count) %}
                dots{{ q // 4 }}[{{ q % 4 }}] += dot(key[0], queries[{{ q }}u * QUERY_VEC4S + at])
                    + dot(key[1], queries[{{ q }}u * QUERY_VEC4S + at + 1u]);
{% endfor %}
            }
{% endfor %}
        }
{% endfor %}
{% if picks is defined %}
        find_slots(row, context, page + 1u);
{% endif %}
{% for n in query_vec4s %}
        dots{{ n }} = key_sum(dots{{ n }});
{% if softcap is defined %}
        dots{{ n }} = {{ softcap }} * safe_tanh(dots{{ n }} / {{ softcap }});
{% endif %}
        if thread % KEY_THREADS == 0u { scores[page % 2u][{{ n }}u * PAGE + thread / KEY_THREADS] = dots{{ n }}; }
{% endfor %}
        workgroupBarrier();

        for (var first = 0u; first < PAGE; first += {{ value_loads | length }}u * TEAMS) {
{% for j in value_loads %}
            let offset{{ j }} = first + {{ j }}u * TEAMS + team;
{% endfor %}
{% for n in query_vec4s %}
            let old_maximum{{ n }} = maximum{{ n }};
{% for j in value_loads %}
            let visible{{ n }}_{{ j }} = is_visible(context, positions{{ n }}, page * PAGE + offset{{ j }});
            let score{{ n }}_{{ j }} = select(vec4(LOWEST), scores[page % 2u][{{ n }}u * PAGE + offset{{ j }}], visible{{ n }}_{{ j }});
            maximum{{ n }} = max(maximum{{ n }}, score{{ n }}_{{ j }});
{% endfor %}
            let rescale{{ n }} = exp(old_maximum{{ n }} - maximum{{ n }});
            total{{ n }} *= rescale{{ n }};
{% endfor %}
{% for q in range(count) %}
            sums{{ q }} *= rescale{{ q // 4 }}[{{ q % 4 }}];
{% endfor %}
{% for j in value_loads %}
            {
                let value = load_value8_decode(value_words{{ j }});
{% if team_positions > value_loads | length %}
                if first + {{ value_loads | length }}u * TEAMS < PAGE { value_words{{ j }} = {{ fetch_value("offset" ~ j ~ " + " ~ value_loads | length ~ "u * TEAMS") }}; }
{% endif %}
{% for n in query_vec4s %}
                let p{{ n }} = select(vec4(0.0), exp(score{{ n }}_{{ j }} - maximum{{ n }}), visible{{ n }}_{{ j }});
                total{{ n }} += p{{ n }};
{% endfor %}
{% for q in range(count) %}
                sums{{ q }} += value * p{{ q // 4 }}[{{ q % 4 }}];
{% endfor %}
            }
{% endfor %}
        }
    }

    // The teams agree on one maximum, and add up their denominators.
    let is_leader = thread % VALUE_THREADS == 0u;
    workgroupBarrier();
{% for n in query_vec4s %}
    if is_leader { scores[0][{{ n }}u * PAGE + team] = maximum{{ n }}; }
{% endfor %}
    workgroupBarrier();
{% for n in query_vec4s %}
    let own_maximum{{ n }} = maximum{{ n }};
    for (var other = 0u; other < TEAMS; other++) { maximum{{ n }} = max(maximum{{ n }}, scores[0][{{ n }}u * PAGE + other]); }
    let rescale{{ n }} = exp(own_maximum{{ n }} - maximum{{ n }});
    if is_leader { scores[1][{{ n }}u * PAGE + team] = total{{ n }} * rescale{{ n }}; }
{% endfor %}
    workgroupBarrier();
{% for n in query_vec4s %}
    total{{ n }} = vec4(0.0);
    for (var other = 0u; other < TEAMS; other++) { total{{ n }} += scores[1][{{ n }}u * PAGE + other]; }
{% endfor %}
{% for q in range(count) %}
    {
        let query_row = first_row + {{ q // heads }}u;
        let head = group_id.x % BLOCKS_PER_KV_HEAD * HEADS + {{ q % heads }}u;
        let result = ((query_row * split_count() + group_id.z) * KV_HEADS + kv_head) * GQA_RATIO + head;
        store_head(
            query_row >= row && query_row < end && head < GQA_RATIO,
            segment != 0u,
            {{ out }} + result * (VALUE_SIZE + SOFTMAX_STATS),
            sums{{ q }} * rescale{{ q // 4 }}[{{ q % 4 }}],
            maximum{{ q // 4 }}[{{ q % 4 }}],
            total{{ q // 4 }}[{{ q % 4 }}],
        );
    }
{% endfor %}
    return true;
}

fn attend_split(group_id: vec3<u32>, row: u32, end: u32) {
    for (var segment = first_segment(); segment < end_segment(); segment++) {
        if !attend(group_id, row, end, segment) { break; }
    }
}

fn run(group_id: vec3<u32>) {
    var row = group_id.y * {{ tokens }}u;
    let first_head = group_id.x / BLOCKS_PER_KV_HEAD * GQA_RATIO + group_id.x % BLOCKS_PER_KV_HEAD * HEADS;
{% if x is defined %}
    load_queries(row, first_head);
{% endif %}
{% if kernels is defined %}
    prologue(group_id, first_head);
{% endif %}
    workgroupBarrier();
{% if tokens == 1 %}
    attend_split(group_id, row, row + 1u);
{% else %}
    // The workgroup's rows may belong to several sequences.
    let end = min(row + {{ tokens }}u, token_count());
    while row < end {
        let span = span_at(span_of(row));
        let span_end = min(end, span.first + span.rows);
        attend_split(group_id, row, span_end);
        row = span_end;
    }
{% endif %}
}
