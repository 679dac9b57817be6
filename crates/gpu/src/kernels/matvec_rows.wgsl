{# The main loop of a mat-vec. For each shard, here shard 0,

       w0_multiply(block, first, x)

   gives one thread's part of the sums of outputs `first` .. `first` + 4, for each token of `x`.
   THREADS_PER_ROW neighbouring threads call it with the same `first`, a multiple of 4, and their
   parts add up to the whole. It reads the input through `input_f32`, `input_int8` and
   `input_scale`. #}
const THREADS_PER_ROW = {{ threads_per_row }}u;
// The components of a vec4.
const ROWS_PER_THREAD = 4u;
alias Sums = array<vec4<f32>, {{ tokens }}>;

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

{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
fn {{ w }}_multiply(block: OutputBlock, first: u32, x: array<u32, {{ tokens }}>) -> Sums {
    let rows = block.first_row + min(first + vec4(0u, 1u, 2u, 3u), vec4(block.outputs - 1u));
    var sums = Sums();
{# Two neighbouring groups of a K-quant lie in the same bytes, which then load once. #}
{% set unroll = 2 if shard.family == "k_quants" and tokens == 1 else 1 %}
    for (var i = thread % THREADS_PER_ROW; i < GROUPS / {{ unroll }}u; i += THREADS_PER_ROW) {
{% for neighbour in range(unroll) %}{
        let index = {{ unroll }}u * i + {{ neighbour }}u;
{% for r in range(4) %}
        let weights{{ r }} = {{ w }}_load_group(rows[{{ r }}], index);
{% endfor %}
{% if int8 and shard.family != "float" %}
{% for t in range(tokens) %}
        {
            let low = input_int8(x[{{ t }}], index, 0u);
            let high = input_int8(x[{{ t }}], index, 1u);
            let scale = input_scale(x[{{ t }}], index);
            let input_sums = vec2(dot_int8x16(ONES, low), dot_int8x16(ONES, high));
            sums[{{ t }}] += scale * vec4({% for r in range(4) %}dot_group(weights{{ r }}, low, high, input_sums), {% endfor %});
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
            sums[{{ t }}] += input_f32(x[{{ t }}], index, {{ q }}) * weights;
{% endfor %}
        }
{% endfor %}
{% endif %}
}{% endfor %}
    }
    return sums;
}

{% endfor %}
