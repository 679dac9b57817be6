{# Tiled matmul in plain f32, for prefill on devices without matrix units and for F32 weights. A
   workgroup computes 128 outputs for TOKENS pairs, so that a weight is dequantised once per tile and
   not once per token.

   It steps along the inputs one group of 32 at a time, the unit that a decoder yields. There are as
   many threads as outputs, so each thread dequantises one weight row's group into shared memory. The
   activations' group is 8 vec4s per token, so 8 threads copy a token and the 128 threads copy 16
   tokens per pass.

                  32 inputs                         32 inputs
       output 0   [    t0    ]          token 0   [ t0  t1 .. t7  ]
       output 1   [    t1    ]          token 1   [ t8  t9 .. t15 ]
          ...                              ...
       output 127 [   t127   ]          token 16  [ t0  t1 .. t7  ]   (second pass)
                  weight_tile                       input_tile

   To multiply, they form a grid of 16 x 8. Each accumulates 8 outputs (two vec4s) for TOKENS / 8
   tokens in registers: 8 x 8 for a tile of 64 tokens, so that 16 vec4 loads from shared memory feed
   256 multiply-adds. A thread's outputs are 16 apart, so neighbouring threads read neighbouring
   vec4s of `weight_tile`, while the 16 threads of a row all read the same vec4 of `input_tile`.

       output:      0    1  ..   15 |  16   17  ..   31 | ..  127
       token 0     t0   t1  ..  t15 |  t0   t1  ..  t15 |
       token 1    t16  t17  ..  t31 | t16  t17  ..  t31 |
         ...
       token 8     t0   t1  ..  t15 |  t0   t1  ..  t15 |

   Shared memory is 16 KiB of weights, as [vec4 of the group][output], and up to 8 KiB of inputs, as
   [token][vec4 of the group]. #}
{% include "matmul_tiling.wgsl" %}
const RESIDENT_WORKGROUPS = 1u;

{% set tokens_per_pass = threads // (group_size // 4) %}
{% set passes = tokens // tokens_per_pass %}
// The input rows that a thread copies from, one for each pass.
alias InputRows = array<u32, {{ passes }}>;

{% set outputs_per_thread = 8 %}
{% set thread_columns = threads // outputs_per_thread %}
{% set thread_rows = threads // thread_columns %}
const OUTPUTS_PER_THREAD = {{ outputs_per_thread }}u;
const THREAD_COLUMNS = {{ thread_columns }}u;

var<workgroup> weight_tile: array<vec4<f32>, GROUP_VEC4S * THREADS>;
var<workgroup> input_tile: array<vec4<f32>, GROUP_VEC4S * TOKENS>;

fn store_weights(q: u32, weights: vec4<f32>) { weight_tile[q * THREADS + thread] = weights; }
fn store_inputs(token: u32, q: u32, inputs: vec4<f32>) { input_tile[GROUP_VEC4S * token + q] = inputs; }

// Column k has the weights of input k for four of this thread's outputs.
fn load_weights(at: u32) -> mat4x4<f32> {
    return transpose(mat4x4(
        weight_tile[at],
        weight_tile[at + THREAD_COLUMNS],
        weight_tile[at + 2u * THREAD_COLUMNS],
        weight_tile[at + 3u * THREAD_COLUMNS],
    ));
}

fn accumulate(sums: vec4<f32>, w: mat4x4<f32>, x: vec4<f32>) -> vec4<f32> {
    return fma(w[3], x.wwww, fma(w[2], x.zzzz, fma(w[1], x.yyyy, fma(w[0], x.xxxx, sums))));
}

fn store_token(block: OutputBlock, tile: Tile, token: u32, low: vec4<f32>, high: vec4<f32>) {
    if token >= tile.count { return; }
    let pair = pair_at(tile, token);
    // Rotated and not indexed, so that it stays in registers.
    var sums = low;
    for (var i = 0u; i < OUTPUTS_PER_THREAD; i++) {
        store_output(block, pair, block.first + thread % THREAD_COLUMNS + THREAD_COLUMNS * i, sums.x);
        sums = select(sums.yzwx, high, i == 3u);
    }
}

fn multiply(block: OutputBlock, tile: Tile, input_rows: InputRows) {
{% for j in range(tokens // thread_rows) %}
    var low{{ j }} = vec4(0.0);
    var high{{ j }} = vec4(0.0);
{% endfor %}
    for (var index = 0u; index < GROUPS; index++) {
        load_tiles(block, index, input_rows);
        for (var q = 0u; q < GROUP_VEC4S; q++) {
            let low = load_weights(q * THREADS + thread % THREAD_COLUMNS);
            let high = load_weights(q * THREADS + thread % THREAD_COLUMNS + 4u * THREAD_COLUMNS);
{% for j in range(tokens // thread_rows) %}
            let x{{ j }} = input_tile[GROUP_VEC4S * (thread / THREAD_COLUMNS + {{ thread_rows * j }}u) + q];
            low{{ j }} = accumulate(low{{ j }}, low, x{{ j }});
            high{{ j }} = accumulate(high{{ j }}, high, x{{ j }});
{% endfor %}
        }
    }
{% for j in range(tokens // thread_rows) %}
    store_token(block, tile, thread / THREAD_COLUMNS + {{ thread_rows * j }}u, low{{ j }}, high{{ j }});
{% endfor %}
}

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
    multiply(block, tile, InputRows({% for j in range(passes) %}input_of(pair_at(tile, thread / GROUP_VEC4S + {{ tokens_per_pass * j }}u)), {% endfor %}));
}
