{# Floats need no decoding, so a group is only where it starts. Values past the row's end are 0. #}
{% if helpers is not defined %}
fn $row(row: u32) -> u32 { return {{ shard.offset }} + row * {{ shard.bundle_bytes }}u; }
fn $load_group(row: u32, index: u32) -> vec2<u32> { return vec2($row(row), GROUP_SIZE * index); }

{% if shard.alignment < 16 %}
fn $element(row: u32, column: u32) -> f32 {
    if column >= {{ inputs }}u { return 0.0; }
    let at = row + {{ shard.block_bytes }}u * column;
{% if type == "F32" %}
    return bitcast<f32>($bytes[at / 4u]);
{% elif type == "F16" %}
    return unpack2x16float($bytes[at / 4u] >> (at % 4u * 8u)).x;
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
