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
{% from "reduce.wgsl" import reduction %}
{% include "matmul_common.wgsl" %}
{{ reduction("reduce_sum", "vec4<f32>", threads_per_row, subgroups) }}
const THREADS_PER_ROW = {{ threads_per_row }}u;
// The components of a vec4.
const ROWS_PER_THREAD = 4u;
const BLOCK_OUTPUTS = THREADS / THREADS_PER_ROW * ROWS_PER_THREAD;

{% if int8 %}
fn dot_int8x16(a: vec4<u32>, b: vec4<u32>) -> f32 {
    return f32(dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w));
}

// sum((scale * q + offset) * x) = scale * dot(q, x) + offset * sum(x), for each half of the group.
fn dot_group(weights: QuantGroup, low: vec4<u32>, high: vec4<u32>, input_sums: vec2<f32>) -> f32 {
    let dots = vec2(dot_int8x16(weights.low, low), dot_int8x16(weights.high, high));
    return dot(weights.scale, dots) + dot(weights.offset, input_sums);
}
{% endif %}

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
    let rows = min(first + vec4(0u, 1u, 2u, 3u), vec4(block.outputs - 1u));
{% for t in range(tokens) %}
    let x{{ t }} = input_of(min(first_pair + {{ t }}u, pairs - 1u));
    var sums{{ t }} = vec4(0.0);
{% endfor %}

{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
    if block.shard == {{ loop.index0 }}u {
        let starts = block.weights + rows * {{ shard.row_bytes }}u;
{# Two neighbouring groups of a K-quant lie in the same bytes, which then load once. #}
{% set unroll = 2 if shard.family == "k_quants" and tokens == 1 else 1 %}
        for (var i = thread % THREADS_PER_ROW; i < GROUPS / {{ unroll }}u; i += THREADS_PER_ROW) {
{% for neighbour in range(unroll) %}{
            let index = {{ unroll }}u * i + {{ neighbour }}u;
{% for r in range(4) %}
            let weights{{ r }} = {{ w }}_load_group(starts[{{ r }}], index);
{% endfor %}
{% if int8 and shard.family != "float" %}
{% for t in range(tokens) %}
            {
                let low = matmul_inputs[x{{ t }} + {{ input.int8_at // 4 }}u + 2u * index];
                let high = matmul_inputs[x{{ t }} + {{ input.int8_at // 4 }}u + 2u * index + 1u];
                let scale = bitcast<f32>(matmul_inputs[x{{ t }} + {{ input.scales_at // 4 }}u + index / 4u][index % 4u]);
                let input_sums = vec2(dot_int8x16(ONES, low), dot_int8x16(ONES, high));
                sums{{ t }} += scale * vec4({% for r in range(4) %}dot_group(weights{{ r }}, low, high, input_sums), {% endfor %});
            }
{% endfor %}
{% else %}
{# Unaligned floats load one by one, and a whole group of such loads in flight would spill registers. #}
{% set is_rolled = shard.family == "float" and shard.alignment < 16 %}
{% for unrolled in range(1 if is_rolled else group_size // 4) %}
{% set q = "q" if is_rolled else unrolled ~ "u" %}
            {% if is_rolled %}for (var q = 0u; q < min(GROUP_VEC4S, {{ (inputs + 3) // 4 }}u - GROUP_VEC4S * index); q++) {% endif %}{
                let weights = mat4x4({% for r in range(4) %}{{ w }}_dequantise4(weights{{ r }}, {{ q }}), {% endfor %});
{% for t in range(tokens) %}
                sums{{ t }} += load_input4(x{{ t }} + GROUP_VEC4S * index + {{ q }}) * weights;
{% endfor %}
            }
{% endfor %}
{% endif %}
}{% endfor %}
        }
    }
{% endfor %}

{% for t in range(tokens) %}
    sums{{ t }} = reduce_sum(sums{{ t }});
{% endfor %}
    let lane = thread % THREADS_PER_ROW;
{% for t in range(tokens) %}
    if lane < ROWS_PER_THREAD && first_pair + {{ t }}u < pairs {
        let two = select(sums{{ t }}.xy, sums{{ t }}.zw, lane >= 2u);
        store_output(block, first_pair + {{ t }}u, first + lane, select(two.x, two.y, lane % 2u == 1u));
    }
{% endfor %}
}
