{# The epilogue of a library's matrix product, in place. It undoes the scale that `convert_f16.wgsl`
   gave the token, and applies the matrix's scale and bias. y is the token, and a thread takes one
   output. #}
fn run(group_id: vec3<u32>) {
    let output = group_id.x * THREADS + thread;
    if output >= {{ outputs }} { return; }
    let at = {{ out }} + group_id.y * {{ stride }} + output;
    let inverse_scale = bitcast<f32>(matmul_inputs[{{ inverse_scale_at }} + group_id.y * {{ input_words }}]);
    var result = load_constant({{ scale }}) * (load_f32(at) * inverse_scale);
    if {{ bias }} != 0u { result += load_constant({{ bias }} + output); }
    store_f32(at, result);
}
