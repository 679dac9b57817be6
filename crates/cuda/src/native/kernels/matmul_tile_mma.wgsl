{# The tiled matmul on f16 tensor cores: 16 x 16 f16 matrices, warps of 32, and 90 KiB of shared memory.
   Its input is already f16, from `convert_f16.wgsl`.

   Eight warps form a grid of 4 x 2. Each computes 32 outputs (two matrices, `low` and `high`) for
   half of the tokens, so a fragment of inputs is used twice, and one of weights TOKENS / 32 times.

                              outputs 0..32     32..64     64..96     96..128
       first half of tokens     | warp 0     | warp 1   | warp 2   | warp 3   |
       second half              | warp 4     | warp 5   | warp 6   | warp 7   |

   A stage is 64 inputs: two groups, so that each of the 256 threads dequantises one group of one of
   the 128 weight rows. The tiles are double buffered. The next stage is fetched into registers
   before this one is multiplied, and stored in the other buffer after, with one barrier a stage.

       weight_tile   [2][128][64 + 8] f16      36 KiB   two threads fill a row
       input_tile    [2][TOKENS][64 + 8] f16   36 KiB   eight threads fill a row   (TOKENS = 128)
       sum_tile      [2 * 16][128 + 8] f32     17 KiB   16 tokens of each half, on their way out
   #}
{% from "vector_access.wgsl" import shared_f16_tile %}
{% include "matmul_tiling.wgsl" %}
const RESIDENT_WORKGROUPS = 1u;
{% set mma = coopmat_size %}
{% set stage_inputs = stage_groups * group_size %}
{% set tokens_per_pass = threads // (stage_inputs // 8) %}
{% set passes = range(tokens // tokens_per_pass) %}
{% set token_blocks = range(tokens // 2 // mma) %}
const MMA = {{ mma }}u;
const OUTPUTS = {{ tile_outputs }}u;
const WARP_OUTPUTS = 2u * MMA;
const WARP_COLUMNS = OUTPUTS / WARP_OUTPUTS;
// The threads that share one half of the tokens.
const HALF_THREADS = WARP_COLUMNS * subgroup_size;
const STAGE_GROUPS = {{ stage_groups }}u;
const STAGES = (GROUPS + STAGE_GROUPS - 1u) / STAGE_GROUPS;
// A vec8 is eight f16, which is one 16-byte access.
const STAGE_VEC8S = {{ stage_inputs // 8 }}u;
const STRIDE = {{ stage_inputs }}u + {{ f16_row_padding }}u;
const STRIDE_VEC8S = STRIDE / 8u;
const SUM_STRIDE = OUTPUTS + {{ sum_row_padding }}u;

{{ shared_f16_tile("weight_tile", "2u * OUTPUTS * STRIDE") }}
{{ shared_f16_tile("input_tile", "2u * TOKENS * STRIDE") }}
var<workgroup> sum_tile: array<f32, 2u * MMA * SUM_STRIDE>;
var<workgroup> pairs: array<u32, TOKENS>;
var<workgroup> inverse_scales: array<f32, TOKENS>;

// Each half of the workgroup stores 16 of its tokens, a thread one output of each.
fn store_sum_tile(block: OutputBlock, tile: Tile, token_block: u32) {
    workgroupBarrier();
    let output = block.first + thread % OUTPUTS;
    let first = thread / HALF_THREADS * (TOKENS / 2u) + MMA * token_block;
    for (var i = 0u; i < MMA && first + i < tile.count; i++) {
        let sum = sum_tile[(thread / HALF_THREADS * MMA + i) * SUM_STRIDE + thread % OUTPUTS];
        store_output(block, pairs[first + i], output, sum * inverse_scales[first + i]);
    }
    workgroupBarrier();
}

{# Global memory to registers. An odd last group is read twice, and meets the input's zero padding. #}
{% macro fetch_stage(w, stage) %}
        let weights = {{ w }}_load_group(row, min(STAGE_GROUPS * {{ stage }} + thread % STAGE_GROUPS, GROUPS - 1u));
{% for j in passes %}
        let inputs{{ j }} = matmul_inputs[input_at{{ j }} + STAGE_VEC8S * {{ stage }}];
{% endfor %}
{% for q in range(group_size // 4) %}
        let weights{{ q }} = {{ w }}_dequantise4(weights, {{ q }}u);
{% endfor %}
{% endmacro %}

{# Registers to shared memory. #}
{% macro store_stage(stage) %}
{% for j in passes %}
        store_vec4_input_tile(
            ({{ stage }} % 2u * TOKENS + {{ tokens_per_pass * j }}u + thread / STAGE_VEC8S) * STRIDE_VEC8S + thread % STAGE_VEC8S,
            inputs{{ j }},
        );
{% endfor %}
{% for i in range(group_size // 8) %}
        store_vec4_weight_tile(
            ({{ stage }} % 2u * OUTPUTS + thread / STAGE_GROUPS) * STRIDE_VEC8S + thread % STAGE_GROUPS * (GROUP_SIZE / 8u) + {{ i }}u,
            pack_f16x8(weights{{ 2 * i }}, weights{{ 2 * i + 1 }}),
        );
{% endfor %}
        workgroupBarrier();
{% endmacro %}

fn run(group_id: vec3<u32>) {
    let tile = tile_at(group_id.y);
    let block = output_block(group_id.x, OUTPUTS, tile.expert);
    if tile.count == 0u || block.outputs == 0u { return; }
    load_tables();
    if thread < TOKENS {
        pairs[thread] = pair_at(tile, thread);
        inverse_scales[thread] = bitcast<f32>(matmul_inputs[input_of(pairs[thread]) + {{ input.inverse_scale_at // 4 }}u].x);
    }
    let first_output = thread / subgroup_size % WARP_COLUMNS * WARP_OUTPUTS;
    let first_token = thread / HALF_THREADS * (TOKENS / 2u);
{% for j in passes %}
    let input_at{{ j }} = input_of(pair_at(tile, {{ tokens_per_pass * j }}u + thread / STAGE_VEC8S)) + {{ input.f16_at // 4 }}u + thread % STAGE_VEC8S;
{% endfor %}
{% for t in token_blocks %}
    var low{{ t }} = coop_mat16x16<f32, C>();
    var high{{ t }} = coop_mat16x16<f32, C>();
{% endfor %}

{# Each shard has the whole loop, since a branch inside it would keep fetching and multiplying from overlapping. #}
{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
    if block.shard == {{ loop.index0 }}u {
        let row = block.first_row + min(block.first + thread / STAGE_GROUPS, block.outputs - 1u);
        {
{{ fetch_stage(w, "0u") }}
{{ store_stage("0u") }}
        }
        for (var stage = 0u; stage < STAGES; stage++) {
{{ fetch_stage(w, "min(stage + 1u, STAGES - 1u)") }}
            let weights_at = (stage % 2u * OUTPUTS + first_output) * STRIDE;
            let inputs_at = (stage % 2u * TOKENS + first_token) * STRIDE;
{% for k in range(0, stage_inputs, mma) %}
            {
                let w_low = coopLoad<coop_mat16x16<f16, B>>(&weight_tile[weights_at + {{ k }}u], STRIDE);
                let w_high = coopLoad<coop_mat16x16<f16, B>>(&weight_tile[weights_at + MMA * STRIDE + {{ k }}u], STRIDE);
{% for t in token_blocks %}
                let x{{ t }} = coopLoadT<coop_mat16x16<f16, A>>(&input_tile[inputs_at + {{ mma * t }}u * STRIDE + {{ k }}u], STRIDE);
                low{{ t }} = coopMultiplyAdd(x{{ t }}, w_low, low{{ t }});
                high{{ t }} = coopMultiplyAdd(x{{ t }}, w_high, high{{ t }});
{% endfor %}
            }
{% endfor %}
{{ store_stage("(stage + 1u)") }}
        }
    }
{% endfor %}

    let sums_at = thread / HALF_THREADS * MMA * SUM_STRIDE + first_output;
{% for t in token_blocks %}
    coopStoreT(low{{ t }}, &sum_tile[sums_at], SUM_STRIDE);
    coopStoreT(high{{ t }}, &sum_tile[sums_at + MMA], SUM_STRIDE);
    store_sum_tile(block, tile, {{ t }}u);
{% endfor %}
}
