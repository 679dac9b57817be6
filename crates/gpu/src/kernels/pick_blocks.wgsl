{# The indexer of sparse attention, in two passes. y is the row.

   In the pass that `scores`, z splits the row's complete blocks, as it does attention's context. A
   workgroup scores its blocks, KEY_THREADS threads to a key, and stores the best PICKS of them. The
   other pass takes the best of all the splits' candidates, and sorts them by index. So the scratch
   does not grow with the context.

       blocks       | split 0                 | split 1                 | split 2   |
       candidates   | best PICKS |            | best PICKS |            | all       |
       result       | best PICKS, ascending |

   An entry of `top_entries.wgsl` is the bits of a score, which is never negative, and the complement
   of the block's index, so that the lower index wins a tie. #}
{% from "reduce.wgsl" import reduction %}
{% from "kv_cache.wgsl" import kv_reader %}
{% include "top_entries.wgsl" %}
const BLOCK = {{ block }}u;
const KEY_THREADS = {{ key_threads }}u;
// The blocks that a workgroup scores at once.
const STEP = THREADS / KEY_THREADS;

fn complete_blocks(row: u32) -> u32 { return (position_of(row) + 1u) / BLOCK; }
fn split_blocks(row: u32) -> u32 { return (complete_blocks(row) + split_count() * STEP - 1u) / (split_count() * STEP) * STEP; }
fn candidate_at(row: u32, split: u32, index: u32) -> u32 { return {{ candidates }} + 2u * ((row * split_count() + split) * PICKS + index); }

{% if scores %}
{{ reduction("key_sum", "vec4<f32>", key_threads, subgroups) }}
{{ kv_reader("load_key8", "key_cache", key) }}
const HEADS = {{ heads }}u;
const KEY_SIZE = {{ key.size }}u;
const KEY_VEC8S = {{ key.vec8s }}u;
const KEY_VEC4S = 2u * KEY_VEC8S;

fn load_query4(row: u32, head: u32, vec4_index: u32) -> vec4<f32> {
    let columns = 4u * vec4_index + vec4(0u, 1u, 2u, 3u);
    let at = {{ x.base }} + row * {{ x.stride }} + head * KEY_SIZE + min(columns, vec4(KEY_SIZE - 1u));
    return select(vec4(0.0), vec4(load_f32(at.x), load_f32(at.y), load_f32(at.z), load_f32(at.w)), columns < vec4(KEY_SIZE));
}

{% if shares_query %}
var<workgroup> query: array<vec4<f32>, HEADS * KEY_VEC4S>;

fn query4(row: u32, head: u32, index: u32) -> vec4<f32> { return query[head * KEY_VEC4S + index]; }
{% else %}
fn query4(row: u32, head: u32, index: u32) -> vec4<f32> { return load_query4(row, head, index); }
{% endif %}

// Takes four heads at a time, as the components of a vec4. The whole workgroup must call it.
fn score_of(row: u32, block: u32) -> f32 {
    let position = (block + 1u) * BLOCK - 1u;
    let slot = page_of(span_of(row), {{ pool }}, position / PAGE) * PAGE + position % PAGE;
    var score = 0.0;
    for (var first = 0u; first < HEADS; first += 4u) {
        let heads = first + vec4(0u, 1u, 2u, 3u);
        let read = min(heads, vec4(HEADS - 1u));
        var dots = vec4(0.0);
        for (var first_vec8 = 0u; first_vec8 < KEY_VEC8S; first_vec8 += KEY_THREADS) {
            let vec8 = min(first_vec8 + thread % KEY_THREADS, KEY_VEC8S - 1u);
            let key = load_key8_decode(load_key8_fetch(slot, vec8));
            let products = vec4({% for c in "xyzw" %}dot(key[0], query4(row, read.{{ c }}, 2u * vec8)) + dot(key[1], query4(row, read.{{ c }}, 2u * vec8 + 1u)), {% endfor %});
            dots += select(vec4(0.0), products, first_vec8 + thread % KEY_THREADS < KEY_VEC8S);
        }
        score += dot(select(vec4(0.0), max(key_sum(dots), vec4(0.0)), heads < vec4(HEADS)), vec4(1.0));
    }
    return score;
}

fn run(group_id: vec3<u32>) {
    let row = group_id.y;
    let start = group_id.z * split_blocks(row);
    let end = min(start + split_blocks(row), complete_blocks(row));
    if complete_blocks(row) <= PICKS || start >= end { return; }
{% if shares_query %}
    for (var i = thread; i < HEADS * KEY_VEC4S; i += THREADS) { query[i] = load_query4(row, i / KEY_VEC4S, i % KEY_VEC4S); }
{% endif %}
    clear_entries();
    var size = 0u;
    for (var round_start = start; round_start < end; round_start += ROUND) {
        for (var first = round_start; first < min(round_start + ROUND, end); first += STEP) {
            let block = first + thread / KEY_THREADS;
            let score = score_of(row, min(block, end - 1u));
            if block < end && thread % KEY_THREADS == 0u { offer(vec2(bitcast<u32>(score) & ~F32_SIGN, ~block)); }
        }
        size = make_room(round_start + ROUND >= end);
    }
    for (var i = thread; i < size; i += THREADS) {
        let at = candidate_at(row, group_id.z, i);
        activations[at] = entries[i].x;
        activations[at + 1u] = entries[i].y;
    }
}
{% else %}
fn run(group_id: vec3<u32>) {
    let row = group_id.y;
    let out = {{ out }} + row * PICKS;
    let complete = complete_blocks(row);
    if complete <= PICKS {
        for (var i = thread; i < PICKS; i += THREADS) { store_f32(out + i, f32(select(0u, i, i < complete))); }
        return;
    }
    // Every split has this many candidates, but for the last that has any.
    let each = min(split_blocks(row), PICKS);
    let total = complete / split_blocks(row) * each + min(complete % split_blocks(row), each);
    clear_entries();
    for (var first = 0u; first < total; first += ROUND) {
        for (var i = first + thread; i < min(first + ROUND, total); i += THREADS) {
            let at = candidate_at(row, i / each, i % each);
            offer(vec2(activations[at], activations[at + 1u]));
        }
        make_room(first + ROUND >= total);
    }
    for (var i = thread; i < PICKS; i += THREADS) {
        let complement = entries[i].y;
        var rank = 0u;
        for (var other = 0u; other < PICKS; other++) { rank += u32(entries[other].y > complement); }
        store_f32(out + rank, f32(~complement));
    }
}
{% endif %}
