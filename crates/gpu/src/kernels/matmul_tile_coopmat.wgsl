{# The tiled matmul on cooperative matrices (Metal's simdgroup matrices, Vulkan's coopmat), with f16
   inputs and f32 sums. `coopmat.rs` chooses its sizes.

   A workgroup computes TILE_OUTPUTS outputs for TOKENS pairs. Each subgroup has a patch of that, as
   a grid of accumulators of M tokens by N outputs. A driver picks the subgroup size as it compiles,
   so there is a function for each size that it may pick, of which it keeps one.

                         outputs 0..32     32..64      64..96     96..128    (16 x 16 matrices,
       tokens  0..16     | acc | acc |   |  .  .  |  |  .  .  |  |  .  .  |   subgroups of 32)
       tokens 16..32     | acc | acc |   |  .  .  |  |  .  .  |  |  .  .  |
          ...             subgroup 0     subgroup 1  subgroup 2  subgroup 3

   A stage is one group of 32 inputs. The first TILE_OUTPUTS threads each dequantise one output's
   weights, and all copy the tokens' inputs, which `convert_f16.wgsl` has scaled and converted.
   `tiles` has room for two stages, so a stage takes one barrier: a thread loads its part of the next
   stage into registers, multiplies this one, and only then stores the next.

   `tiles` has a row for each output and then for each token. A row's two stages are eight octets of
   8 f16s. The strides keep the rows that a matrix load reads together in different banks:

       K = 16   | row 0: octets 0..8, padding | row 1: octets 0..8, padding | ..
       K = 8    | octet 0 of every row, padding | octet 1 of every row, padding | ..

   An accumulator's elements cannot be addressed, so the results leave through `sum_tile`, a few
   matrices of each subgroup at a time.

   Shared memory, for 128 x 64 and 16 x 16 matrices: tiles 27 KiB, sums 4 KiB, and 0.5 KiB more.
   The decoders' lookup tables join them if there is room. #}
{% include "matmul_tiling.wgsl" %}
{% set matrix = "coop_mat" ~ coopmat_size ~ "x" ~ coopmat_size %}
{% set octets = group_size // 8 %}
{% set copies = range(tokens * octets // threads) %}
const RESIDENT_WORKGROUPS = 1u;
// WGSL has only square matrices. Vulkan's translation gives the types this shape.
const COOPMAT_M = {{ m }}u;
const COOPMAT_N = {{ n }}u;
const COOPMAT_K = {{ k }}u;
const TILE_OUTPUTS = {{ tile_outputs }}u;
const OCTETS = {{ octets }}u;
// In elements of `tiles`.
const ROW_STRIDE = {{ row_stride // element_f16s }}u;
const OCTET_STRIDE = {{ octet_stride // element_f16s }}u;

var<workgroup> tiles: array<{{ "f16" if element_f16s == 1 else "vec4<f16>" }}, {{ tile_f16s // element_f16s }}>;
var<workgroup> sum_tile: array<f32, {{ sum_floats }}>;
var<workgroup> token_pairs: array<u32, TOKENS>;
var<workgroup> inverse_scales: array<f32, TOKENS>;

// A thread's share of a stage's inputs: where it is, or its octets.
alias InputAddresses = array<u32, {{ copies | length }}>;
alias Inputs = array<vec4<u32>, {{ copies | length }}>;

fn octet_at(stage: u32, row: u32, octet: u32) -> u32 {
    return row * ROW_STRIDE + (stage % 2u * OCTETS + octet) * OCTET_STRIDE;
}

fn store_octet(at: u32, low: vec4<f16>, high: vec4<f16>) {
{% if element_f16s == 1 %}
{% for c in range(8) %}
    tiles[at + {{ c }}u] = {{ "low" if c < 4 else "high" }}[{{ c % 4 }}];
{% endfor %}
{% else %}
    tiles[at] = low;
    tiles[at + 1u] = high;
{% endif %}
}

fn unpack_f16x4(words: vec2<u32>) -> vec4<f16> { return vec4(bitcast<vec2<f16>>(words.x), bitcast<vec2<f16>>(words.y)); }

fn load_inputs(addresses: InputAddresses, index: u32) -> Inputs {
    return Inputs({% for j in copies %}matmul_inputs[addresses[{{ j }}] + OCTETS * index], {% endfor %});
}

fn store_inputs(stage: u32, inputs: Inputs) {
{% for j in copies %}
    store_octet(
        octet_at(stage, TILE_OUTPUTS + (thread + {{ j }}u * THREADS) / OCTETS, thread % OCTETS),
        unpack_f16x4(inputs[{{ j }}].xy),
        unpack_f16x4(inputs[{{ j }}].zw),
    );
{% endfor %}
}

{# Brings group `index` of the weights to `stage`, and runs the caller's code while it loads. That code
   is repeated in each branch, because a branch that only loaded would wait for the load at its end. A
   float type's decoder loads nothing until it dequantises. #}
{% macro fetch_weights(index, stage) %}
{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
        {{ "" if loop.first else "} else " }}if decodes && block.shard == {{ loop.index0 }}u {
            let group = {{ w }}_load_group(weight_row, {{ index }});
{{ caller() if shard.family != "float" else "" }}
{% for q in range(2 * octets) %}
            let weights{{ q }} = vec4<f16>({{ w }}_dequantise4(group, {{ q }}u));
{% endfor %}
{{ caller() if shard.family == "float" else "" }}
{% for octet in range(octets) %}
            store_octet(octet_at({{ stage }}, thread, {{ octet }}u), weights{{ 2 * octet }}, weights{{ 2 * octet + 1 }});
{% endfor %}
{% endfor %}
{% if threads > tile_outputs %}
        } else {
{{ caller() }}
{% endif %}
        }
{% endmacro %}

// A subgroup stores the M x `width` sums that it has put at `sums_at`.
fn store_sums(block: OutputBlock, tile: Tile, first_token: u32, first_output: u32, sums_at: u32, width: u32) {
    workgroupBarrier();
    for (var i = thread % subgroup_size; i < COOPMAT_M * width; i += subgroup_size) {
        let token = first_token + i / width;
        if token < tile.count {
            let sum = sum_tile[sums_at + i] * inverse_scales[token];
            store_output(block, token_pairs[token], block.first + first_output + i % width, sum);
        }
    }
    workgroupBarrier();
}

{% for patch in patches %}
{% set token_blocks = range(patch.tokens // m) %}
{% set output_blocks = range(patch.outputs // n) %}
{# A GPU needs a stage unrolled, to schedule its products among the loads. Subgroups this narrow are a
   CPU's vectors, whose compiler takes four times as long over that. #}
{% set is_rolled = patch.subgroup_size <= 8 and k == 8 %}
fn multiply{{ patch.subgroup_size }}(block: OutputBlock, tile: Tile, weight_row: u32, addresses: InputAddresses) {
    const ACROSS = TILE_OUTPUTS / {{ patch.outputs }}u;
    const SUM_WIDTH = {{ patch.sum_width }}u;
    let subgroup = thread / {{ patch.subgroup_size }}u;
    let first_output = subgroup % ACROSS * {{ patch.outputs }}u;
    let first_token = subgroup / ACROSS * {{ patch.tokens }}u;
    let decodes = THREADS == TILE_OUTPUTS || thread < TILE_OUTPUTS;
{% for t in token_blocks %}{% for r in output_blocks %}
    var sums{{ t }}_{{ r }} = {{ matrix }}<f32, C>();
{% endfor %}{% endfor %}
    for (var stage = 0u; stage < GROUPS; stage++) {
        // The last stage fetches itself again, which costs less than a branch in every stage.
        let next = min(stage + 1u, GROUPS - 1u);
        let inputs = load_inputs(addresses, next);
        let weights_at = octet_at(stage, first_output, 0u);
        let inputs_at = octet_at(stage, TILE_OUTPUTS + first_token, 0u);
{% call fetch_weights("next", "stage + 1u") %}
{% for octet in range(0, k // 8 if is_rolled else octets, k // 8) %}
            {% if is_rolled %}for (var octet = 0u; octet < OCTETS; octet += COOPMAT_K / 8u) {% endif %}{
{% if not is_rolled %}
                const octet = {{ octet }}u;
{% endif %}
{% for r in output_blocks %}
                let w{{ r }} = coopLoad<{{ matrix }}<f16, B>>(&tiles[weights_at + octet_at(0u, {{ r * n }}u, octet)], ROW_STRIDE);
{% endfor %}
{% for t in token_blocks %}
                {% if skips_padding and t > 0 %}if first_token + {{ t * m }}u < tile.count {% endif %}{
                    let x = coopLoadT<{{ matrix }}<f16, A>>(&tiles[inputs_at + octet_at(0u, {{ t * m }}u, octet)], ROW_STRIDE);
{% for r in output_blocks %}
                    sums{{ t }}_{{ r }} = coopMultiplyAdd(x, w{{ r }}, sums{{ t }}_{{ r }});
{% endfor %}
                }
{% endfor %}
            }
{% endfor %}
{% endcall %}
        store_inputs(stage + 1u, inputs);
        workgroupBarrier();
    }

{# The stride is a literal, because naga's SPIR-V writer panics on a store with no literal after its
   index. #}
    let sums_at = subgroup * COOPMAT_M * SUM_WIDTH;
{% for t in token_blocks %}{% for first in range(0, patch.outputs, patch.sum_width) %}
{% for column in range(0, patch.sum_width, n) %}
    coopStoreT(sums{{ t }}_{{ (first + column) // n }}, &sum_tile[sums_at + {{ column }}u], {{ patch.sum_width }}u);
{% endfor %}
    store_sums(block, tile, first_token + {{ t * m }}u, first_output + {{ first }}u, sums_at, SUM_WIDTH);
{% endfor %}{% endfor %}
}

{% endfor %}
fn run(group_id: vec3<u32>) {
    let tile = tile_at(group_id.y);
    let block = output_block(group_id.x, TILE_OUTPUTS, tile.expert);
    if tile.count == 0u || block.outputs == 0u { return; }
    load_tables();
    if thread < TOKENS {
        let pair = pair_at(tile, thread);
        token_pairs[thread] = pair;
        inverse_scales[thread] = load_input4(input_of(pair) + {{ input.inverse_scale_at // 4 }}u).x;
    }
    let weight_row = block.first_row + min(block.first + thread, block.outputs - 1u);
    let addresses = InputAddresses(
{% for j in copies %}
        input_of(pair_at(tile, (thread + {{ j }}u * THREADS) / OCTETS)) + {{ input.f16_at // 4 }}u + thread % OCTETS,
{% endfor %}
    );
    let decodes = thread < TILE_OUTPUTS;
    let inputs = load_inputs(addresses, 0u);
{% call fetch_weights("0u", "0u") %}{% endcall %}
    store_inputs(0u, inputs);
    workgroupBarrier();
{% for patch in patches %}
    if subgroup_size == {{ patch.subgroup_size }}u { multiply{{ patch.subgroup_size }}(block, tile, weight_row, addresses); }
{% endfor %}
}
