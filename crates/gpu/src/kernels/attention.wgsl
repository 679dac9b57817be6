{# Flash attention over the paged KV cache, in scalar f32. It serves decode everywhere, and prefill
   where `attention_mma.wgsl` cannot run.

   A workgroup takes up to 8 queries that share a KV head, so that it reads each key and value once
   for all of them: HEADS heads (x) of `tokens` rows (y). When there are few tokens, z splits the
   context so that decode still fills the GPU. There are as many threads as a page has positions,
   and they change roles within each page:

       scores: a thread takes one key        values: a thread takes a vec8 of some positions
                                                                          (VALUE_THREADS = 16)
       position 0    [     t0     ]          position 0   |  t0 |  t1 | .. | t15 |
       position 1    [     t1     ]          position 1   | t16 | t17 | .. | t31 |
          ...                                   ...
       position 63   [     t63    ]          position 4   |  t0 |  t1 | .. | t15 |
                           |                                       ^
                           +-- online softmax --> probabilities ---+

   Each query costs a thread 8 registers of sums, which limits the queries; 64 threads of 8 values
   limit a value head to 512. Shared memory has the queries (up to 16 KiB), one page's
   probabilities, and the sums on their way to being added across threads.

   The result for each row, split and head is the unnormalised sums, then the softmax's maximum and
   denominator, which `fused.wgsl` merges. A split is walked in segments, each merged into that
   result in turn, so a launch can stop after any segment and a later one can resume. #}
const RESIDENT_WORKGROUPS = 4u;
{% from "reduce.wgsl" import reduction %}
{% from "kv_cache.wgsl" import kv_reader %}
{% set count = tokens * heads %}
{# The softmax handles four queries at a time, as the components of a vec4. #}
{% set query_vec4s = range((count + 3) // 4) %}
{{ reduction("reduce_sum", "vec4<f32>", threads, subgroups) }}
{{ reduction("reduce_max", "vec4<f32>", threads, subgroups, maximum=true) }}
{{ kv_reader("load_key8", "key_cache", key) }}
{{ kv_reader("load_value8", "value_cache", value) }}

const HEADS = {{ heads }}u;
const GQA_RATIO = {{ gqa_ratio }}u;
const KV_HEADS = {{ kv_heads }}u;
const BLOCKS_PER_KV_HEAD = (GQA_RATIO + HEADS - 1u) / HEADS;
const KEY_VEC4S = {{ 2 * key.vec8s }}u;
const VALUE_SIZE = {{ value.size }}u;
// The threads that share one position's value: its vec8s, rounded up to a power of two.
const VALUE_THREADS = {{ value_threads }}u;
const SEGMENT_PAGES = {{ segment_pages }}u;

var<workgroup> queries: array<vec4<f32>, {{ count }}u * KEY_VEC4S>;
var<workgroup> probabilities: array<vec4<f32>, {{ query_vec4s | length }}u * PAGE>;
var<workgroup> partial_sums: array<f32, 8u * THREADS>;
// The softmax's maximum and denominator over the earlier segments.
var<workgroup> earlier_stats: vec2<f32>;

fn load_queries(first_row: u32, first_head: u32) {
    for (var i = thread; i < {{ count }}u * KEY_VEC4S; i += THREADS) {
        let query = i / KEY_VEC4S;
        let row = min(first_row + query / HEADS, token_count() - 1u);
        let head = min(first_head + query % HEADS, GQA_RATIO * KV_HEADS - 1u);
        let columns = i % KEY_VEC4S * 4u + vec4(0u, 1u, 2u, 3u);
        let at = {{ x.base }} + row * {{ x.stride }} + head * {{ key.size }}u + min(columns, vec4({{ key.size - 1 }}u));
        let q = vec4(load_f32(at.x), load_f32(at.y), load_f32(at.z), load_f32(at.w));
        queries[i] = select(vec4(0.0), {{ scale }} * q, columns < vec4({{ key.size }}u));
    }
    workgroupBarrier();
}

// Adds up the threads' sums for one query, and stores them, merged with any earlier segments'.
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
    for (var i = thread; i < VALUE_SIZE; i += THREADS) {
        var sum = 0.0;
        for (var other = i; other < 8u * THREADS; other += 8u * VALUE_THREADS) { sum += partial_sums[other]; }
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
    let window = {{ window }};
    let span = span_of(row);
    let position = position_of(row);
    // Some query sees each position in `low..high`.
    let low = position + 1u - min(position + 1u, window);
{% if bidirectional %}
    let high = span_at(span).position + span_at(span).rows;
{% else %}
    let high = position + end - row;
{% endif %}
    let end_page = (high + PAGE - 1u) / PAGE;
    let split_pages = (end_page - low / PAGE + split_count() - 1u) / split_count();
    let split_start = low / PAGE + group_id.z * split_pages;
    let first_page = split_start + segment * SEGMENT_PAGES;
    let stop_page = min(first_page + SEGMENT_PAGES, min(split_start + split_pages, end_page));
    if segment > 0u && first_page >= stop_page { return false; }

{% for n in query_vec4s %}
    let positions{{ n }} = position + first_row - row + ({{ 4 * n }}u + vec4(0u, 1u, 2u, 3u)) / HEADS;
    var maximum{{ n }} = vec4(LOWEST);
    var total{{ n }} = vec4(0.0);
{% endfor %}
{% for q in range(count) %}
    var sums{{ q }} = mat2x4<f32>();
{% endfor %}

    for (var page = first_page; page < stop_page; page++) {
        let kv_index = page_of(span, {{ pool }}, page) * PAGE * KV_HEADS + kv_head;
        let key_position = page * PAGE + thread;
        let in_range = key_position >= low && key_position < high;
{% for n in query_vec4s %}
        var scores{{ n }} = vec4(0.0);
{% endfor %}
        for (var vec8 = 0u; in_range && vec8 < KEY_VEC4S / 2u; vec8++) {
            let key = load_key8(kv_index + thread * KV_HEADS, vec8);
{% for q in range(count) %}
            scores{{ q // 4 }}[{{ q % 4 }}] += dot(key[0], queries[{{ q }}u * KEY_VEC4S + 2u * vec8])
                + dot(key[1], queries[{{ q }}u * KEY_VEC4S + 2u * vec8 + 1u]);
{% endfor %}
        }

{% for n in query_vec4s %}
{% if softcap is defined %}
        scores{{ n }} = {{ softcap }} * safe_tanh(scores{{ n }} / {{ softcap }});
{% endif %}
        let visible{{ n }} = vec4(in_range) & (positions{{ n }} - min(positions{{ n }}, vec4(key_position)) < vec4(window))
            {% if not bidirectional %}& (vec4(key_position) <= positions{{ n }}){% endif %};
        let new_maximum{{ n }} = max(maximum{{ n }}, reduce_max(select(vec4(LOWEST), scores{{ n }}, visible{{ n }})));
        let rescale{{ n }} = exp(maximum{{ n }} - new_maximum{{ n }});
        let p{{ n }} = select(vec4(0.0), exp(scores{{ n }} - new_maximum{{ n }}), visible{{ n }});
        maximum{{ n }} = new_maximum{{ n }};
        total{{ n }} = total{{ n }} * rescale{{ n }} + p{{ n }};
        probabilities[{{ n }}u * PAGE + thread] = p{{ n }};
{% endfor %}
{% for q in range(count) %}
        sums{{ q }} *= rescale{{ q // 4 }}[{{ q % 4 }}];
{% endfor %}
        workgroupBarrier();

        // Positions outside `low..high` may hold NaN, so they are skipped and not multiplied by 0.
        let stop = select(0u, min(PAGE, high - page * PAGE), thread % VALUE_THREADS < {{ value.vec8s }}u);
        for (var i = low - min(low, page * PAGE) + thread / VALUE_THREADS; i < stop; i += THREADS / VALUE_THREADS) {
            let value = load_value8(kv_index + i * KV_HEADS, thread % VALUE_THREADS);
{% for n in query_vec4s %}
            let weights{{ n }} = probabilities[{{ n }}u * PAGE + i];
{% endfor %}
{% for q in range(count) %}
            sums{{ q }} += value * weights{{ q // 4 }}[{{ q % 4 }}];
{% endfor %}
        }
        workgroupBarrier();
    }

{% for n in query_vec4s %}
    total{{ n }} = reduce_sum(total{{ n }});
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
            sums{{ q }},
            maximum{{ q // 4 }}[{{ q % 4 }}],
            total{{ q // 4 }}[{{ q % 4 }}],
        );
    }
{% endfor %}
    return true;
}

fn run(group_id: vec3<u32>) {
    var row = group_id.y * {{ tokens }}u;
    let end = min(row + {{ tokens }}u, token_count());
    load_queries(row, group_id.x / BLOCKS_PER_KV_HEAD * GQA_RATIO + group_id.x % BLOCKS_PER_KV_HEAD * HEADS);
    // The workgroup's rows may belong to several sequences.
    while row < end {
        let span = span_at(span_of(row));
        let span_end = min(end, span.first + span.rows);
        for (var segment = first_segment(); segment < end_segment(); segment++) {
            if !attend(group_id, row, span_end, segment) { break; }
        }
        row = span_end;
    }
}
