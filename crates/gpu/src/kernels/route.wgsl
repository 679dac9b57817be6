{# Expert routing and top-k. y is the row, and a workgroup sorts a run of up to 512 of its entries.

   It is a rank sort: the keys are in shared memory, and each thread counts the keys that beat its
   own, which is that entry's place in the order. This is quadratic, but has no passes to
   synchronise, and a router's row is short. A tie goes to the lower index.

       keys:    | 0.1 | 0.7 | 0.1 | 0.9 |
       rank:    |  2  |  1  |  3  |  0  |     t0 .. t3
       chosen:  |  3  |  1  |  0  |  2  | --> the first top_k, as (expert, weight)

   A row of one run needs one pass, which `sorts` and `writes_weights`. A longer row, such as a
   vocabulary, has a pass that sorts its runs, then `merge_sort.wgsl`, then one for the weights.

   With `groups`, each workgroup first ranks all the row's groups in the same way, and the experts of
   those that are not used get the lowest key. #}
{% from "reduce.wgsl" import reduction %}
{% set is_one_pass = sorts and writes_weights %}
{{ reduction("reduce_sum", "f32", threads, subgroups) }}
{{ reduction("reduce_max", "f32", threads, subgroups, maximum=true) }}
const WIDTH = {{ width }}u;
const RUN = {{ run }}u;
// A sorted entry is (key, index).
const ENTRY_WORDS = {{ entry_words }}u;
const F32_NAN = 0x7fc00000u;
var<workgroup> keys: array<u32, RUN>;
var<workgroup> chosen: array<u32, RUN>;

// Where the row's logits are, and its softmax's maximum and denominator.
struct Row { at: u32, maximum: f32, total: f32 }

fn row_at(index: u32) -> Row {
    var row = Row({{ x.base }} + index * {{ x.stride }}, LOWEST, 0.0);
{% if gating == "softmax" %}
    for (var i = thread; i < WIDTH; i += THREADS) { row.maximum = max(row.maximum, load_f32(row.at + i)); }
    row.maximum = reduce_max(row.maximum);
    for (var i = thread; i < WIDTH; i += THREADS) { row.total += exp(load_f32(row.at + i) - row.maximum); }
    row.total = reduce_sum(row.total);
{% endif %}
    return row;
}

fn score(row: Row, expert: u32) -> f32 {
    let logit = load_f32(row.at + expert);
{% if gating == "softmax" %}
    return exp(logit - row.maximum) / row.total;
{% elif gating == "sigmoid" %}
    return sigmoid(vec4(logit)).x;
{% elif gating == "none" %}
    return logit;
{% endif %}
}

// An integer that orders as the float does, NaN included, so that each rank is taken exactly once.
fn ordered(bits: u32) -> u32 { return select(bits | F32_SIGN, ~bits, bits > F32_SIGN); }

fn biased_score(row: Row, expert: u32) -> f32 {
    return score(row, expert){% if bias is defined %} + load_constant({{ bias }} + expert){% endif %};
}

// The place of `keys[index]` among the first `count`.
fn rank_of(index: u32, count: u32) -> u32 {
    let key = keys[index];
    var rank = 0u;
    for (var other = 0u; other < count; other++) {
        rank += u32(select(keys[other] > key, keys[other] >= key, other < index));
    }
    return rank;
}

{% if groups is defined %}
const GROUPS = {{ groups.count }}u;
const GROUP_EXPERTS = WIDTH / GROUPS;
var<workgroup> biased_scores: array<f32, WIDTH>;
var<workgroup> group_ranks: array<u32, GROUPS>;

fn rank_groups(row: Row) {
    for (var i = thread; i < WIDTH; i += THREADS) { biased_scores[i] = biased_score(row, i); }
    workgroupBarrier();
    for (var group = thread; group < GROUPS; group += THREADS) {
        var best = vec2(LOWEST);
        for (var i = 0u; i < GROUP_EXPERTS; i++) {
            let x = biased_scores[group * GROUP_EXPERTS + i];
            best = vec2(max(best.x, x), max(best.y, min(best.x, x)));
        }
        keys[group] = ordered(bitcast<u32>({{ "best.x" if groups.ranked_by == 1 else "best.x + best.y" }}));
    }
    workgroupBarrier();
    for (var group = thread; group < GROUPS; group += THREADS) { group_ranks[group] = rank_of(group, GROUPS); }
    workgroupBarrier();
}

{% endif %}
fn key_of(row: Row, expert: u32) -> u32 {
    let key = ordered({{ "bitcast<u32>(biased_score(row, expert))" if bias is defined else "activations[row.at + expert]" }});
{% if groups is defined %}
    return select(0u, max(key, 1u), group_ranks[expert / GROUP_EXPERTS] < {{ groups.used }});
{% else %}
    return key;
{% endif %}
}

fn expert_at(index: u32, rank: u32) -> u32 {
    return {% if is_one_pass %}chosen[rank]{% else %}activations[{{ sorted }} + ENTRY_WORDS * (index * WIDTH + rank) + 1u]{% endif %};
}

fn run(group_id: vec3<u32>) {
    let index = group_id.y;
    let row = row_at(index);
    let top_k = {{ top_k }};
{% if sorts %}
{% if groups is defined %}
    rank_groups(row);
{% endif %}
    let first = group_id.x * RUN;
    let count = min(RUN, WIDTH - first);
    for (var i = thread; i < count; i += THREADS) { keys[i] = key_of(row, first + i); }
    workgroupBarrier();
    for (var i = thread; i < count; i += THREADS) {
        let rank = rank_of(i, count);
{% if is_one_pass %}
        chosen[rank] = i;
{% else %}
        let at = {{ sorted }} + ENTRY_WORDS * (index * WIDTH + first + rank);
        activations[at] = keys[i];
        activations[at + 1u] = first + i;
{% endif %}
    }
    workgroupBarrier();
{% endif %}

{% if writes_weights %}
    // A NaN in any logit makes every weight NaN, even if that expert is not chosen.
    var nans = 0.0;
    for (var i = thread; i < WIDTH; i += THREADS) { nans += f32(is_nan(vec4(load_f32(row.at + i))).x); }
    let nan_bits = select(0u, F32_NAN, reduce_sum(nans) > 0.0);
    var factor = {{ scale }};
{% if normalise %}
    var total = 0.0;
    for (var rank = thread; rank < top_k; rank += THREADS) { total += score(row, expert_at(index, rank)); }
    factor /= reduce_sum(total) + {{ epsilon }};
{% endif %}
    for (var rank = thread; rank < top_k; rank += THREADS) {
        let expert = expert_at(index, rank);
        let at = {{ out }} + CHOICE_WORDS * (index * top_k + rank);
        store_f32(at, f32(expert));
        activations[at + 1u] = bitcast<u32>(score(row, expert) * factor) | nan_bits;
    }
{% endif %}
}
