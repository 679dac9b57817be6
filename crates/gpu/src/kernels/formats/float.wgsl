{# Floats need no decoding, so a group is only where it starts. Values past the row's end are 0. #}
{% if helpers is not defined %}
fn $load_group(row: u32, index: u32) -> vec2<u32> { return vec2($row_start(row), GROUP_SIZE * index); }

fn $element(row: u32, column: u32) -> f32 {
    if column >= {{ inputs }}u { return 0.0; }
{% if shard.type == "F32" %}
    return bitcast<f32>($u32(row + 4u * column));
{% elif shard.type == "F16" %}
    return $f16(row + 2u * column);
{% else %}
    return bitcast<f32>($u16(row + 2u * column) << 16u);
{% endif %}
}

fn $dequantise4(start: vec2<u32>, q: u32) -> vec4<f32> {
    let row = start.x;
    let column = start.y + 4u * q;
{% if shard.alignment < 16 %}
    return vec4($element(row, column), $element(row, column + 1u), $element(row, column + 2u), $element(row, column + 3u));
{% else %}
{% if inputs % group_size != 0 %}
    if column >= {{ inputs }}u { return vec4(0.0); }
{% endif %}
{% if shard.type == "F32" %}
    return bitcast<vec4<f32>>($u32x4(row + 4u * column));
{% else %}
    let words = $u32x4(row + 2u * start.y + q / 2u * 16u);
    let pairs = select(words.xy, words.zw, q % 2u == 1u);
{% if shard.type == "F16" %}
    return vec4(unpack2x16float(pairs.x), unpack2x16float(pairs.y));
{% else %}
    return bitcast<vec4<f32>>((pairs.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
{% endif %}
{% endif %}
{% endif %}
}
{% endif %}
