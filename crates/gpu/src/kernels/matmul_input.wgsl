{# Reads a matmul's input from memory. `matmul_input.rs` draws the layout of a row. #}
// Where a pair's input row starts in `matmul_inputs`, in vec4s.
fn input_of(pair: u32) -> u32 {
    return {{ x }} + pair{% if has_experts %} / {{ pairs_per_input }}{% endif %} * {{ input.words // 4 }}u;
}

fn load_input4(at: u32) -> vec4<f32> { return bitcast<vec4<f32>>(matmul_inputs[at]); }

// These take a row from `input_of`, and the index of a group.

fn input_f32(x: u32, index: u32, q: u32) -> vec4<f32> {
    // The mask changes nothing. It shows a compiler that the sum cannot wrap, so that a half group's
    // loads share one address.
    const MAX_VEC4 = 0xffffffffu / 16u;
    return load_input4(((x + GROUP_VEC4S * index + q / 4u * 4u) & MAX_VEC4) + q % 4u);
}

{% if int8 %}
fn input_int8(x: u32, index: u32, half: u32) -> vec4<u32> {
    return matmul_inputs[x + {{ input.int8_at // 4 }}u + 2u * index + half];
}

fn input_scale(x: u32, index: u32) -> f32 {
    return bitcast<f32>(matmul_inputs[x + {{ input.scales_at // 4 }}u + index / 4u][index % 4u]);
}
{% endif %}
