{# Flash attention for prefill on cooperative matrices (Metal's simdgroup matrices, Vulkan's coopmat),
   within Metal's 32 KiB of shared memory. `attention_prefill.wgsl` says what a workgroup takes.

   For each tile of keys it computes S = Q K^T, the softmax's P, and O += P V. Keys and then values
   pass through `kv_tile`, a chunk of columns at a time, and the next chunk is on its way to registers
   while this one is multiplied. The first few subgroups multiply, in a grid that `attention_coopmat.rs`
   chooses for each product. There are enough threads for that grid at the largest subgroup size.

                     S: keys 0..16  16..32  32..48  48..64      (16 x 16 matrices, heads of 128, and a
       queries  0..16    | sg 0   | sg 1  | sg 2  | sg 3  |      grid of 1 x 4; a chunk of O is alike)
       queries 16..32    | sg 0   | sg 1  | sg 2  | sg 3  |

   A matrix's elements cannot be addressed, so S passes through `scores`, where LANES threads share a
   query. O stays in accumulators, whose rows can be rescaled only by such a round trip. So a query's
   `maximum` follows its scores only when they pass it by MAX_EXCESS, which is rare after the first
   tile. Any such reference gives the same softmax.

       query_tile      [QUERIES][key width + 8] f16    loaded once
       kv_tile         [KEYS][chunk + 8] f16
       scores          [QUERIES][KEYS + 4] f32         also O, a few columns at a time
       probabilities   [QUERIES][KEYS + 8] f16 #}
{% from "reduce.wgsl" import reduction %}
{% include "attention_prefill.wgsl" %}
{% set matrix = "coop_mat" ~ coopmat_size ~ "x" ~ coopmat_size %}
{% set lanes = threads // queries %}
{% set key_width = key_chunks.count * key_chunks.width %}
{% set value_width = value_chunks.count * value_chunks.width %}
{# A subgroup's matrices, down and across, of S and of one chunk of O. #}
{% set s_rows = range(queries // m // s_grid.rows) %}
{% set s_columns = range(keys // n // s_grid.columns) %}
{% set o_rows = range(queries // m // o_grid.rows) %}
{% set o_columns = range(value_chunks.width // n // o_grid.columns) %}
{% set own_scores = range(keys // lanes) %}
{{ reduction("reduce_sum", "f32", lanes, subgroups) }}
{{ reduction("reduce_max", "f32", lanes, subgroups, maximum=true) }}

// WGSL has only square matrices. Vulkan's translation gives the types this shape.
const COOPMAT_M = {{ m }}u;
const COOPMAT_N = {{ n }}u;
const COOPMAT_K = {{ k }}u;
const M = COOPMAT_M;
const N = COOPMAT_N;
const K = COOPMAT_K;
const LANES = {{ lanes }}u;
const QUERY_STRIDE = {{ key_width + f16_row_padding }}u;
// The f16s in an element of `kv_tile`, which KV_STRIDE counts.
const ELEMENT = {{ element_f16s }}u;
const KV_STRIDE = {{ ([key_chunks.width, value_chunks.width] | max) + f16_row_padding }}u / ELEMENT;
const S_STRIDE = KEYS + {{ score_row_padding }}u;
const P_STRIDE = KEYS + {{ f16_row_padding }}u;
// exp() of it is within f16.
const MAX_EXCESS = 10.0;

// The last row's padding is left out, which makes room for `rescaled_until`.
var<workgroup> query_tile: array<f16, QUERIES * QUERY_STRIDE - {{ f16_row_padding }}u>;
var<workgroup> kv_tile: array<{{ "f16" if element_f16s == 1 else "vec4<f16>" }}, KEYS * KV_STRIDE>;
var<workgroup> scores: array<f32, QUERIES * S_STRIDE>;
var<workgroup> probabilities: array<f16, QUERIES * P_STRIDE>;
// The end of the latest tile in which some query's sums had to be rescaled.
var<workgroup> rescaled_until: atomic<u32>;

// The column of a thread's score `index`. They come in runs, which can be read as vectors.
fn own_column(index: u32) -> u32 {
    const RUN = min(4u, KEYS / LANES);
    return (index / RUN * LANES + thread % LANES) * RUN + index % RUN;
}

fn store_kv(row: u32, vec8: u32, words: vec4<u32>) {
    let at = row * KV_STRIDE + vec8 * (8u / ELEMENT);
{% for i in range(8 // element_f16s) %}
{% if element_f16s == 1 %}
    kv_tile[at + {{ i }}u] = bitcast<vec2<f16>>(words[{{ i // 2 }}])[{{ i % 2 }}];
{% else %}
    kv_tile[at + {{ i }}u] = vec4(bitcast<vec2<f16>>(words[{{ 2 * i }}]), bitcast<vec2<f16>>(words[{{ 2 * i + 1 }}]));
{% endif %}
{% endfor %}
}

// Returns the factor that turns the query's dot products into scores.
fn load_query_tile(query: Query) -> f32 {
    var magnitude = 0.0;
    for (var column = thread % LANES; column < KEY_SIZE; column += LANES) {
        magnitude = max(magnitude, abs(load_query(query, column)));
    }
    let factors = query_factors(reduce_max(magnitude));
    for (var column = thread % LANES; column < {{ key_width }}u; column += LANES) {
        query_tile[thread / LANES * QUERY_STRIDE + column] = f16(factors.x * load_query(query, column));
    }
    return factors.y;
}

{# A thread's vec8s of a chunk are those at `thread`, `thread + THREADS` and so on. #}
{% macro fetch_chunk(name, chunks, chunk) %}
{% set vec8s = chunks.width // 8 %}
{% for first in range(0, keys * vec8s, threads) %}
        fetched{{ loop.index0 }} = fetch_{{ name }}(tile, min((thread + {{ first }}u) / {{ vec8s }}u, KEYS - 1u), {{ chunk * vec8s }}u + (thread + {{ first }}u) % {{ vec8s }}u);
{% endfor %}
{% endmacro %}

{% macro store_chunk(name, chunks, chunk) %}
{% set vec8s = chunks.width // 8 %}
{% for first in range(0, keys * vec8s, threads) %}
        {% if first + threads > keys * vec8s %}if thread < {{ keys * vec8s - first }}u {% endif %}{
            let vec8 = (thread + {{ first }}u) % {{ vec8s }}u;
            store_kv((thread + {{ first }}u) / {{ vec8s }}u, vec8, {{ name }}_to_f16(fetched{{ loop.index0 }}, {{ chunk * vec8s }}u + vec8));
        }
{% endfor %}
{% endmacro %}

{% macro multiply_qk() %}
{% for r in s_rows %}{% for c in s_columns %}
        var s{{ r }}_{{ c }} = {{ matrix }}<f32, C>();
{% endfor %}{% endfor %}
{% for chunk in range(key_chunks.count) %}
{{ store_chunk("key", key_chunks, chunk) }}
        workgroupBarrier();
{{ fetch_chunk("value", value_chunks, 0) if loop.last else fetch_chunk("key", key_chunks, chunk + 1) }}
        if holds_scores {
            for (var k = 0u; k < {{ key_chunks.width }}u; k += K) {
{% for c in s_columns %}
                let keys{{ c }} = coopLoad<{{ matrix }}<f16, B>>(&kv_tile[(s_column + {{ c * s_grid.columns }}u * N) * KV_STRIDE + k / ELEMENT], KV_STRIDE);
{% endfor %}
{% for r in s_rows %}
                let q{{ r }} = coopLoadT<{{ matrix }}<f16, A>>(&query_tile[(s_row + {{ r }}u * M) * QUERY_STRIDE + {{ chunk * key_chunks.width }}u + k], QUERY_STRIDE);
{% for c in s_columns %}
                s{{ r }}_{{ c }} = coopMultiplyAdd(q{{ r }}, keys{{ c }}, s{{ r }}_{{ c }});
{% endfor %}
{% endfor %}
            }
{% if loop.last %}
{% for r in s_rows %}{% for c in s_columns %}
            coopStoreT(s{{ r }}_{{ c }}, &scores[(s_row + {{ r }}u * M) * S_STRIDE + s_column + {{ c * s_grid.columns }}u * N], S_STRIDE);
{% endfor %}{% endfor %}
{% endif %}
        }
        workgroupBarrier();
{% endfor %}
{% endmacro %}

{% macro softmax() %}
        var tile_maximum = MASKED;
{% for i in own_scores %}
        let score{{ i }} = mask_score(query, start + own_column({{ i }}u), cap_score(score_factor * scores[own_row * S_STRIDE + own_column({{ i }}u)]));
        tile_maximum = max(tile_maximum, score{{ i }});
{% endfor %}
        tile_maximum = reduce_max(tile_maximum);
        if tile_maximum - maximum > MAX_EXCESS {
            // Until a query has seen a key, its sums are 0.
            if maximum > FIRST_MAXIMUM {
                rescale = exp(maximum - tile_maximum);
                atomicStore(&rescaled_until, start + KEYS);
            }
            maximum = tile_maximum;
        }
        var tile_total = 0.0;
{% for i in own_scores %}
        let p{{ i }} = f16(exp(score{{ i }} - maximum));
        probabilities[own_row * P_STRIDE + own_column({{ i }}u)] = p{{ i }};
        tile_total += f32(p{{ i }});
{% endfor %}
        total = rescale * total + reduce_sum(tile_total);
{% endmacro %}

{# Takes O through `scores`, where it is resumed, rescaled or stored. Each turn takes the first column
   of every subgroup's accumulators and then rotates them, which keeps this rare path's code short. #}
{% macro round_trip() %}
{% set step = o_grid.columns * n %}
            for (var turn = 0u; turn < {{ value_width }}u; turn += {{ step }}u) {
                for (var first = 0u; first < {{ step }}u; first += KEYS) {
                    let moves = holds_sums && o_column - first < KEYS;
                    let place = o_row * S_STRIDE + o_column - first;
                    if moves {
{% for r in o_rows %}
                        coopStoreT(o{{ r }}_0, &scores[place + {{ r }}u * M * S_STRIDE], S_STRIDE);
{% endfor %}
                    }
                    workgroupBarrier();
                    for (var i = thread % LANES; i < min(KEYS, {{ step }}u - first); i += LANES) {
                        var sum = scores[own_row * S_STRIDE + i];
                        if resumes { sum = resumed_sum(query, turn + first + i); }
                        if is_done { store_sum(query, turn + first + i, sum); }
                        scores[own_row * S_STRIDE + i] = rescale * sum;
                    }
                    workgroupBarrier();
                    if moves {
{% for r in o_rows %}
                        o{{ r }}_0 = coopLoadT<{{ matrix }}<f32, C>>(&scores[place + {{ r }}u * M * S_STRIDE], S_STRIDE);
{% endfor %}
                    }
                    workgroupBarrier();
                }
{% for r in o_rows %}
                let moved{{ r }} = o{{ r }}_0;
{% for c in range(value_width // step) %}
                o{{ r }}_{{ c }} = {{ "moved" ~ r if loop.last else "o" ~ r ~ "_" ~ (c + 1) }};
{% endfor %}
{% endfor %}
            }
{% endmacro %}

fn run(group_id: vec3<u32>) {
    let block = block_at(group_id);
    if block.rows == 0u { return; }
    let own_row = thread / LANES;
    let query = query_at(block, own_row);
    let score_factor = load_query_tile(query);
    if thread == 0u { atomicStore(&rescaled_until, 0u); }

    let subgroup = thread / subgroup_size;
    let holds_scores = subgroup < {{ s_grid.rows * s_grid.columns }}u;
    let s_row = subgroup / {{ s_grid.columns }}u * {{ s_rows | length }}u * M;
    let s_column = subgroup % {{ s_grid.columns }}u * N;
    let holds_sums = subgroup < {{ o_grid.rows * o_grid.columns }}u;
    let o_row = subgroup / {{ o_grid.columns }}u * {{ o_rows | length }}u * M;
    let o_column = subgroup % {{ o_grid.columns }}u * N;
{% for r in o_rows %}{% for c in range(value_chunks.count * o_columns | length) %}
    var o{{ r }}_{{ c }} = {{ matrix }}<f32, C>();
{% endfor %}{% endfor %}

    // Only the thread that will store them reads them.
    var resumed = vec2(FIRST_MAXIMUM, 0.0);
    if thread % LANES == 0u { resumed = resumed_stats(query); }
    var maximum = reduce_max(resumed.x);
    var total = reduce_sum(resumed.y);

    var tile: Tile;
{% for _ in range(0, keys * ([key_chunks.width, value_chunks.width] | max) // 8, threads) %}
    var fetched{{ loop.index0 }}: vec4<u32>;
{% endfor %}
    if block.start < block.stop {
        tile = tile_at(block, block.start);
{{ fetch_chunk("key", key_chunks, 0) }}
    }
    for (var start = block.start;; start += KEYS) {
        let is_done = start >= block.stop;
        var rescale = 1.0;
        if !is_done {
{{ multiply_qk() }}
{{ softmax() }}
{{ store_chunk("value", value_chunks, 0) }}
        }
        workgroupBarrier();
        let resumes = start == block.start && first_segment() > 0u;
        if is_done || resumes || atomicLoad(&rescaled_until) == start + KEYS {
{{ round_trip() }}
        }
        if is_done { break; }

{% for chunk in range(value_chunks.count) %}
{% if not loop.first %}
{{ store_chunk("value", value_chunks, chunk) }}
        workgroupBarrier();
{% endif %}
{% if loop.last %}
        if start + KEYS < block.stop {
            tile = tile_at(block, start + KEYS);
{{ fetch_chunk("key", key_chunks, 0) }}
        }
{% else %}
{{ fetch_chunk("value", value_chunks, chunk + 1) }}
{% endif %}
        if holds_sums {
            for (var k = 0u; k < KEYS; k += K) {
{% for c in o_columns %}
                let values{{ c }} = coopLoadT<{{ matrix }}<f16, B>>(&kv_tile[k * KV_STRIDE + (o_column + {{ c * o_grid.columns }}u * N) / ELEMENT], KV_STRIDE);
{% endfor %}
{% for r in o_rows %}
                let weights{{ r }} = coopLoadT<{{ matrix }}<f16, A>>(&probabilities[(o_row + {{ r }}u * M) * P_STRIDE + k], P_STRIDE);
{% for c in o_columns %}
{% set sums = "o" ~ r ~ "_" ~ (chunk * o_columns | length + c) %}
                {{ sums }} = coopMultiplyAdd(weights{{ r }}, values{{ c }}, {{ sums }});
{% endfor %}
{% endfor %}
            }
        }
        workgroupBarrier();
{% endfor %}
    }
    if thread % LANES == 0u { store_stats(query, maximum, total); }
}
