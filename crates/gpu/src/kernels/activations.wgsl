{# Activation functions, for `fused.wgsl`. Each passes NaN on. `sigmoid` and `safe_tanh` are in the
   header. #}
fn silu(x: vec4<f32>) -> vec4<f32> { return x * sigmoid(x); }
fn softcap(x: vec4<f32>, cap: f32) -> vec4<f32> { return cap * safe_tanh(x / cap); }
fn exp_keep_nan(x: vec4<f32>) -> vec4<f32> { return select(exp(x), x, is_nan(x)); }

fn signed_sqrt(x: vec4<f32>, least: f32) -> vec4<f32> {
    let root = bitcast<vec4<u32>>(sqrt(max(abs(x), vec4(least))));
    let with_sign = bitcast<vec4<f32>>(root | (bitcast<vec4<u32>>(x) & vec4(F32_SIGN)));
    return select(with_sign, x, is_nan(x) | (abs_bits(x) == vec4(0u)));
}

fn relu_squared(x: vec4<f32>) -> vec4<f32> {
    let positive = select(max(x, vec4(0.0)), x, is_nan(x));
    return positive * positive;
}

const PI = 3.141592653589793;

// The tanh approximation. (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
fn gelu(x: vec4<f32>) -> vec4<f32> {
    return x * sigmoid(2.0 * sqrt(2.0 / PI) * x * (1.0 + 0.044715 * x * x));
}

// erfc is Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
fn gelu_erf(x: vec4<f32>) -> vec4<f32> {
    let z = abs(x) * sqrt(0.5);
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-z * z);
    return x * select(1.0 - tail, tail, x < vec4(0.0));
}

// ln(1 + u) as the series of 2 atanh(u / (2 + u)), because `log` is coarse near 1.
fn softplus(x: vec4<f32>) -> vec4<f32> {
    let u = exp(-abs(x));
    let s = u / (2.0 + u);
    let t = s * s;
    let series = 1.0 + t * (1.0 / 3.0 + t * (1.0 / 5.0 + t * (1.0 / 7.0 + t * (1.0 / 9.0 + t * (1.0 / 11.0 + t / 13.0)))));
    return select(max(x, vec4(0.0)) + 2.0 * s * series, x, is_nan(x));
}

fn clamped_swiglu(gate: vec4<f32>, up: vec4<f32>, alpha: f32, limit: f32) -> vec4<f32> {
    let g = clamp_keep_nan(gate, LOWEST, limit);
    return g * sigmoid(alpha * g) * (clamp_keep_nan(up, -limit, limit) + 1.0);
}
