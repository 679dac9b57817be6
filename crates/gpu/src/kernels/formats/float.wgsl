{# Floats are converted as they are used, so a group is only where it starts. Values past the row's
   end are 0.

   FP8 goes by way of f16: an E4M3 code with a 0 put after its sign is the top of an f16 that is 2^-8
   times its value. A block of F8_SCALED is an f32 scale and 64 codes; `packing.rs` moves the scales
   to the end of the row. #}
{% if helpers is defined %}
{% if shards | selectattr("type", "in", ["F8_E4M3", "F8_SCALED"]) | list %}
// The high byte of each half of a word, as two f16s.
fn e4m3_to_f16(codes: u32) -> u32 { return (codes & 0x80008000u) | ((codes >> 1u) & 0x3f803f80u); }
fn e4m3x4(codes: u32, scale: f32) -> vec4<f32> {
    return from_f16_pairs(e4m3_to_f16(codes << 8u), e4m3_to_f16(codes)) * (256.0 * scale);
}
{% endif %}
{% else %}
fn $row(row: u32) -> u32 { return {{ shard.offset }} + row * {{ shard.bundle_bytes }}u; }
fn $load_group(row: u32, index: u32) -> vec2<u32> { return vec2($row(row), GROUP_SIZE * index); }

{% if type == "F8_SCALED" %}
fn $dequantise4(start: vec2<u32>, q: u32) -> vec4<f32> {
    let block = start.y / 64u;
{% if shard.is_packed %}
    let scale = $bytes[start.x / 16u + {{ inputs // 16 }}u + block / 4u][block % 4u];
    let codes = $bytes[start.x / 16u + start.y / 16u + q / 4u][q % 4u];
{% else %}
    let at = start.x / 4u + {{ shard.block_bytes // 4 }}u * block;
    let scale = $bytes[at];
    let codes = $bytes[at + 1u + start.y % 64u / 4u + q];
{% endif %}
    return e4m3x4(codes, bitcast<f32>(scale));
}
{% else %}
{% if shard.alignment < 16 %}
fn $element(row: u32, column: u32) -> f32 {
    if column >= {{ inputs }}u { return 0.0; }
    let at = row + {{ shard.block_bytes }}u * column;
{% if type == "F32" %}
    return bitcast<f32>($bytes[at / 4u]);
{% elif type == "F16" %}
    return unpack2x16float($bytes[at / 4u] >> (at % 4u * 8u)).x;
{% elif type == "F8_E4M3" %}
    return e4m3x4($bytes[at / 4u] >> (at % 4u * 8u), 1.0).x;
{% else %}
    return bitcast<f32>(($bytes[at / 4u] >> (at % 4u * 8u)) << 16u);
{% endif %}
}
{% endif %}

fn $dequantise4(start: vec2<u32>, q: u32) -> vec4<f32> {
    let row = start.x;
    let column = start.y + 4u * q;
{% if shard.alignment < 16 %}
    return vec4($element(row, column), $element(row, column + 1u), $element(row, column + 2u), $element(row, column + 3u));
{% else %}
{% if inputs % group_size != 0 %}
    if column >= {{ inputs }}u { return vec4(0.0); }
{% endif %}
{% if type == "F32" %}
    return bitcast<vec4<f32>>($bytes[row / 16u + start.y / 4u + q]);
{% elif type == "F8_E4M3" %}
    return e4m3x4($bytes[row / 16u + start.y / 16u + q / 4u][q % 4u], 1.0);
{% else %}
    let words = $bytes[row / 16u + start.y / 8u + q / 2u];
    let pairs = select(words.xy, words.zw, q % 2u == 1u);
{% if type == "F16" %}
    return vec4(unpack2x16float(pairs.x), unpack2x16float(pairs.y));
{% else %}
    return bitcast<vec4<f32>>((pairs.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
{% endif %}
{% endif %}
{% endif %}
}
{% endif %}
{% endif %}
