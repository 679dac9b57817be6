{# Matrix-vector multiplication, for decode and small batches. It is bound by reading the weights, so
   each weight is read once per workgroup, straight into registers, and used for all `tokens`.

   THREADS_PER_ROW neighbouring threads share 4 weight rows and split the inputs between them, in
   whole groups of 32. A thread's sums for the 4 rows are one vec4, and each load of an activation
   serves 4 rows. The threads then reduce their sums, and the first 4 each store one output.

                   group 0   group 1   group 2   group 3   group 4  ...     (THREADS_PER_ROW = 4)
       rows 0..4  |   t0    |   t1    |   t2    |   t3    |   t0    |  --> reduce --> t0..t3 store
       rows 4..8  |   t4    |   t5    |   t6    |   t7    |   t4    |  --> reduce --> t4..t7 store

   With `int8`, quantised weights meet int8 activations in packed dot products (dp4a). Otherwise
   they are dequantised to f32. Only the reduction uses shared memory. #}
const RESIDENT_WORKGROUPS = {{ 2 if tokens == 4 and not has_experts else 4 }}u;
{% from "reduce.wgsl" import reduction %}
{% include "matmul_common.wgsl" %}
{% include "matmul_input.wgsl" %}
{% include "matvec_rows.wgsl" %}
{{ reduction("reduce_sum", "vec4<f32>", threads_per_row, subgroups) }}
const BLOCK_OUTPUTS = THREADS / THREADS_PER_ROW * ROWS_PER_THREAD;

fn run(group_id: vec3<u32>) {
    let first_pair = group_id.y * {{ tokens }}u;
{% if has_experts %}
    let pairs = first_pair + 1u;
    let block = output_block(group_id.x, BLOCK_OUTPUTS, u32(load_f32({{ routing }} + CHOICE_WORDS * first_pair)));
    if block.outputs == 0u { return; }
{% else %}
    let pairs = metadata[{{ count_field }}];
    let block = output_block(group_id.x, BLOCK_OUTPUTS, 0u);
{% endif %}
    let first = block.first + thread / THREADS_PER_ROW * ROWS_PER_THREAD;
    let x = array({% for t in range(tokens) %}input_of(min(first_pair + {{ t }}u, pairs - 1u)), {% endfor %});
    load_tables();
    var sums = Sums();
{% for shard in shards %}
    if block.shard == {{ loop.index0 }}u { sums = w{{ loop.index0 }}_multiply(block, first, x); }
{% endfor %}

{% for t in range(tokens) %}
    let sums{{ t }} = reduce_sum(sums[{{ t }}]);
{% endfor %}
    let lane = thread % THREADS_PER_ROW;
{% for t in range(tokens) %}
    if lane < ROWS_PER_THREAD && first_pair + {{ t }}u < pairs {
        let two = select(sums{{ t }}.xy, sums{{ t }}.zw, lane >= 2u);
        store_output(block, first_pair + {{ t }}u, first + lane, select(two.x, two.y, lane % 2u == 1u));
    }
{% endfor %}
}
