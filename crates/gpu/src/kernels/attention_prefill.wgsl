{# What the two kernels for prefill's attention on matrix units have in common.

   A workgroup takes QUERIES queries that share a KV head: HEADS heads (x) of TOKENS rows of one span
   (y). It walks one split of the context (z) in tiles of KEYS positions, which it converts to f16
   once for all its queries. Results are as in `attention.wgsl`. A launch resumes from the exact sums
   that the one before stored, so slices change no bit.

   Tiles are padded with copies of their last position and of their last eight columns, since what
   lies beyond may be NaN. The copies meet zeros in the probabilities and in the queries.

   Latent attention is ordinary attention to the kernels, with these as its keys and queries:

       key     | the value, padded   | the cached key |
       query   | latent query, zeros | query          |

   Sparse attention takes one row, and walks the context of `sparse.wgsl`. #}
{% include "span_blocks.wgsl" %}
{% if picks is defined %}
{% include "sparse.wgsl" %}
{% endif %}

const QUERIES = {{ queries }}u;
const KEYS = {{ keys }}u;
const TOKENS = {{ tokens }}u;
const HEADS = {{ heads }}u;
const GQA_RATIO = {{ gqa_ratio }}u;
const KV_HEADS = {{ kv_heads }}u;
const BLOCKS_PER_KV_HEAD = (GQA_RATIO + HEADS - 1u) / HEADS;
const LATENT_VEC8S = {{ value.vec8s if latent is defined else 0 }}u;
const KEY_SIZE = 8u * LATENT_VEC8S + {{ key.size }}u;
const VALUE_SIZE = {{ value.size }}u;
const SEGMENT_PAGES = {{ segment_pages }}u;
// A masked score is so far below even the first maximum that its weight is 0.
const MASKED = LOWEST / 2.0;
const FIRST_MAXIMUM = LOWEST / 4.0;

struct Block {
    span: u32,
    first_row: u32,
    // It is 0 in a spare workgroup.
    rows: u32,
    position: u32,
    kv_head: u32,
    first_head: u32,
    split: u32,
    // Some query sees each position in `low..high`.
    low: u32,
    high: u32,
    // This launch's tiles start at `start`, `start + KEYS` and so on, below `stop`.
    start: u32,
    stop: u32,
}

fn window_start(position: u32) -> u32 { return position + 1u - min(position + 1u, {{ window }}); }

// The end of what a query at `position` sees, given an `end` that it cannot see past.
fn window_end(position: u32, end: u32) -> u32 {
    return position + {% if bidirectional %}min(end - position, {{ window }}){% else %}1u{% endif %};
}

fn block_at(group_id: vec3<u32>) -> Block {
    let index = span_of_block(group_id.y, TOKENS);
    let span = span_at(index);
    let blocks = (span.rows + TOKENS - 1u) / TOKENS;
    let turn = group_id.y - first_block(index, TOKENS);
    if turn >= blocks { return Block(); }
    // The last rows see the most keys, so they start first.
    let token = (blocks - 1u - turn) * TOKENS;
    let rows = min(TOKENS, span.rows - token);
    let position = {{ "seen_position(span.first + token)" if picks is defined else "span.position + token" }};
    let low = window_start(position);
    let high = window_end(position + rows - 1u, span.position + span.rows);
    let split_pages = ((high + PAGE - 1u) / PAGE - low / PAGE + split_count() - 1u) / split_count();
    let first_page = low / PAGE + group_id.z * split_pages;
    let start = max((first_page + first_segment() * SEGMENT_PAGES) * PAGE, low / KEYS * KEYS);
    let stop = min((first_page + min(split_pages, end_segment() * SEGMENT_PAGES)) * PAGE, high);
    return Block(
        index, span.first + token, rows, position,
        group_id.x / BLOCKS_PER_KV_HEAD, group_id.x % BLOCKS_PER_KV_HEAD * HEADS, group_id.z,
        low, high, start, stop,
    );
}

// One that is not valid repeats another, and must store nothing. It sees `visible` positions.
struct Query { is_valid: bool, at: u32, latent_at: u32, result_at: u32, first_visible: u32, visible: u32 }

fn query_at(block: Block, index: u32) -> Query {
    let token = min(index / HEADS, block.rows - 1u);
    let row = block.first_row + token;
    let head_in_group = block.first_head + index % HEADS;
    let head = block.kv_head * GQA_RATIO + min(head_in_group, GQA_RATIO - 1u);
    let result = (row * split_count() + block.split) * KV_HEADS * GQA_RATIO + head;
    let first_visible = window_start(block.position + token);
    return Query(
        index / HEADS < block.rows && head_in_group < GQA_RATIO,
        {{ x.base }} + row * {{ x.stride }} + head * {{ key.size }}u,
        {% if latent is defined %}{{ latent.base }} + row * {{ latent.stride }} + head * VALUE_SIZE{% else %}0u{% endif %},
        {{ out }} + result * (VALUE_SIZE + SOFTMAX_STATS),
        first_visible,
        window_end(block.position + token, block.high) - first_visible,
    );
}

fn load_query(query: Query, column: u32) -> f32 {
{% if latent is defined %}
    let in_key = column - 8u * LATENT_VEC8S;
    let at = select(query.at + min(in_key, {{ key.size - 1 }}u), query.latent_at + column, column < VALUE_SIZE);
    return select(0.0, load_f32(at), column < VALUE_SIZE || in_key < {{ key.size }}u);
{% else %}
    return select(0.0, load_f32(query.at + min(column, KEY_SIZE - 1u)), column < KEY_SIZE);
{% endif %}
}

// A query could overflow f16, so it is scaled by a power of two that takes its largest magnitude to
// just below 2^15. Returns that factor, and the one that turns its dot products into scores.
fn query_factors(magnitude: f32) -> vec2<f32> {
    const TARGET_EXPONENT = 14u;
    // Both factors must be normal numbers, the second also after a small `scale`.
    const MIN_EXPONENT = F32_BIAS / 2u;
    let excess = max(bitcast<u32>(magnitude) >> F32_MANTISSA_BITS, MIN_EXPONENT) - TARGET_EXPONENT;
    return bitcast<vec2<f32>>(vec2(2u * F32_BIAS - excess, excess) << vec2(F32_MANTISSA_BITS)) * vec2(1.0, {{ scale }});
}

fn cap_score(score: f32) -> f32 {
{% if softcap is defined %}
    return {{ softcap }} * safe_tanh(vec4(score * (1.0 / {{ softcap }}))).x;
{% else %}
    return score;
{% endif %}
}

fn mask_score(query: Query, position: u32, score: f32) -> f32 {
    return select(MASKED, score, position - query.first_visible < query.visible);
}

// The maximum and the denominator that this launch starts from.
fn resumed_stats(query: Query) -> vec2<f32> {
    if first_segment() == 0u || !query.is_valid { return vec2(FIRST_MAXIMUM, 0.0); }
    return vec2(load_f32(query.result_at + VALUE_SIZE), load_f32(query.result_at + VALUE_SIZE + 1u));
}

fn resumed_sum(query: Query, column: u32) -> f32 {
    if !query.is_valid || column >= VALUE_SIZE { return 0.0; }
    return load_f32(query.result_at + column);
}

fn store_sum(query: Query, column: u32, sum: f32) {
    if query.is_valid && column < VALUE_SIZE { store_f32(query.result_at + column, sum); }
}

fn store_stats(query: Query, maximum: f32, total: f32) {
    if !query.is_valid { return; }
    store_f32(query.result_at + VALUE_SIZE, maximum);
    store_f32(query.result_at + VALUE_SIZE + 1u, total);
}

{% if picks is defined %}
// Its rows lie anywhere in the cache, so each is looked up.
struct Tile { query_row: u32, kv_head: u32, start: u32, last: u32 }

fn tile_at(block: Block, start: u32) -> Tile { return Tile(block.first_row, block.kv_head, start, block.high - 1u); }

fn head_of(tile: Tile, row: u32) -> u32 {
    return picked_slot(tile.query_row, min(tile.start + row, tile.last)) * KV_HEADS + tile.kv_head;
}
{% else %}
// Its first head's index in the cache, and the first and the last of its rows that are in use.
struct Tile { head: u32, first: u32, last: u32 }

fn tile_at(block: Block, start: u32) -> Tile {
    let slot = page_of(block.span, {{ pool }}, start / PAGE) * PAGE + start % PAGE;
    return Tile(slot * KV_HEADS + block.kv_head, max(block.low, start) - start, block.high - 1u - start);
}

fn head_of(tile: Tile, row: u32) -> u32 { return tile.head + clamp(row, tile.first, tile.last) * KV_HEADS; }
{% endif %}

{# Fetching only loads, so that other work can run until `*_to_f16` needs the result. #}
{% for name, cache, kv in [["cached_key" if latent is defined else "key", "key_cache", key], ["value", "value_cache", value]] %}
{% set block_vec8s = kv.block // 8 %}
// In 16-byte units.
fn {{ name }}_head_at(tile: Tile, row: u32) -> u32 { return head_of(tile, row) * {{ kv.words // 4 }}u; }

fn fetch_{{ name }}(tile: Tile, row: u32, padded_vec8: u32) -> vec4<u32> {
    let at = {{ name }}_head_at(tile, row);
    let vec8 = min(padded_vec8, {{ kv.vec8s - 1 }}u);
{% if kv.type == "F16" %}
    return {{ cache }}[at + vec8];
{% else %}
    let scale = {{ cache }}[4u * at + {{ kv.scales_at }}u + vec8 / {{ block_vec8s }}u];
{% if kv.type == "Q8_0" %}
    return vec4({{ cache }}[4u * at + 2u * vec8], {{ cache }}[4u * at + 2u * vec8 + 1u], scale, 0u);
{% else %}
    return vec4({{ cache }}[4u * at + vec8], 0u, scale, 0u);
{% endif %}
{% endif %}
}

fn {{ name }}_to_f16(fetched: vec4<u32>, vec8: u32) -> vec4<u32> {
{% if kv.type == "F16" %}
    return fetched;
{% else %}
{% if kv.type == "Q8_0" %}
    let codes = mat2x4(vec4<f32>(unpack4xI8(fetched.x)), vec4<f32>(unpack4xI8(fetched.y)));
{% else %}
    const ZERO_POINT = 8.0;
    let nibbles = (fetched.xx >> vec2(0u, 4u)) & vec2(0x0f0f0f0fu);
    let codes = mat2x4(vec4<f32>(unpack4xU8(nibbles.x)) - ZERO_POINT, vec4<f32>(unpack4xU8(nibbles.y)) - ZERO_POINT);
{% endif %}
    const TWO_F16_NANS = 0x7e007e00u;
    let x = codes * bitcast<f32>(fetched.z);
    let words = pack_f16x8(clamp(x[0], vec4(-F16_MAX), vec4(F16_MAX)), clamp(x[1], vec4(-F16_MAX), vec4(F16_MAX)));
    // Clamping hides a scale that is not finite.
    return select(words, vec4(TWO_F16_NANS), (fetched.z & F32_INFINITY) == F32_INFINITY);
{% endif %}
}

{% endfor %}
{% if latent is defined %}
fn fetch_key(tile: Tile, row: u32, vec8: u32) -> vec4<u32> {
    if vec8 < LATENT_VEC8S { return fetch_value(tile, row, vec8); }
    return fetch_cached_key(tile, row, vec8 - LATENT_VEC8S);
}

fn key_to_f16(fetched: vec4<u32>, vec8: u32) -> vec4<u32> {
{% if key.type != value.type %}
    if vec8 >= LATENT_VEC8S { return cached_key_to_f16(fetched, vec8 - LATENT_VEC8S); }
{% endif %}
    return value_to_f16(fetched, vec8);
}
{% endif %}
