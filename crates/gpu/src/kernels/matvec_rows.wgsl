{# The main loop of a mat-vec. For each shard, here shard 0,

       w0_multiply(block, first, x)

   gives one thread's part of the sums of outputs `first` .. `first` + 4, for each token of `x`.
   THREADS_PER_ROW neighbouring threads call it with the same `first`, a multiple of 4, and their
   parts add up to the whole. `w0_multiply_lane` is told which of them the thread is, so they need not
   be neighbours. Both read the input through `input_f32`, `input_int8` and `input_scale`.

   The threads take turns along the row, a step each. A step is the weights that lie in the same
   bytes, so that no thread loads what another decodes. For most types that is one group. A grid type's
   small groups go in twos. A K-quant's bytes are shared by two groups, or by the same half of four:

       Q4_K, Q5_K         | group 0 | group 1 | group 2 | group 3 |
                          | t0   t0 | t0   t0 | t1   t1 | t1   t1 |
       Q2_K, Q3_K, Q6_K   | t0   t1 | t0   t1 | t0   t1 | t0   t1 |    "striped"

   With several tokens those steps are half as long, for want of registers. So are F32's, where a
   group of four rows would take 128.

   Weights are never scaled one by one. For each run of values with one scale,

       sum((scale * q + offset) * x) = scale * dot(q, x) + offset * sum(x)

   With `int8` the dot product is of packed bytes (dp4a), and otherwise of floats. #}
const THREADS_PER_ROW = {{ threads_per_row }}u;
// The components of a vec4.
const ROWS_PER_THREAD = 4u;
alias Sums = array<vec4<f32>, {{ tokens }}>;

{% if int8 %}
// The translation to CUDA C knows this by name, and makes it one instruction.
fn add_dot_int8x4(sum: i32, a: u32, b: u32) -> i32 { return sum + dot4I8Packed(a, b); }

fn add_dot_int8x16(sum: i32, a: vec4<u32>, b: vec4<u32>) -> i32 {
    return add_dot_int8x4(add_dot_int8x4(add_dot_int8x4(add_dot_int8x4(sum, a.x, b.x), a.y, b.y), a.z, b.z), a.w, b.w);
}
{% endif %}

// `sums + x * rows`, in an order that leaves nothing but multiply-adds.
fn add_products(sums: vec4<f32>, x: vec4<f32>, rows: mat4x4<f32>) -> vec4<f32> {
    let columns = transpose(rows);
    return sums + columns[0] * x.x + columns[1] * x.y + columns[2] * x.z + columns[3] * x.w;
}

{# The four rows' scales or offsets. #}
{% macro of_rows(member, halves) %}vec4({% for r in range(4) %}weights{{ r }}.{{ member }}[{{ halves[0] }}], {% endfor %}){% endmacro %}

{# These two add the products of `halves`, which have one scale. Each is 0 or 1 in `weights`, and
   meets half `input_half[..]` of the input's group `index`. #}
{% macro add_int8(shard, halves) %}
{% for t in range(tokens) %}
            {
                var dots = vec4(0);
                var input_sum = 0;
{% for h in halves %}
                let x{{ h }} = input_int8(x[{{ t }}], index, input_half[{{ h }}]);
                dots = vec4({% for r in range(4) %}add_dot_int8x16(dots[{{ r }}], weights{{ r }}.{{ ["low", "high"][h] }}, x{{ h }}), {% endfor %});
{% if shard.has_offset %}
                input_sum = add_dot_int8x16(input_sum, ONES, x{{ h }});
{% endif %}
{% endfor %}
                let products = scales * vec4<f32>(dots){% if shard.has_offset %} + {{ of_rows("offset", halves) }} * f32(input_sum){% endif %};
                sums[{{ t }}] += input_scale(x[{{ t }}], index) * products;
            }
{% endfor %}
{% endmacro %}

{% macro add_floats(w, shard, halves) %}
{% set has_offset = shard.has_offset or shard.type in ["Q8_0", "IQ4_NL", "IQ4_XS"] %}
            var dots = Sums();
            var input_sums = array<f32, {{ tokens }}>();
{% for q in range(4) %}{% for h in halves %}
            {
                let values = mat4x4({% for r in range(4) %}{{ w }}_floats4(weights{{ r }}, {{ 4 * h + q }}u), {% endfor %});
{% for t in range(tokens) %}
                let x{{ t }} = input_f32(x[{{ t }}], index, 4u * input_half[{{ h }}] + {{ q }}u);
                dots[{{ t }}] = add_products(dots[{{ t }}], x{{ t }}, values);
{% if has_offset %}
                input_sums[{{ t }}] += x{{ t }}.x + x{{ t }}.y + x{{ t }}.z + x{{ t }}.w;
{% endif %}
{% endfor %}
            }
{% endfor %}{% endfor %}
{% for t in range(tokens) %}
            sums[{{ t }}] += scales * dots[{{ t }}];
{% if has_offset %}
            sums[{{ t }}] += {{ of_rows("offset", halves) }} * (input_sums[{{ t }}] * (1.0 / {{ w }}_FLOAT_UNIT));
{% endif %}
{% endfor %}
{% endmacro %}

{% for shard in shards %}
{% set w = "w" ~ loop.index0 %}
fn {{ w }}_multiply_lane(block: OutputBlock, first: u32, x: array<u32, {{ tokens }}>, lane: u32) -> Sums {
    var sums = Sums();
{% if shard.is_packed and shard.family != "float" %}
    let quad = {{ w }}_row(block.first_row + min(first, block.outputs - 1u));
{% for r in range(4) %}
    let row{{ r }} = Block(quad.at, 0u, {{ r }}u);
{% endfor %}
{% else %}
{% for r in range(4) %}
    let row{{ r }} = {{ w }}_row(block.first_row + min(first + {{ r }}u, block.outputs - 1u));
{% endfor %}
{% endif %}
{% if shard.family == "float" %}
{# Unaligned floats load one by one, and a whole group of such loads in flight would spill registers. #}
{% set is_rolled = shard.alignment < 16 %}
{% set group_steps = 2 if shard.type == "F32" and not is_rolled else 1 %}
{% set step_vec4s = group_size // 4 // group_steps %}
    for (var i = lane; i < {{ group_steps }}u * GROUPS; i += THREADS_PER_ROW) {
        let index = i / {{ group_steps }}u;
{% for unrolled in range(1 if is_rolled else step_vec4s) %}
{% set q = "q" if is_rolled else "i % " ~ group_steps ~ "u * " ~ step_vec4s ~ "u + " ~ unrolled ~ "u" %}
        {% if is_rolled %}for (var q = 0u; q < min(GROUP_VEC4S, {{ (inputs + 3) // 4 }}u - GROUP_VEC4S * index); q++) {% endif %}{
            let weights = mat4x4({% for r in range(4) %}{{ w }}_dequantise4(vec2(row{{ r }}, GROUP_SIZE * index), {{ q }}), {% endfor %});
{% for t in range(tokens) %}
            sums[{{ t }}] = add_products(sums[{{ t }}], input_f32(x[{{ t }}], index, {{ q }}), weights);
{% endfor %}
        }
{% endfor %}
    }
{% else %}
{% set is_striped = shard.family == "k_quants" and shard.has_half_scales %}
{% set step_groups = shard.step_groups if tokens == 1 else 1 %}
    for (var i = lane; i < GROUPS / {{ step_groups }}u; i += THREADS_PER_ROW) {
{% if is_striped %}
        let first_group = i / 2u * {{ 2 * step_groups }}u;
        let input_half = vec2(i % 2u);
{% else %}
        let first_group = i * {{ step_groups }}u;
        let input_half = vec2(0u, 1u);
{% endif %}
        let g = first_group % {{ shard.block_groups }}u;
        let blocks = array({% for r in range(4) %}{{ w }}_block(row{{ r }}, first_group / {{ shard.block_groups }}u), {% endfor %});
{% for k in range(step_groups) %}
        {
{% if is_striped %}
{% for h in range(2) %}
            let fields{{ h }} = {{ w }}_fetch_quad(blocks, g, {{ 2 * k + h }}u);
{% endfor %}
{% for r in range(4) %}
            let weights{{ r }} = join_halves({% for h in range(2) %}{{ w }}_decode_half(blocks[{{ r }}], fields{{ h }}[{{ r }}], g, i % 2u), {% endfor %});
{% endfor %}
{% else %}
            let fields = {{ w }}_fetch_quad(blocks, g, {{ k }}u);
{% for r in range(4) %}
            let weights{{ r }} = {{ w }}_decode{{ "_for_floats" if not int8 }}(blocks[{{ r }}], fields[{{ r }}]);
{% endfor %}
{% endif %}
{% for halves in ([[0], [1]] if shard.has_half_scales else [[0, 1]]) %}
            {
            let index = first_group + {{ 2 * k + halves[0] if is_striped else k }}u;
            let scales = {{ of_rows("scale", halves) }};
{{ add_int8(shard, halves) if int8 else add_floats(w, shard, halves) }}
            }
{% endfor %}
        }
{% endfor %}
    }
{% for t in range(tokens) if not int8 %}
    sums[{{ t }}] *= {{ w }}_FLOAT_UNIT;
{% endfor %}
{% endif %}
    return sums;
}

fn {{ w }}_multiply(block: OutputBlock, first: u32, x: array<u32, {{ tokens }}>) -> Sums {
    return {{ w }}_multiply_lane(block, first, x, thread % THREADS_PER_ROW);
}

{% endfor %}
