{# Flash attention for prefill on tensor cores: 16 x 16 f16 matrices and warps of 32.

   A workgroup of 8 warps takes 64 queries that share a KV head: HEADS heads (x) of TOKENS rows of
   one span (y). For each page of 64 positions it computes S = Q K^T, the online softmax P, and P V.
   Each pair of warps has 16 queries:

                          S: keys 0..32   32..64          P V: columns 0..16  16..32  32..48 ..
       queries  0..16       | warp 0    | warp 1 |              | warp 0     | warp 1 | warp 0 |
       queries 16..32       | warp 2    | warp 3 |              | warp 2     | warp 3 | warp 2 |
          ...

   WGSL cannot address a matrix's elements or rescale its rows, so both results pass through
   `sum_tile`. There, four threads share a query: thread `lane` takes every fourth score for the
   softmax, and keeps every fourth output column's running sum in a register.

       queries         [64][key width + 8] f16     loaded once
       kv_tile         [64][chunk + 8] f16         a page's keys, and then its values
       probabilities   [64][64 + 8] f16
       sum_tile        [64][max(64, chunk) + 4] f32

   Heads are padded with zeros to a multiple of 32, a pair of warps' columns. A page is loaded at
   most `chunk` columns at a time, so that large heads fit. Results are as in `attention.wgsl`. #}
const RESIDENT_WORKGROUPS = 2u;
{% from "reduce.wgsl" import reduction %}
{% from "kv_cache.wgsl" import kv_reader %}
{% from "vector_access.wgsl" import shared_f16_tile %}
{% set mma = coopmat_size %}
{% set pair_columns = 2 * mma %}
{% set key_width = (key.size + pair_columns - 1) // pair_columns * pair_columns %}
{# A thread has registers for 64 sums, so a larger value head takes two passes, each for half of it. #}
{% set max_columns = 64 * threads_per_query %}
{% set passes = (value.size + max_columns - 1) // max_columns %}
{% set value_width = (value.size + pair_columns * passes - 1) // (pair_columns * passes) * pair_columns %}
{# Where each of a thread's output columns is, from its lane on. #}
{% set columns = range(0, [value.size, value_width] | min, threads_per_query) %}
{# A thread's scores, as vec4s. #}
{% set score_vec4s = range(page_tokens // threads_per_query // 4) %}
{# How many columns of a page the workgroup loads with one vec8 a thread. #}
{% set load_columns = 8 * threads // page_tokens %}
{{ reduction("reduce_sum", "f32", threads_per_query, subgroups) }}
{{ reduction("reduce_max", "f32", threads_per_query, subgroups, maximum=true) }}

const MMA = {{ mma }}u;
const THREADS_PER_QUERY = {{ threads_per_query }}u;
const QUERIES = THREADS / THREADS_PER_QUERY;
const WARP_PAIR = 2u * subgroup_size;
const TOKENS = {{ tokens }}u;
const HEADS = {{ heads }}u;
const GQA_RATIO = {{ gqa_ratio }}u;
const KV_HEADS = {{ kv_heads }}u;
const BLOCKS_PER_KV_HEAD = (GQA_RATIO + HEADS - 1u) / HEADS;
const KEY_SIZE = {{ key.size }}u;
const VALUE_SIZE = {{ value.size }}u;
const SEGMENT_PAGES = {{ segment_pages }}u;
const QUERY_STRIDE = {{ key_width }}u + {{ f16_row_padding }}u;
const KV_STRIDE = {{ [[key_width, value_width] | max, chunk] | min }}u + {{ f16_row_padding }}u;
const P_STRIDE = PAGE + {{ f16_row_padding }}u;
// A warp's 8 queries then read all 32 banks, 4 each.
const SUM_STRIDE = max(PAGE, {{ [value_width, chunk] | min }}u) + THREADS_PER_QUERY;

{{ shared_f16_tile("queries", "QUERIES * QUERY_STRIDE") }}
{{ shared_f16_tile("kv_tile", "PAGE * KV_STRIDE") }}
var<workgroup> probabilities: array<f16, QUERIES * P_STRIDE>;
var<workgroup> sum_tile: array<f32, QUERIES * SUM_STRIDE>;

// A span's first workgroup along y. Each span gets one spare, so no two spans share a workgroup.
fn first_block(span: u32) -> u32 { return span + span_at(span).first / TOKENS; }

fn span_of_block(block: u32) -> u32 {
    var low = 0u;
    var high = span_of(token_count() - 1u);
    while low < high {
        let middle = (low + high + 1u) / 2u;
        if first_block(middle) <= block { low = middle; } else { high = middle - 1u; }
    }
    return low;
}

fn clamp_to_f16(x: vec4<f32>) -> vec4<f32> { return clamp_keep_nan(x, -F16_MAX, F16_MAX); }

fn load_query4(at: u32, first: u32) -> vec4<f32> {
{% if key.size == key_width %}
    return clamp_to_f16(vec4({% for c in range(4) %}load_f32(at + first + {{ c }}u), {% endfor %}));
{% else %}
    let columns = first + vec4(0u, 1u, 2u, 3u);
    let each = at + min(columns, vec4(KEY_SIZE - 1u));
    let q = vec4(load_f32(each.x), load_f32(each.y), load_f32(each.z), load_f32(each.w));
    return select(vec4(0.0), clamp_to_f16(q), columns < vec4(KEY_SIZE));
{% endif %}
}

{% for name, kv, width in [["key", key, key_width], ["value", value, passes * value_width]] %}
{% if kv.type != "F16" %}
{{ kv_reader("load_" ~ name ~ "8", name ~ "_cache", kv) }}
{% endif %}
// Eight values of one position, in f16. They are zeros unless `in_range`, and past the head's end.
fn load_{{ name }}_f16x8(index: u32, vec8: u32, in_range: bool) -> vec4<u32> {
{% set is_padded = 8 * kv.vec8s < width %}
{% set clamped = "min(vec8, " ~ (kv.vec8s - 1) ~ "u)" if is_padded else "vec8" %}
{% if kv.type == "F16" %}
    let words = {{ name }}_cache[index * {{ kv.vec8s }}u + {{ clamped }}];
{% else %}
    let x = load_{{ name }}8(index, {{ clamped }});
    let words = pack_f16x8(clamp_to_f16(x[0]), clamp_to_f16(x[1]));
{% endif %}
    return select(vec4(0u), words, in_range{% if is_padded %} && vec8 < {{ kv.vec8s }}u{% endif %});
}

{% endfor %}
{# Global memory to registers, for the chunk at column `first + offset`. `first` is a number and
   `offset` is WGSL. Positions outside `low..high` may hold NaN, so they load as zeros. #}
{% macro fetch_chunk(name, width, first, offset="0u") %}
{% set size = [chunk, width - first] | min %}
{% for j in range(size // load_columns) %}
{% set at = name ~ "_at" ~ first ~ "_" ~ j %}
        // (position in the page, vec8 in the chunk)
        let {{ at }} = vec2(thread + {{ j }}u * THREADS) / vec2({{ size // 8 }}u, 1u) % vec2(PAGE, {{ size // 8 }}u);
        let {{ name }}{{ first }}_{{ j }} = load_{{ name }}_f16x8(
            kv_index + {{ at }}.x * KV_HEADS,
            {{ first // 8 }}u + {{ offset }} / 8u + {{ at }}.y,
            page * PAGE + {{ at }}.x - low < high - low,
        );
{% endfor %}
{% endmacro %}

{# Registers to shared memory. Other work goes between the two, to hide the loads' latency. #}
{% macro store_chunk(name, width, first) %}
{% for j in range([chunk, width - first] | min // load_columns) %}
{% set at = name ~ "_at" ~ first ~ "_" ~ j %}
        store_vec4_kv_tile({{ at }}.x * (KV_STRIDE / 8u) + {{ at }}.y, {{ name }}{{ first }}_{{ j }});
{% endfor %}
{% endmacro %}

{% macro multiply_qk(first, width) %}
        for (var k = 0u; k < {{ width }}u; k += MMA) {
            let q = coopLoadT<coop_mat16x16<f16, A>>(&queries[first_query * QUERY_STRIDE + {{ first }} + k], QUERY_STRIDE);
            s_low = coopMultiplyAdd(q, coopLoad<coop_mat16x16<f16, B>>(&kv_tile[first_key * KV_STRIDE + k], KV_STRIDE), s_low);
            s_high = coopMultiplyAdd(q, coopLoad<coop_mat16x16<f16, B>>(&kv_tile[(first_key + MMA) * KV_STRIDE + k], KV_STRIDE), s_high);
        }
{% endmacro %}

fn multiply_pv(width: u32) {
    let first_query = thread / WARP_PAIR * MMA;
{% for k in range(0, page_tokens, mma) %}
    let p{{ k }} = coopLoadT<coop_mat16x16<f16, A>>(&probabilities[first_query * P_STRIDE + {{ k }}u], P_STRIDE);
{% endfor %}
    for (var first = 0u; first < width; first += 2u * MMA) {
        let column = first + thread / subgroup_size % 2u * MMA;
        var sums = coop_mat16x16<f32, C>();
{% for k in range(0, page_tokens, mma) %}
        sums = coopMultiplyAdd(p{{ k }}, coopLoadT<coop_mat16x16<f16, B>>(&kv_tile[{{ k }}u * KV_STRIDE + column], KV_STRIDE), sums);
{% endfor %}
        coopStoreT(sums, &sum_tile[first_query * SUM_STRIDE + column], SUM_STRIDE);
    }
}

// One pass over the context, for the output columns from `first_column` on.
fn attend(group_id: vec3<u32>, first_column: u32) {
    let index = span_of_block(group_id.y);
    let span = span_at(index);
    let first_token = (group_id.y - first_block(index)) * TOKENS;
    if first_token >= span.rows { return; }
    let count = min(TOKENS, span.rows - first_token);
    let kv_head = group_id.x / BLOCKS_PER_KV_HEAD;
    let query = thread / THREADS_PER_QUERY;
    let lane = thread % THREADS_PER_QUERY;
    let token = first_token + min(query / HEADS, count - 1u);
    let head = group_id.x % BLOCKS_PER_KV_HEAD * HEADS + query % HEADS;
    let query_at = {{ x.base }} + (span.first + token) * {{ x.stride }} + (kv_head * GQA_RATIO + min(head, GQA_RATIO - 1u)) * KEY_SIZE;
    for (var vec8 = lane; vec8 < {{ key_width // 8 }}u; vec8 += THREADS_PER_QUERY) {
        store_vec4_queries(query * (QUERY_STRIDE / 8u) + vec8, pack_f16x8(load_query4(query_at, 8u * vec8), load_query4(query_at, 8u * vec8 + 4u)));
    }

    let window = {{ window }};
    let position = span.position + token;
    // Some query of the workgroup sees each position in `low..high`.
    let low = span.position + first_token + 1u - min(span.position + first_token + 1u, window);
    let high = span.position + {{ "span.rows" if bidirectional else "first_token + count" }};
    let first_visible = position + 1u - min(position + 1u, window);
    let visible_count = {{ "high" if bidirectional else "position + 1u" }} - first_visible;
    let end_page = (high + PAGE - 1u) / PAGE;
    let split_pages = (end_page - low / PAGE + split_count() - 1u) / split_count();
    let split_start = low / PAGE + group_id.z * split_pages;
    let first_page = split_start + first_segment() * SEGMENT_PAGES;
    let stop_page = min(split_start + min(split_pages, end_segment() * SEGMENT_PAGES), end_page);
    let is_valid = query / HEADS < count && head < GQA_RATIO;
    let result = (((span.first + token) * split_count() + group_id.z) * KV_HEADS + kv_head) * GQA_RATIO + head;
    let at = {{ out }} + result * (VALUE_SIZE + SOFTMAX_STATS) + lane;
    var maximum = LOWEST;
    var total = 0.0;
{% for c in columns %}
    var sum{{ c }} = 0.0;
{% endfor %}
    // A later slice resumes from the result of the one before. A thread reads only what it will
    // write.
    if first_segment() > 0u && is_valid {
{% for c in columns %}
        if first_column + {{ c }}u + lane < VALUE_SIZE { sum{{ c }} = load_f32(at + first_column + {{ c }}u); }
{% endfor %}
        if lane == 0u {
            maximum = load_f32(at + VALUE_SIZE);
            total = load_f32(at + VALUE_SIZE + 1u);
        }
    }
    maximum = reduce_max(maximum);
    total = reduce_sum(total);

    for (var page = first_page; page < stop_page; page++) {
{% if key.size > 128 or value.size > 128 %}
        // This changes nothing, but a compiler cannot tell. It would otherwise hoist every address
        // in the tiles out of the loop, and with heads above 128 those spill registers.
        thread = subgroupShuffleXor(thread, 0u) % THREADS;
{% endif %}
        let sums_at = thread / THREADS_PER_QUERY * SUM_STRIDE + thread % THREADS_PER_QUERY;
        let first_query = thread / WARP_PAIR * MMA;
        let first_key = thread / subgroup_size % 2u * (PAGE / 2u);
        let kv_index = page_of(index, {{ pool }}, page) * PAGE * KV_HEADS + kv_head;
        var s_low = coop_mat16x16<f32, C>();
        var s_high = coop_mat16x16<f32, C>();
{% set last = (key_width - 1) // chunk * chunk %}
{% if last > 0 %}
        for (var column = 0u; column < {{ last }}u; column += {{ chunk }}u) {
{{ fetch_chunk("key", key_width, 0, "column") }}
{{ store_chunk("key", key_width, 0) }}
            workgroupBarrier();
{{ multiply_qk("column", chunk) }}
            workgroupBarrier();
        }
{% endif %}
{{ fetch_chunk("key", key_width, last) }}
{{ store_chunk("key", key_width, last) }}
{{ fetch_chunk("value", value_width, 0, "first_column") }}
        workgroupBarrier();
{{ multiply_qk(last ~ "u", key_width - last) }}
        coopStoreT(s_low, &sum_tile[first_query * SUM_STRIDE + first_key], SUM_STRIDE);
        coopStoreT(s_high, &sum_tile[first_query * SUM_STRIDE + first_key + MMA], SUM_STRIDE);
        workgroupBarrier();

{{ store_chunk("value", value_width, 0) }}
        var page_maximum = LOWEST;
{% for n in score_vec4s %}
        let keys{{ n }} = THREADS_PER_QUERY * ({{ 4 * n }}u + vec4(0u, 1u, 2u, 3u));
        let visible{{ n }} = page * PAGE + lane + keys{{ n }} - first_visible < vec4(visible_count);
        var scores{{ n }} = {{ scale }} * vec4({% for c in range(4) %}sum_tile[sums_at + keys{{ n }}[{{ c }}]], {% endfor %});
{% if softcap is defined %}
        scores{{ n }} = {{ softcap }} * safe_tanh(scores{{ n }} / {{ softcap }});
{% endif %}
        let masked{{ n }} = select(vec4(LOWEST), scores{{ n }}, visible{{ n }});
        page_maximum = max(page_maximum, max(max(masked{{ n }}.x, masked{{ n }}.y), max(masked{{ n }}.z, masked{{ n }}.w)));
{% endfor %}
        let new_maximum = max(maximum, reduce_max(page_maximum));
        let rescale = exp(maximum - new_maximum);
        maximum = new_maximum;
        var page_total = 0.0;
{% for n in score_vec4s %}
        let p{{ n }} = select(vec4(0.0), exp(scores{{ n }} - new_maximum), visible{{ n }});
        page_total += dot(p{{ n }}, vec4(1.0));
{% for c in range(4) %}
        probabilities[thread / THREADS_PER_QUERY * P_STRIDE + thread % THREADS_PER_QUERY + keys{{ n }}[{{ c }}]] = f16(p{{ n }}[{{ c }}]);
{% endfor %}
{% endfor %}
        total = rescale * total + reduce_sum(page_total);
{% for first in range(0, value_width, chunk) %}
{% if not loop.last %}
{{ fetch_chunk("value", value_width, first + chunk, "first_column") }}
{% endif %}
        workgroupBarrier();
        multiply_pv({{ [chunk, value_width - first] | min }}u);
        workgroupBarrier();
{% for c in columns if c >= first and c < first + chunk %}
        sum{{ c }} = rescale * sum{{ c }} + sum_tile[sums_at + {{ c - first }}u];
{% endfor %}
{% if not loop.last %}
{{ store_chunk("value", value_width, first + chunk) }}
{% endif %}
{% endfor %}
    }

{% for c in columns %}
    if is_valid && first_column + {{ c }}u + lane < VALUE_SIZE { store_f32(at + first_column + {{ c }}u, sum{{ c }}); }
{% endfor %}
    // Only the last pass may replace the statistics, since every pass resumes from them.
    if is_valid && lane == 0u && first_column == {{ (passes - 1) * value_width }}u {
        store_f32(at + VALUE_SIZE, maximum);
        store_f32(at + VALUE_SIZE + 1u, total);
    }
}

fn run(group_id: vec3<u32>) {
{% if passes == 1 %}
    attend(group_id, 0u);
{% else %}
    for (var first_column = 0u; first_column < VALUE_SIZE; first_column += {{ value_width }}u) {
        attend(group_id, first_column);
    }
{% endif %}
}
