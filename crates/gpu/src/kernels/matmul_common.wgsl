{# What the mat-vec and tiled matmul kernels share.

   One dispatch multiplies an input by several weight matrices, such as Q, K and V, or by several
   shards of one that is too large for a binding. They may differ in type. Along x, the grid has
   each shard's blocks of outputs in turn:

       x:  | shard 0 (Q)             | shard 1 (K) | shard 2 (V) |
           | block | block | block   | block       | block       |

   Along y are the rows of the result, here called pairs: a token, or in a mixture of experts a
   (token, chosen expert) pair. `matmul_input.rs` draws the layout of an input row. #}
{% include "formats/decoders.wgsl" %}

const GROUPS = {{ input.groups }}u;

// The outputs that a workgroup computes.
struct OutputBlock {
    shard: u32,
    // The workgroup's first output, and how many the shard has.
    first: u32,
    outputs: u32,
    // The row of the shard that has the weights of output 0.
    first_row: u32,
    out: u32,
    stride: u32,
    scale: f32,
    // Its address in `constants`, or 0 if there is none.
    bias: u32,
}

// A block with no outputs if its shard does not hold the expert. Differences wrap around, so each
// comparison tests both ends of a range.
fn output_block(index: u32, block_outputs: u32, expert: u32) -> OutputBlock {
    var block = OutputBlock();
{% for shard in shards %}
    if index - {{ shard.first_block }} < {{ shard.blocks }} && expert - {{ shard.first_expert }} < {{ shard.experts }} {
        block.shard = {{ loop.index0 }}u;
        block.first = (index - {{ shard.first_block }}) * block_outputs;
        block.outputs = {{ shard.outputs }};
        block.first_row = (expert - {{ shard.first_expert }}) * {{ shard.expert_stride }};
        block.out = {{ shard.out }};
        block.stride = {{ shard.stride }};
        block.scale = load_constant({{ shard.scales }} + expert);
        block.bias = select({{ shard.bias }} + expert * block.stride, 0u, {{ shard.bias }} == 0u);
    }
{% endfor %}
    return block;
}

fn finish_output(block: OutputBlock, output: u32, sum: f32) -> f32 {
    var result = block.scale * sum;
    if block.bias != 0u { result += load_constant(block.bias + output); }
    return result;
}

fn store_output(block: OutputBlock, pair: u32, output: u32, sum: f32) {
    if output < block.outputs { store_f32(block.out + pair * block.stride + output, finish_output(block, output, sum)); }
}
