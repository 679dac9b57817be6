{# Tiled matmul, for prefill. A workgroup computes 128 outputs for TOKENS pairs, so that a weight is
   dequantised once per tile and not once per token. The inner loop has two variants:
   `matmul_tile_f32.wgsl` and `matmul_tile_coopmat.wgsl`.

   They share the loader below. They step along the inputs one group of 32 at a time, the
   unit that a decoder yields. There are as many threads as outputs, so each thread dequantises one
   weight row's group into shared memory. The activations' group is 8 vec4s per token, so 8 threads
   copy a token and the 128 threads copy 16 tokens per pass.

                  32 inputs                         32 inputs
       output 0   [    t0    ]          token 0   [ t0  t1 .. t7  ]
       output 1   [    t1    ]          token 1   [ t8  t9 .. t15 ]
          ...                              ...
       output 127 [   t127   ]          token 16  [ t0  t1 .. t7  ]   (second pass)
                  weight_tile                       input_tile
   #}
{% include "matmul_tiling.wgsl" %}
const RESIDENT_WORKGROUPS = 1u;

{% set tokens_per_pass = threads // (group_size // 4) %}
{% set passes = tokens // tokens_per_pass %}
// The input rows that a thread copies from, one for each pass.
alias InputRows = array<u32, {{ passes }}>;

{% include "matmul_tile_coopmat.wgsl" if coopmat_size is defined else "matmul_tile_f32.wgsl" %}

fn load_tiles(block: OutputBlock, index: u32, input_rows: InputRows) {
    let output = min(block.first + thread, block.outputs - 1u);
    workgroupBarrier();
{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
    if block.shard == {{ loop.index0 }}u {
        let weights = {{ w }}_load_group(block.first_row + output, index);
{% for q in range(group_size // 4) %}
        store_weights({{ q }}u, {{ w }}_dequantise4(weights, {{ q }}u));
{% endfor %}
    }
{% endfor %}
{% for j in range(passes) %}
    store_inputs(
        thread / GROUP_VEC4S + {{ tokens_per_pass * j }}u,
        thread % GROUP_VEC4S,
        load_input4(input_rows[{{ j }}] + GROUP_VEC4S * index + thread % GROUP_VEC4S),
    );
{% endfor %}
    workgroupBarrier();
}

fn run(group_id: vec3<u32>) {
    let tile = tile_at(group_id.y);
    let block = output_block(group_id.x, THREADS, tile.expert);
    if tile.count == 0u || block.outputs == 0u { return; }
    load_tables();
    multiply(block, tile, array({% for j in range(passes) %}input_of(pair_at(tile, thread / GROUP_VEC4S + {{ tokens_per_pass * j }}u)), {% endfor %}));
}
