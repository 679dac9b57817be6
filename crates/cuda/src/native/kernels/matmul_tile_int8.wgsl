{# The tiled matmul of quantised weights on int8 tensor cores. One `mma` multiplies a group of 16
   weight rows by that group of 8 tokens, exactly, and their scales are then applied in f32.

   A warp computes 32 or 64 outputs for 32 tokens. Warps are laid out over outputs, then tokens, then
   slices. In a small tile each slice takes its own groups of every stage, which keeps more loads
   under way, and slice 0 adds up the others' sums at the end. `matmul_int8.rs` has the shapes.

                               outputs 0..32   32..64                  outputs 0..32   32..64
       tokens 0..32    slice 0:  | warp 0   | warp 1 |       slice 1:    | warp 4   | warp 5 |
       tokens 32..64             | warp 2   | warp 3 |                   | warp 6   | warp 7 |

   A stage is 2 to 8 groups, and is double buffered, with one barrier a stage. While one is
   multiplied, the next one's int8 inputs arrive by asynchronous copies, and each thread decodes one
   or two neighbouring groups of one weight row. `ptxas` does not keep those loads under way across
   a loop. So if a warp has several groups, the warps take turns: half of them load and then multiply,
   and half multiply and then load, and each half works while the other waits.

       tiles     [2][OUTPUTS + TOKENS][groups x 32 + 16] int8    weight rows, then input rows
       factors   [2][groups][OUTPUTS + TOKENS + 2] vec2          two f32 for each of those groups

   A token's factors are its scale, and its sum times that. A weight row's depend on its type:

       type                             factors              FMAs a sum
       one scale                        scale, bias          2
       one scale and an offset          scale, offset        3
       a scale for each half            both scales          3, or 4 if it has few levels
       and an offset for each (Q2_K)    also both offsets    6

   A whole zero point is subtracted from the int8s, so such a type needs no offset.

   Those FMAs, and not the tensor cores, limit the rate, and converting a sum to f32 would cost more
   than any of them. So each `mma` starts from the bits of MAGIC, which makes its result the f32
   MAGIC + sum. The bias, -MAGIC * scale, takes that out again in the FMA that applies the scale. No
   scale has more than 22 significant bits, so the bias is exact. #}
{% from "intrinsics.wgsl" import registers, matrix_loads, async_copy, copy_groups %}
{% include "matmul_tiling.wgsl" %}
{% set zero_points = {"Q2_0": 1, "TQ1_0": 1, "TQ2_0": 1, "Q3_K": 4, "Q4_0": 8, "IQ1_M": 9, "Q5_0": 16, "Q6_K": 32} %}
{% set output_blocks = range(warp_outputs // 16) %}
{% set token_blocks = range(warp_tokens // 8) %}
{% set weight_groups = tile_outputs * stage_groups // threads %}
{% set factor_groups = tokens * stage_groups // threads %}
{% set tokens_per_pass = threads // (2 * stage_groups) %}
{% set passes = range(tokens // tokens_per_pass) %}
{% set takes_turns = stage_groups > slices %}
{% set has_tail = input.groups % stage_groups != 0 %}
const RESIDENT_WORKGROUPS = {{ resident_workgroups }}u;
// `ptxas` starts every product that it can see ahead of the FMAs, and would run out of registers.
const KEEPS_LOOPS_ROLLED = true;
const OUTPUTS = {{ tile_outputs }}u;
const WARP_COLUMNS = OUTPUTS / {{ warp_outputs }}u;
const SLICE_WARPS = WARP_COLUMNS * TOKENS / {{ warp_tokens }}u;
const STAGE_GROUPS = {{ stage_groups }}u;
const STAGES = (GROUPS + STAGE_GROUPS - 1u) / STAGE_GROUPS;
// A unit is 16 bytes, half a group. With an odd stride, a matrix's 8 rows are in different banks.
const STAGE_UNITS = 2u * STAGE_GROUPS;
const STRIDE = STAGE_UNITS + 1u;
const BUFFER_UNITS = (OUTPUTS + TOKENS) * STRIDE;
// The places of a group's factors: those of the weight rows, of the tokens, and any half offsets.
const HALF_OFFSETS_AT = OUTPUTS + TOKENS;
const FACTOR_STRIDE = {{ factor_stride // 2 }}u;
const BUFFER_FACTORS = STAGE_GROUPS * FACTOR_STRIDE;

// Every whole number within 2^22 of it is an f32 with the same exponent.
const MAGIC = 0x1.8p23f;
const MAGIC_BITS = vec4(0x4b400000i);

var<workgroup> tiles: array<vec4<u32>, 2u * BUFFER_UNITS>;
var<workgroup> factors: array<vec4<f32>, 2u * BUFFER_FACTORS>;

{{ registers() }}
{{ matrix_loads("tiles") }}
{{ async_copy("tiles", "matmul_inputs") }}
{{ copy_groups() }}

// An item of `factors` has those of two places: a lane's two tokens, or its two weight rows.
fn store_factors(buffer: u32, group: u32, place: u32, both: vec2<f32>) {
    let at = buffer * BUFFER_FACTORS + group * FACTOR_STRIDE + place / 2u;
    factors[at][place % 2u * 2u] = both.x;
    factors[at][place % 2u * 2u + 1u] = both.y;
}

// A lane has rows g and g + 8, so their factors are neighbours.
fn place_of_row(row: u32) -> u32 { return row / 16u * 16u + row % 8u * 2u + row / 8u % 2u; }

// Past the row's end the last group is repeated, and its input's factors are 0.
fn in_row(group: u32) -> u32 { return {{ "min(group, GROUPS - 1u)" if has_tail else "group" }}; }

fn input_factors(x: u32, group: u32) -> vec2<f32> {
    let both = load_input4(x + {{ input.factors_at // 4 }}u + in_row(group) / 2u);
    let own = select(both.xy, both.zw, group % 2u == 1u);
    return {{ "select(vec2(0.0), own, group < GROUPS)" if has_tail else "own" }};
}

// Codes are below 128, so no byte carries into the next.
fn minus_zero_point(codes: vec4<u32>, zero: u32) -> vec4<u32> { return (codes + ONES * (128u - zero)) ^ (ONES * 128u); }

fn half_product(a: vec2<u32>, b: u32) -> vec4<f32> { return bitcast<vec4<f32>>(mma_i8_k16(a, b, MAGIC_BITS)); }

{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
{% set has_offset = shard.has_offset and shard.type not in zero_points %}
fn {{ w }}_store(buffer: u32, row: u32, group: u32, weights: QuantGroup) {
    let at = buffer * BUFFER_UNITS + row * STRIDE + 2u * group;
{% for half in ["low", "high"] %}
    tiles[at + {{ loop.index0 }}u] = {% if shard.type in zero_points %}minus_zero_point(weights.{{ half }}, {{ zero_points[shard.type] }}u){% else %}weights.{{ half }}{% endif %};
{% endfor %}
    let place = place_of_row(row);
{% if shard.has_half_scales %}
    store_factors(buffer, group, place, weights.scale);
{% if has_offset %}
    store_factors(buffer, group, HALF_OFFSETS_AT + place, vec2(weights.offset.x - weights.offset.y, weights.offset.y));
{% endif %}
{% else %}
    store_factors(buffer, group, place, vec2(weights.scale.x, {{ "weights.offset.x" if has_offset else "-MAGIC * weights.scale.x" }}));
{% endif %}
}

// `w` and `x` are the factors of the lane's rows and tokens.
fn {{ w }}_add(sums: vec4<f32>, a: vec4<u32>, b: vec2<u32>, w: vec4<f32>, x: vec4<f32>) -> vec4<f32> {
{% if not shard.has_half_scales %}
    let product = bitcast<vec4<f32>>(mma_i8_k32(a, b, MAGIC_BITS));
{% if has_offset %}
    return fma(w.yyww, x.ywyw, fma(fma(product, w.xxzz, -MAGIC * w.xxzz), x.xzxz, sums));
{% else %}
    return fma(fma(product, w.xxzz, w.yyww), x.xzxz, sums);
{% endif %}
{% elif shard.type in ["Q2_K", "Q3_K"] %}
    let low = fma(half_product(a.xy, b.x), w.xxzz, -MAGIC * w.xxzz);
    let high = fma(half_product(a.zw, b.y), w.yyww, -MAGIC * w.yyww);
    return fma(high, x.xzxz, fma(low, x.xzxz, sums));
{% else %}
    // The second product goes on from the first, so one bias serves both. The first FMA then rounds by
    // under a weight's step times an input's, which with this many levels is far less than rounding
    // the input did.
    let low = mma_i8_k16(a.xy, b.x, MAGIC_BITS);
    let both = bitcast<vec4<f32>>(mma_i8_k16(a.zw, b.y, low));
    return fma(fma(both, w.yyww, fma(bitcast<vec4<f32>>(low), w.xxzz - w.yyww, -MAGIC * w.xxzz)), x.xzxz, sums);
{% endif %}
}

{% endfor %}
fn store_sums(block: OutputBlock, tile: Tile, output: u32, token: u32, sums: vec4<f32>) {
{% for c in range(2) %}
    if token + {{ c }}u < tile.count {
        let pair = pair_at(tile, token + {{ c }}u);
        store_output(block, pair, output, sums[{{ c }}]);
        store_output(block, pair, output + 8u, sums[{{ c + 2 }}]);
    }
{% endfor %}
}

{# These three load the stage `next` into the buffer `idle`. #}
{% macro start_copies() %}
{% for j in passes %}
            let source{{ j }} = input_at{{ j }} + 2u * in_row(STAGE_GROUPS * next + thread % STAGE_UNITS / 2u);
            let copy{{ j }} = idle * BUFFER_UNITS + (OUTPUTS + {{ tokens_per_pass * j }}u + thread / STAGE_UNITS) * STRIDE + thread % STAGE_UNITS;
{% if has_async_copies %}
            copy_async_tiles_from_matmul_inputs(copy{{ j }}, source{{ j }}, true);
{% endif %}
{% endfor %}
            commit_copies();
{% endmacro %}

{% macro fetch(w) %}
{% for j in passes if not has_async_copies %}
            let inputs{{ j }} = matmul_inputs[source{{ j }}];
{% endfor %}
{% for i in range(weight_groups) %}
            let weights{{ i }} = {{ w }}_load_group(row, in_row(STAGE_GROUPS * next + weight_group + {{ i }}u));
{% endfor %}
{% for i in range(factor_groups) %}
            let factors{{ i }} = input_factors(factor_input, STAGE_GROUPS * next + factor_group + {{ i }}u);
{% endfor %}
{% endmacro %}

{% macro store(w) %}
{% for j in passes if not has_async_copies %}
            tiles[copy{{ j }}] = inputs{{ j }};
{% endfor %}
{% for i in range(weight_groups) %}
            {{ w }}_store(idle, weight_row, weight_group + {{ i }}u, weights{{ i }});
{% endfor %}
{% for i in range(factor_groups) %}
            store_factors(idle, factor_group + {{ i }}u, OUTPUTS + factor_token, factors{{ i }});
{% endfor %}
{% endmacro %}

fn run(group_id: vec3<u32>) {
    let tile = tile_at(group_id.y);
    let block = output_block(group_id.x, OUTPUTS, tile.expert);
    if tile.count == 0u || block.outputs == 0u { return; }
    load_tables();

    // What the thread loads.
    let weight_row = thread * {{ weight_groups }}u / STAGE_GROUPS;
    let weight_group = thread * {{ weight_groups }}u % STAGE_GROUPS;
    let row = block.first_row + min(block.first + weight_row, block.outputs - 1u);
    let factor_token = thread * {{ factor_groups }}u / STAGE_GROUPS;
    let factor_group = thread * {{ factor_groups }}u % STAGE_GROUPS;
    let factor_input = input_of(pair_at(tile, factor_token));
{% for j in passes %}
    let input_at{{ j }} = input_of(pair_at(tile, {{ tokens_per_pass * j }}u + thread / STAGE_UNITS)) + {{ input.int8_at // 4 }}u + thread % 2u;
{% endfor %}

    // What it multiplies.
    let lane = thread % subgroup_size;
    let warp = thread / subgroup_size;
    let slice = {{ "warp / SLICE_WARPS" if slices > 1 else "0u" }};
    let first_group = slice * {{ stage_groups // slices }}u;
    let first_output = warp % WARP_COLUMNS * {{ warp_outputs }}u;
    let first_token = warp % SLICE_WARPS / WARP_COLUMNS * {{ warp_tokens }}u;
    let a_at = (first_output + lane % 16u) * STRIDE + 2u * first_group + lane / 16u;
    let b_at = (OUTPUTS + first_token + lane / 16u * 8u + lane % 8u) * STRIDE + 2u * first_group + lane / 8u % 2u;
    let w_at = first_group * FACTOR_STRIDE + first_output / 2u + lane / 4u;
    let x_at = first_group * FACTOR_STRIDE + (OUTPUTS + first_token) / 2u + lane % 4u;
{% for m in output_blocks %}{% for n in token_blocks %}
    var sums{{ m }}_{{ n }} = vec4(0.0);
{% endfor %}{% endfor %}

{# Each shard has the whole loop, since its type decides the arithmetic too. #}
{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
{% set has_half_offsets = shard.type == "Q2_K" %}
    {{ "else " if not loop.first }}{% if not loop.last %}if block.shard == {{ loop.index0 }}u {% endif %}{
        {
            let next = 0u;
            let idle = 0u;
{{ start_copies() }}
{{ fetch(w) }}
{{ store(w) }}
            wait_for_copies_0();
            workgroupBarrier();
        }
        for (var stage = 0u; stage < STAGES; stage++) {
            let next = min(stage + 1u, STAGES - 1u);
            let idle = (stage + 1u) % 2u;
{{ start_copies() }}
{% if takes_turns %}
            if thread < THREADS / 2u {
{{ fetch(w) }}
{{ store(w) }}
            }
{% else %}
{{ fetch(w) }}
{% endif %}
            for (var g = 0u; g < {{ stage_groups // slices }}u; g++) {
                let units = stage % 2u * BUFFER_UNITS + 2u * g;
                // The remainder changes nothing, but shows that the sums below cannot wrap.
                let at = stage % 2u * BUFFER_FACTORS + g % STAGE_GROUPS * FACTOR_STRIDE;
{% for n in token_blocks %}
{% if n is even %}
                let pair{{ n }} = load_matrices_tiles(units + b_at + {{ 8 * n }}u * STRIDE);
{% endif %}
                let b{{ n }} = {{ "pair" ~ n ~ ".xy" if n is even else "pair" ~ (n - 1) ~ ".zw" }};
                let x{{ n }} = factors[at + x_at + {{ 4 * n }}u];
{% if has_half_offsets %}
                let low_sums{{ n }} = ((half_product(ONES.xy, b{{ n }}.x).xy - MAGIC) * x{{ n }}.xz).xyxy;
{% endif %}
{% endfor %}
{% for m in output_blocks %}
                let a{{ m }} = load_matrices_tiles(units + a_at + {{ 16 * m }}u * STRIDE);
                let w{{ m }} = factors[at + w_at + {{ 8 * m }}u];
{% if has_half_offsets %}
                let offsets{{ m }} = factors[at + w_at + HALF_OFFSETS_AT / 2u + {{ 8 * m }}u];
{% endif %}
{% for n in token_blocks %}
{% set sums = "sums" ~ m ~ "_" ~ n %}
                {{ sums }} = {{ w }}_add({{ sums }}, a{{ m }}, b{{ n }}, w{{ m }}, x{{ n }});
{% if has_half_offsets %}
                {{ sums }} = fma(offsets{{ m }}.xxzz, low_sums{{ n }}, fma(offsets{{ m }}.yyww, x{{ n }}.ywyw, {{ sums }}));
{% endif %}
{% endfor %}
{% endfor %}
            }
{% if takes_turns %}
            if thread >= THREADS / 2u {
{{ fetch(w) }}
{{ store(w) }}
            }
{% else %}
{{ store(w) }}
{% endif %}
            wait_for_copies_0();
            workgroupBarrier();
        }
    }
{% endfor %}

{% if slices > 1 %}
    const SLICE_THREADS = SLICE_WARPS * subgroup_size;
    const OTHER_THREADS = THREADS - SLICE_THREADS;
    const_assert {{ output_blocks | length * token_blocks | length }}u * OTHER_THREADS <= 2u * BUFFER_UNITS;
    if slice > 0u {
{% for m in output_blocks %}{% for n in token_blocks %}
        tiles[{{ m * token_blocks | length + n }}u * OTHER_THREADS + thread - SLICE_THREADS] = bitcast<vec4<u32>>(sums{{ m }}_{{ n }});
{% endfor %}{% endfor %}
    }
    workgroupBarrier();
    if slice > 0u { return; }
    for (var other = thread; other < OTHER_THREADS; other += SLICE_THREADS) {
{% for m in output_blocks %}{% for n in token_blocks %}
        sums{{ m }}_{{ n }} += bitcast<vec4<f32>>(tiles[{{ m * token_blocks | length + n }}u * OTHER_THREADS + other]);
{% endfor %}{% endfor %}
    }
{% endif %}
    let output = block.first + first_output + lane / 4u;
    let token = first_token + lane % 4u * 2u;
{% for n in token_blocks %}{% for m in output_blocks %}
    store_sums(block, tile, output + {{ 16 * m }}u, token + {{ 8 * n }}u, sums{{ m }}_{{ n }});
{% endfor %}{% endfor %}
}
