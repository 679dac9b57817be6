{# Reads and writes one head of one position in the KV cache, a vec8 (eight values) at a time. `index`
   counts heads from the buffer's start. `kv_layout.rs` draws the layout. #}

{# Defines `name_fetch` and `name_decode`. They are apart so that a kernel can start several loads
   before it needs the first. #}
{% macro kv_reader(name, buffer, kv) %}
{% set block_vec8s = kv.block // 8 %}
struct {{ name }}_words { low: vec4<u32>, high: vec4<u32> }

fn {{ name }}_fetch(index: u32, vec8: u32) -> {{ name }}_words {
    let at = index * {{ kv.words // 4 }}u;
{% if kv.type == "F32" %}
    return {{ name }}_words({{ buffer }}[at + 2u * vec8], {{ buffer }}[at + 2u * vec8 + 1u]);
{% elif kv.type == "F16" %}
    return {{ name }}_words({{ buffer }}[at + vec8], vec4(0u));
{% else %}
    let scale = {{ buffer }}[at + {{ kv.scales_at // 4 }}u + vec8 / {{ 4 * block_vec8s }}u][vec8 / {{ block_vec8s }}u % 4u];
{% if kv.type == "Q8_0" %}
    let word = vec8 % 2u * 2u;
    return {{ name }}_words(vec4({{ buffer }}[at + vec8 / 2u][word], {{ buffer }}[at + vec8 / 2u][word + 1u], 0u, scale), vec4(0u));
{% elif kv.type == "Q4_0" %}
    return {{ name }}_words(vec4({{ buffer }}[at + vec8 / 4u][vec8 % 4u], 0u, 0u, scale), vec4(0u));
{% endif %}
{% endif %}
}

fn {{ name }}_decode(words: {{ name }}_words) -> mat2x4<f32> {
    let w = words.low;
{% if kv.type == "F32" %}
    return mat2x4(bitcast<vec4<f32>>(w), bitcast<vec4<f32>>(words.high));
{% elif kv.type == "F16" %}
    return mat2x4(vec4(unpack2x16float(w.x), unpack2x16float(w.y)), vec4(unpack2x16float(w.z), unpack2x16float(w.w)));
{% elif kv.type == "Q8_0" %}
    let scale = bitcast<f32>(w.w);
    return mat2x4(scale * vec4<f32>(unpack4xI8(w.x)), scale * vec4<f32>(unpack4xI8(w.y)));
{% elif kv.type == "Q4_0" %}
    const ZERO_POINT = 8.0;
    let scale = bitcast<f32>(w.w);
    let bytes = (w.xx >> vec2(0u, 4u)) & vec2(0x0f0f0f0fu);
    return mat2x4(scale * (vec4<f32>(unpack4xI8(bytes.x)) - ZERO_POINT), scale * (vec4<f32>(unpack4xI8(bytes.y)) - ZERO_POINT));
{% endif %}
}
{% endmacro %}

{# Calls `function(at, index)` for each vec4 of the head at `at` that a reader fetches for `vec8`. #}
{% macro kv_vec4s(function, kv) %}
{% if kv.type == "F32" %}
{{ function }}(at, 2u * vec8);
{{ function }}(at, 2u * vec8 + 1u);
{% elif kv.type == "F16" %}
{{ function }}(at, vec8);
{% else %}
{{ function }}(at, vec8 / {{ 2 if kv.type == "Q8_0" else 4 }}u);
{{ function }}(at, {{ kv.scales_at // 4 }}u + vec8 / {{ 4 * kv.block // 8 }}u);
{% endif %}
{% endmacro %}

{# For fused kernels. The head is in each team's `shared_segment`, padded with zeros, and a thread writes a vec8. #}
{% macro kv_writer(name, buffer, kv) %}
{% set block_vec8s = kv.block // 8 %}
fn {{ name }}(index: u32) {
    let at = index * {{ kv.words }}u;
    for (var vec8 = thread; vec8 < {{ kv.vec8s }}u; vec8 += THREADS) {
        let low = gather_shared(8u * vec8 + vec4(0u, 1u, 2u, 3u));
        let high = gather_shared(8u * vec8 + vec4(4u, 5u, 6u, 7u));
{% if kv.type == "F32" %}
{% for c in range(8) %}
        {{ buffer }}[at + 8u * vec8 + {{ c }}u] = bitcast<u32>({{ "low" if c < 4 else "high" }}[{{ c % 4 }}]);
{% endfor %}
{% elif kv.type == "F16" %}
{% for half in ["low", "high"] %}
        let {{ half }}_rounded = round_to_f16(clamp_keep_nan({{ half }}, -F16_MAX, F16_MAX));
        {{ buffer }}[at + 4u * vec8 + {{ 2 * loop.index0 }}u] = pack2x16float({{ half }}_rounded.xy);
        {{ buffer }}[at + 4u * vec8 + {{ 2 * loop.index0 + 1 }}u] = pack2x16float({{ half }}_rounded.zw);
{% endfor %}
{% else %}
        const Q4_ZERO_POINT = 8.0;
        const Q4_MAX = 15;
        // The block's first value of the largest magnitude, with its sign.
        var extreme = 0.0;
        for (var i = 0u; i < {{ kv.block }}u; i++) {
            let x = shared_segment[vec8 / {{ block_vec8s }}u * {{ kv.block }}u + i];
            if abs_bits(vec4(x)).x > abs_bits(vec4(extreme)).x { extreme = x; }
        }
{% if kv.type == "Q8_0" %}
        let scale = abs(extreme) / INT8_MAX;
{% elif kv.type == "Q4_0" %}
        let scale = extreme / -Q4_ZERO_POINT;
{% endif %}
        let inverse_scale = select(1.0 / scale, 0.0, scale == 0.0);
        if vec8 % {{ block_vec8s }}u == 0u {
            // Stored as f32, but with f16's precision, as in the CPU's blocks.
            let rounded = unpack2x16float(pack2x16float(round_to_f16(vec4(scale)).xy)).x;
            {{ buffer }}[at + {{ kv.scales_at }}u + vec8 / {{ block_vec8s }}u] = bitcast<u32>(rounded);
        }
{% if kv.type == "Q8_0" %}
        {{ buffer }}[at + 2u * vec8] = round_to_int8x4(low * inverse_scale);
        {{ buffer }}[at + 2u * vec8 + 1u] = round_to_int8x4(high * inverse_scale);
{% else %}
        let nibbles = min(vec4<i32>(low * inverse_scale + (Q4_ZERO_POINT + 0.5)), vec4(Q4_MAX))
            + (Q4_MAX + 1) * min(vec4<i32>(high * inverse_scale + (Q4_ZERO_POINT + 0.5)), vec4(Q4_MAX));
        {{ buffer }}[at + vec8] = pack4xI8(nibbles);
{% endif %}
{% endif %}
    }
}
{% endmacro %}
