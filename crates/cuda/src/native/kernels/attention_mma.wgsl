{# Flash attention for prefill on tensor cores. `attention_prefill.wgsl` says what a workgroup takes.

   A warp has 16 queries, and keeps S = Q K^T, the softmax's P and O += P V in registers. That works
   because two neighbouring results of `mma_f16`, packed to f16, are the left operand of the next
   (see `intrinsics.wgsl`). Lane 4g + t has queries g and g + 8, so a row's maximum and sum take two
   shuffles. A value head too large for a warp's registers is cut into PARTS, whose warps each
   compute the same S.

   Keys and values each have one tile in shared memory, and each is filled while the other is used:

       barrier | start V      S = Q K^T | barrier | start next K      softmax, O += P V | barrier

   An F16 cache is copied with `cp.async`. Otherwise a tile waits in registers, and is converted and
   stored just before its barrier.

       key_tile, value_tile   [KEYS][width + 8] f16
       query_tile             [QUERIES / 16][key width / 16][32] vec4<u32>   each lane's operands, if
                                                                             registers cannot hold them #}
{% from "reduce.wgsl" import reduction %}
{% from "intrinsics.wgsl" import registers, matrix_loads, async_copy, copy_groups %}
{% include "attention_prefill.wgsl" %}
{% set key_steps = range(key_width // 16) %}
{# A lane's vec4s of S and of O, one for every eight columns. #}
{% set s_blocks = range(keys // 8) %}
{% set o_blocks = range(value_width // parts // 8) %}
{# The threads that fill a row of a tile together. Eight of them read a whole cache line. #}
{% set row_threads = [8, threads // keys] | max %}
{% set tiles = {
    "key": {"vec8s": key_width // 8, "is_copied": copies and key.type == "F16" and (latent is not defined or value.type == "F16"), "last": key.vec8s - 1},
    "value": {"vec8s": value_width // 8, "is_copied": copies and value.type == "F16", "last": value.vec8s - 1},
} %}
const RESIDENT_WORKGROUPS = {{ resident_workgroups }}u;
const PARTS = {{ parts }}u;
const ROW_THREADS = {{ row_threads }}u;
// The lanes that share two queries.
const QUAD = 4u;
const LOG2_E = 1.4426950408889634;
{{ registers() }}
{{ copy_groups() }}
{{ reduction("reduce_sum", "vec2<f32>", 4, subgroups) }}
{{ reduction("reduce_max", "vec2<f32>", 4, subgroups, maximum=true) }}

{% for name in ["key", "value"] %}
const {{ name | upper }}_STRIDE = {{ tiles[name].vec8s + f16_row_padding // 8 }}u;
var<workgroup> {{ name }}_tile: array<vec4<u32>, KEYS * {{ name | upper }}_STRIDE>;
{{ matrix_loads(name ~ "_tile") }}
{{ async_copy(name ~ "_tile", name ~ "_cache") if tiles[name].is_copied else "" }}
{% endfor %}
{{ async_copy("key_tile", "value_cache") if latent is defined and tiles.key.is_copied else "" }}
{% if shares_queries %}
var<workgroup> query_tile: array<vec4<u32>, QUERIES * {{ key_width // 8 }}u>;
{% endif %}

{# Calls its body with a name for each of a thread's vec8s of a tile, which is at `row` and `vec8`. #}
{% macro each_vec8(name) %}
{% set body = caller %}
{% for first_row in range(0, keys, threads // row_threads) %}
{% for first in range(0, tiles[name].vec8s, row_threads) %}
        {
            let row = {{ first_row }}u + thread / ROW_THREADS;
            let vec8 = {{ first }}u + thread % ROW_THREADS;
            if vec8 < {{ tiles[name].vec8s }}u { {{ body(name ~ first_row ~ "_" ~ first) | trim }} }
        }
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro declare_fetched(name) %}
{% for first_row in range(0, keys, threads // row_threads) if not tiles[name].is_copied %}
{% for first in range(0, tiles[name].vec8s, row_threads) %}
    var {{ name }}{{ first_row }}_{{ first }}: vec4<u32>;
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro start_tile(name) %}
{% call(fetched) each_vec8(name) %}
{% if tiles[name].is_copied and name == "key" and latent is defined %}
if vec8 < LATENT_VEC8S {
    copy_async_key_tile_from_value_cache(row * KEY_STRIDE + vec8, value_head_at(tile, row) + vec8, true);
} else {
    copy_async_key_tile_from_key_cache(row * KEY_STRIDE + vec8, cached_key_head_at(tile, row) + min(vec8 - LATENT_VEC8S, {{ tiles.key.last }}u), true);
}
{% elif tiles[name].is_copied %}
copy_async_{{ name }}_tile_from_{{ name }}_cache(row * {{ name | upper }}_STRIDE + vec8, {{ name }}_head_at(tile, row) + min(vec8, {{ tiles[name].last }}u), true);
{% else %}
{{ fetched }} = fetch_{{ name }}(tile, row, vec8);
{% endif %}
{% endcall %}
{{ "commit_copies();" if tiles[name].is_copied else "" }}
{% endmacro %}

{% macro finish_tile(name) %}
{% if tiles[name].is_copied %}
        wait_for_copies_0();
{% else %}
{% call(fetched) each_vec8(name) %}
{{ name }}_tile[row * {{ name | upper }}_STRIDE + vec8] = {{ name }}_to_f16({{ fetched }}, vec8);
{% endcall %}
{% endif %}
        workgroupBarrier();
{% endmacro %}

{# Names a lane's two queries, and where its pairs of columns start. The shuffle changes nothing, but
   a compiler cannot tell. It would otherwise keep all this in registers throughout, and spill. #}
{% macro find_queries() %}
    let own = subgroupShuffleXor(thread, 0u);
    let row = own / subgroup_size / PARTS * 16u + own % subgroup_size / QUAD;
    let upper = query_at(block, row);
    let lower = query_at(block, row + 8u);
    let pair = own % QUAD * 2u;
    let first_column = own / subgroup_size % PARTS * {{ value_width // parts }}u + pair;
{% endmacro %}

// Columns `first` and `first + 1` of both queries, in the order of an accumulator.
fn load_queries(upper: Query, lower: Query, first: u32) -> vec4<f32> {
    return vec4(load_query(upper, first), load_query(upper, first + 1u), load_query(lower, first), load_query(lower, first + 1u));
}

fn query_operand(upper: Query, lower: Query, factors: vec2<f32>, step: u32) -> vec4<u32> {
    let first = 16u * step + thread % QUAD * 2u;
    return pack_f16x8(factors.xxyy * load_queries(upper, lower, first), factors.xxyy * load_queries(upper, lower, first + 8u));
}

fn run(group_id: vec3<u32>) {
    let block = block_at(group_id);
    let has_tiles = block.start < block.stop;
    if block.rows == 0u || (first_segment() > 0u && !has_tiles) { return; }
    var tile: Tile;
{{ declare_fetched("key") }}
{{ declare_fetched("value") }}
    if has_tiles {
        tile = tile_at(block, block.start);
{{ start_tile("key") }}
    }

    let lane = thread % subgroup_size;
    let part = thread / subgroup_size % PARTS;
{{ find_queries() }}
    var magnitudes = vec4(0.0);
    for (var first = 0u; first < KEY_SIZE; first += 8u) {
        magnitudes = max(magnitudes, abs(load_queries(upper, lower, first + pair)));
    }
    let magnitude = reduce_max(max(magnitudes.xz, magnitudes.yw));
    let factors = vec4(query_factors(magnitude.x), query_factors(magnitude.y));
{% if shares_queries %}
    let queries_at = thread / subgroup_size / PARTS * {{ key_steps | length }}u * subgroup_size + lane;
    for (var step = part; step < {{ key_steps | length }}u; step += PARTS) {
        query_tile[queries_at + step * subgroup_size] = query_operand(upper, lower, factors.xz, step);
    }
{% else %}
{% for step in key_steps %}
    let q{{ step }} = query_operand(upper, lower, factors.xz, {{ step }}u);
{% endfor %}
{% endif %}

    let stats = vec4(resumed_stats(upper), resumed_stats(lower));
    var maximum = stats.xz;
    var total = stats.yw;
{% for c in o_blocks %}
    var o{{ c }} = vec4(0.0);
{% endfor %}
    if first_segment() > 0u {
{% for c in o_blocks %}
        o{{ c }} = vec4({% for query in ["upper", "lower"] %}{% for i in range(2) %}resumed_sum({{ query }}, first_column + {{ 8 * c + i }}u), {% endfor %}{% endfor %});
{% endfor %}
    }

    // The rows that this lane names to `ldmatrix`, for 16 positions by 16 columns.
    let keys_at = (lane % 8u + lane / 16u * 8u) * KEY_STRIDE + lane / 8u % 2u;
    let values_at = lane % 16u * VALUE_STRIDE + lane / 16u + part * {{ o_blocks | length }}u;
    // Every query sees these positions.
    let common_low = window_start(block.position + block.rows - 1u);
    let common_high = window_end(block.position, block.high);
    for (var start = block.start; start < block.stop; start += KEYS) {
{{ finish_tile("key") }}
{{ start_tile("value") }}
        // Looked up now, so that the next copies need not wait for the page table.
        let has_next = start + KEYS < block.stop;
        tile = tile_at(block, select(start, start + KEYS, has_next));
{% for c in s_blocks %}
        var s{{ c }} = vec4(0.0);
{% endfor %}
{% for step in key_steps %}
{% if shares_queries %}
        let q{{ step }} = query_tile[queries_at + {{ step }}u * subgroup_size];
{% endif %}
{% for c in range(0, keys // 8, 2) %}
        let k{{ step }}_{{ c }} = load_matrices_key_tile(keys_at + {{ 8 * c }}u * KEY_STRIDE + {{ 2 * step }}u);
        s{{ c }} = mma_f16(q{{ step }}, k{{ step }}_{{ c }}.xy, s{{ c }});
        s{{ c + 1 }} = mma_f16(q{{ step }}, k{{ step }}_{{ c }}.zw, s{{ c + 1 }});
{% endfor %}
{% endfor %}
{{ finish_tile("value") }}
        if has_next {
{{ start_tile("key") }}
        }

{% for c in s_blocks %}
        s{{ c }} *= factors.yyww;
        s{{ c }} = vec4({% for i in range(4) %}cap_score(s{{ c }}[{{ i }}]), {% endfor %});
{% endfor %}
        if start < common_low || start + KEYS > common_high {
{{ find_queries() }}
{% for c in s_blocks %}
            s{{ c }} = vec4({% for i in range(4) %}mask_score({{ "upper" if i < 2 else "lower" }}, start + pair + {{ 8 * c + i % 2 }}u, s{{ c }}[{{ i }}]), {% endfor %});
{% endfor %}
        }
        var largest = maximum.xxyy;
{% for c in s_blocks %}
        largest = max(largest, s{{ c }});
{% endfor %}
        let new_maximum = reduce_max(max(largest.xz, largest.yw));
        // Deep in a context, most tiles change no maximum.
        if any(new_maximum != maximum) {
            let drop = LOG2_E * (maximum - new_maximum);
            let rescale = vec2(fast_exp2(drop.x), fast_exp2(drop.y));
            total *= rescale;
{% for c in o_blocks %}
            o{{ c }} *= rescale.xxyy;
{% endfor %}
        }
        maximum = new_maximum;
{% for c in s_blocks %}
        let power{{ c }} = LOG2_E * (s{{ c }} - maximum.xxyy);
        let p{{ c }} = vec4({% for i in range(4) %}fast_exp2(power{{ c }}[{{ i }}]), {% endfor %});
{% endfor %}
        let tile_total = p0{% for c in s_blocks if c > 0 %} + p{{ c }}{% endfor %};
        total += reduce_sum(tile_total.xz + tile_total.yw);

{% for step in range(keys // 16) %}
        let weights{{ step }} = pack_f16x8(p{{ 2 * step }}, p{{ 2 * step + 1 }});
{% for c in range(0, o_blocks | length, 2) %}
        let v{{ step }}_{{ c }} = load_transposed_value_tile(values_at + {{ 16 * step }}u * VALUE_STRIDE + {{ c }}u);
        o{{ c }} = mma_f16(weights{{ step }}, v{{ step }}_{{ c }}.xy, o{{ c }});
        o{{ c + 1 }} = mma_f16(weights{{ step }}, v{{ step }}_{{ c }}.zw, o{{ c + 1 }});
{% endfor %}
{% endfor %}
    }

    {
{{ find_queries() }}
{% for query in ["upper", "lower"] %}
{% set half = loop.index0 %}
        if {{ query }}.is_valid {
{% for c in o_blocks %}{% for i in range(2) %}
            store_sum({{ query }}, first_column + {{ 8 * c + i }}u, o{{ c }}[{{ 2 * half + i }}]);
{% endfor %}{% endfor %}
            if first_column == 0u { store_stats({{ query }}, maximum[{{ half }}], total[{{ half }}]); }
        }
{% endfor %}
    }
}
