{# Matrix-vector multiplication, for decode and batches of up to 16 tokens. It is bound by reading the
   weights, so one workgroup reads each weight, straight into registers, for all of the tokens.

   THREADS_PER_ROW threads share 4 weight rows, a quad, and split the inputs between them. A thread's
   sums for the 4 rows are one vec4, and each load of an activation serves 4 rows. Neighbouring
   threads form a run, which adds up its sums with shuffles. The runs then meet in shared memory.

   A thread has registers for TOKENS tokens, so a larger batch is cut into 2 or 4 slices. Neighbouring
   runs take the same weights for different slices. They are in one subgroup, if that has 32 threads,
   so one load serves them all. With runs of 8, 16 threads per row and 2 slices:

                  part 0 of the inputs        part 1
                  slice 0      slice 1        slice 0      slice 1
       quad 0   | t0 .. t7   | t8 .. t15    | t16 .. t23 | t24 .. t31 |
       quad 1   | t32 .. t39 | t40 .. t47   | ..

   Shared memory holds the runs' sums, at most 2 KiB, and the decoders' lookup tables. #}
{% from "reduce.wgsl" import reduction %}
{% include "matmul_common.wgsl" %}
{% include "matmul_input.wgsl" %}
{% include "matvec_rows.wgsl" %}
{{ reduction("run_sum", "vec4<f32>", run_threads, subgroups) }}
const TOKENS = {{ tokens }}u;
const RUN_THREADS = {{ run_threads }}u;
const PARTS = THREADS_PER_ROW / RUN_THREADS;
// With one slice.
const BLOCK_OUTPUTS = THREADS / THREADS_PER_ROW * ROWS_PER_THREAD;

// [quad][part][slice][token]
var<workgroup> run_sums: array<vec4<f32>, THREADS / RUN_THREADS * TOKENS>;

fn run(group_id: vec3<u32>) {
    let first_pair = group_id.y;
{% if tokens == 1 %}
    let pairs = 1u;
    let log_slices = 0u;
{% else %}
    let pairs = metadata[{{ count_field }}];
    let log_slices = u32(pairs > TOKENS) + u32(pairs > 2u * TOKENS);
{% endif %}
    let outputs = BLOCK_OUTPUTS >> log_slices;
{% if has_experts %}
{% if heads is defined %}
    let block = output_block(group_id.x, outputs, first_pair % {{ heads }});
{% else %}
    let block = output_block(group_id.x, outputs, u32(load_f32({{ routing }} + CHOICE_WORDS * first_pair)));
{% endif %}
    if block.outputs == 0u { return; }
{% else %}
    let block = output_block(group_id.x, outputs, 0u);
{% endif %}
    let own_run = thread / RUN_THREADS;
    let first_token = (own_run & ((1u << log_slices) - 1u)) * TOKENS;
    let lane = (own_run >> log_slices) % PARTS * RUN_THREADS + thread % RUN_THREADS;
    let first = block.first + (own_run >> log_slices) / PARTS * ROWS_PER_THREAD;
    let x = array({% for t in range(tokens) %}input_of(first_pair + min(first_token + {{ t }}u, pairs - 1u)), {% endfor %});
    load_tables();
    var sums = Sums();
{% for shard in shards %}
    if block.shard == {{ loop.index0 }}u { sums = w{{ loop.index0 }}_multiply_lane(block, first, x, lane); }
{% endfor %}

{% for t in range(tokens) %}
    let sums{{ t }} = run_sum(sums[{{ t }}]);
    if thread % RUN_THREADS == 0u { run_sums[own_run * TOKENS + {{ t }}u] = sums{{ t }}; }
{% endfor %}
    workgroupBarrier();
    for (var result = thread; result < outputs * pairs; result += THREADS) {
        let output = result & (outputs - 1u);
        let token = (result << log_slices) / BLOCK_OUTPUTS;
        var sum = 0.0;
        for (var part = 0u; part < PARTS; part++) {
            let first_run = (output / ROWS_PER_THREAD * PARTS + part) << log_slices;
            sum += run_sums[first_run * TOKENS + token][output % ROWS_PER_THREAD];
        }
        store_output(block, first_pair + token, block.first + output, sum);
    }
}
