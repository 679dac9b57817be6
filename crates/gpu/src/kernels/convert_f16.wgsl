{# Adds an f16 copy to a matmul input, for tiles on matrix units. Converting once here saves every
   output tile from converting the same row again.

   A workgroup takes one input row: y is the token, and x the expert's choice if each has its own
   input. It finds the largest group scale, derives the row's f16 scale, and then each thread
   converts 8 values at a time, which is one 16-byte store.

       | f32 values | int8 | group scales | f16 values, zero padded | inverse scale |
         t0 t0 t1 t1 ..      --> max        t0 t1 ..                  thread 0
   #}
{% from "reduce.wgsl" import reduction %}
{% from "vector_access.wgsl" import vec4_accessors %}
{% include "f16_scale.wgsl" %}
{{ vec4_accessors("matmul_inputs") }}
{{ reduction("reduce_max", "u32", threads, subgroups, maximum=true) }}
const GROUPS = {{ input.groups }}u;

fn load_input4(index: u32) -> vec4<f32> { return bitcast<vec4<f32>>(load_vec4_matmul_inputs(index)); }

fn run(group_id: vec3<u32>) {
    // In vec4s.
    let first = {{ x }} + (group_id.y * {{ inputs_per_row }} + group_id.x) * {{ input.words // 4 }}u;
    // Scales are not negative, so their bits order as they do.
    var max_scale = 0u;
    for (var index = thread; index < GROUPS; index += THREADS) {
        max_scale = max(max_scale, matmul_inputs[4u * first + {{ input.scales_at }}u + index]);
    }
    let exponent = clamp(reduce_max(max_scale) >> F32_MANTISSA_BITS, MIN_SCALE_EXPONENT, MAX_SCALE_EXPONENT);
    let scale = bitcast<f32>((F16_SCALE_BIAS - exponent) << F32_MANTISSA_BITS);
    if thread == 0u {
        matmul_inputs[4u * first + {{ input.inverse_scale_at }}u] = (exponent - F16_SCALE_SHIFT) << F32_MANTISSA_BITS;
    }
    for (var i = thread; i < {{ (input.inverse_scale_at - input.f16_at) // 4 }}u; i += THREADS) {
        var words = vec4(0u);
        if i < GROUP_SIZE / 8u * GROUPS {
            words = pack_f16x8(scale * load_input4(first + 2u * i), scale * load_input4(first + 2u * i + 1u));
        }
        store_vec4_matmul_inputs(first + {{ input.f16_at // 4 }}u + i, words);
    }
}
