{# The tiled matmul on cooperative matrices (Metal's simdgroup matrices, Vulkan's coopmat), with f16
   inputs and f32 accumulators, within Metal's 32 KiB of shared memory.

   Each subgroup computes a strip of outputs for all the tile's tokens, as a grid of accumulators of
   SIZE x SIZE. A strip is as wide as the subgroup, so that the subgroups cover the 128 outputs.

                         outputs 0..32     32..64      64..96     96..128    (SIZE 16, subgroups
       tokens  0..16     | acc | acc |   |  .  .  |  |  .  .  |  |  .  .  |   of 32)
       tokens 16..32     | acc | acc |   |  .  .  |  |  .  .  |  |  .  .  |
          ...             subgroup 0     subgroup 1  subgroup 2  subgroup 3

   A driver picks the subgroup size as it compiles, so there is a function for each width in
   `strips`, of which it keeps one. If there are still fewer subgroups than strips, the workgroup
   makes several passes. An accumulator's elements cannot be addressed, so the results leave through
   `sum_tile`, SIZE tokens at a time.

   Shared memory, for 64 tokens and SIZE 16: weights 10 KiB, inputs 5 KiB, sums 8 KiB. #}
{% include "f16_scale.wgsl" %}
{% set matrix = "coop_mat" ~ coopmat_size ~ "x" ~ coopmat_size %}
{% set token_blocks = range(tokens // coopmat_size) %}
const SIZE = {{ coopmat_size }}u;
const STRIDE = GROUP_SIZE + {{ f16_row_padding }}u;

var<workgroup> weight_tile: array<f16, STRIDE * THREADS>;
var<workgroup> input_tile: array<f16, STRIDE * TOKENS>;
var<workgroup> sum_tile: array<f32, SIZE * THREADS>;
// Each token's E, as in `f16_scale.wgsl`.
var<workgroup> exponents: array<u32, TOKENS>;

fn store_weights(q: u32, weights: vec4<f32>) {
{% for c in range(4) %}
    weight_tile[thread * STRIDE + 4u * q + {{ c }}u] = f16(weights[{{ c }}]);
{% endfor %}
}

fn store_inputs(token: u32, q: u32, inputs: vec4<f32>) {
    let scaled = inputs * bitcast<f32>((F16_SCALE_BIAS - exponents[token]) << F32_MANTISSA_BITS);
{% for c in range(4) %}
    input_tile[token * STRIDE + 4u * q + {{ c }}u] = f16(scaled[{{ c }}]);
{% endfor %}
}

fn exponent_of(input_row: u32) -> u32 {
    var max_scale = 0u;
    for (var index = 0u; index < GROUPS; index += 4u) {
        let scales = matmul_inputs[input_row + {{ input.scales_at // 4 }}u + index / 4u];
        max_scale = max(max_scale, max_component(select(vec4(0u), scales, index + vec4(0u, 1u, 2u, 3u) < vec4(GROUPS))));
    }
    return clamp(max_scale >> F32_MANTISSA_BITS, MIN_SCALE_EXPONENT, MAX_SCALE_EXPONENT);
}

// A thread stores its own output for SIZE tokens, if this pass computed it.
fn store_sum_tile(block: OutputBlock, tile: Tile, first_token: u32, is_computed: bool) {
    workgroupBarrier();
    for (var i = 0u; is_computed && i < SIZE && first_token + i < tile.count; i++) {
        let sum = sum_tile[i * THREADS + thread]
            * bitcast<f32>((exponents[first_token + i] - F16_SCALE_SHIFT) << F32_MANTISSA_BITS);
        store_output(block, pair_at(tile, first_token + i), block.first + thread, sum);
    }
    workgroupBarrier();
}

{% for strip in strips %}
{% set output_blocks = range(strip // coopmat_size) %}
fn multiply{{ strip }}(block: OutputBlock, tile: Tile, input_rows: InputRows) {
    const STRIP = {{ strip }}u;
    const STRIPS = THREADS / STRIP;
    let subgroups = max(THREADS / subgroup_size, 1u);
    for (var first = 0u; first < STRIPS; first += subgroups) {
        let start = min(first + thread / subgroup_size, STRIPS - 1u) * STRIP;
{% for t in token_blocks %}{% for r in output_blocks %}
        var sums{{ t }}_{{ r }} = {{ matrix }}<f32, C>();
{% endfor %}{% endfor %}
        for (var index = 0u; index < GROUPS; index++) {
            load_tiles(block, index, input_rows);
            for (var k = 0u; k < GROUP_SIZE; k += SIZE) {
{% for r in output_blocks %}
                let w{{ r }} = coopLoad<{{ matrix }}<f16, B>>(&weight_tile[(start + {{ r * coopmat_size }}u) * STRIDE + k], STRIDE);
{% endfor %}
{% for t in token_blocks %}
                let x{{ t }} = coopLoadT<{{ matrix }}<f16, A>>(&input_tile[{{ t * coopmat_size }}u * STRIDE + k], STRIDE);
{% for r in output_blocks %}
                sums{{ t }}_{{ r }} = coopMultiplyAdd(x{{ t }}, w{{ r }}, sums{{ t }}_{{ r }});
{% endfor %}
{% endfor %}
            }
        }
{% for t in token_blocks %}
{% for r in output_blocks %}
        coopStoreT(sums{{ t }}_{{ r }}, &sum_tile[start + {{ r * coopmat_size }}u], THREADS);
{% endfor %}
        store_sum_tile(block, tile, {{ t * coopmat_size }}u, thread / STRIP - first < subgroups);
{% endfor %}
    }
}

{% endfor %}
fn multiply(block: OutputBlock, tile: Tile, input_rows: InputRows) {
    if thread < TOKENS { exponents[thread] = exponent_of(input_of(pair_at(tile, thread))); }
{% for strip in strips[1:] | reverse %}
    if subgroup_size >= {{ strip }}u {
        multiply{{ strip }}(block, tile, input_rows);
        return;
    }
{% endfor %}
    multiply{{ strips[0] }}(block, tile, input_rows);
}
