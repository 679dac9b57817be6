{# K-quants: blocks of n = 256 values with an f16 scale `d`, times a small integer scale for every 16
   or 32 values. Some also subtract `dmin` times an integer minimum. `qs` has the values' low bits,
   and `qh` their high bits. Each 32 bytes hold the same bits of several groups, a byte per value.

       Q2_K   | scales, mins 16 | qs 64 | d | dmin |          4-bit scales and mins per 16 values
       Q3_K   | qh 32 | qs 64 | scales 12 | d |               6-bit scales per 16
       Q4_K   | d | dmin | scales, mins 12 | qs 128 |         6-bit scales and mins per 32
       Q5_K   | d | dmin | scales, mins 12 | qh 32 | qs 128 |
       Q6_K   | qs 128 | qh 64 | scales 16 | d |              8-bit scales per 16
   #}
{% if helpers is defined %}
// The same bits of two consecutive bytes.
fn byte_pair(pair: u32, shift: u32, mask: u32) -> vec2<u32> {
    return (vec2(pair) >> vec2(shift, shift + 8u)) & vec2(mask);
}
{% elif type == "Q2_K" %}
{% set qs = n // 16 %}{% set d = qs + n // 4 %}
    let at = block + {{ qs }}u + g / 4u * 32u;
    let shift = g % 4u * 2u;
    let factors = unpack2x16float($u32(block + {{ d }}u));
    let pair = $u16(block + 2u * g);
    return QuantGroup(
        bit_fields($u32x4(at), shift, 3u),
        bit_fields($u32x4(at + 16u), shift, 3u),
        factors.x * vec2<f32>(byte_pair(pair, 0u, 15u)),
        -factors.y * vec2<f32>(byte_pair(pair, 4u, 15u)),
    );
{% elif type == "Q3_K" %}
{# The 16 scales have their low 4 bits in 8 bytes, and their high 2 bits in 4 more. #}
{% set qs = n // 8 %}{% set scales = qs + n // 4 %}{% set scales_high = scales + 8 %}{% set d = scales_high + 4 %}
    let at = block + {{ qs }}u + g / 4u * 32u;
    let shift = g % 4u * 2u;
    let low_bits = byte_pair($u16(block + {{ scales }}u + g % 4u * 2u), g / 4u * 4u, 15u);
    let high_bits = byte_pair($u16(block + {{ scales_high }}u + g % 2u * 2u), g / 2u * 2u, 3u);
    return with_zero_point(
        bit_fields($u32x4(at), shift, 3u) | (bit_fields($u32x4(block), g, 1u) << vec4(2u)),
        bit_fields($u32x4(at + 16u), shift, 3u) | (bit_fields($u32x4(block + 16u), g, 1u) << vec4(2u)),
        $f16(block + {{ d }}u) * (vec2<f32>(low_bits + 16u * high_bits) - 32.0),
        4.0,
    );
{% elif type == "Q6_K" %}
{% set qh = n // 2 %}{% set scales = qh + n // 4 %}{% set d = scales + n // 16 %}
    let low_bits = block + g / 4u * 64u + g % 2u * 32u;
    let high_bits = block + {{ qh }}u + g / 4u * 32u;
    let low_shift = g / 2u % 2u * 4u;
    let high_shift = g % 4u * 2u;
    return with_zero_point(
        bit_fields($u32x4(low_bits), low_shift, 15u) | (bit_fields($u32x4(high_bits), high_shift, 3u) << vec4(4u)),
        bit_fields($u32x4(low_bits + 16u), low_shift, 15u) | (bit_fields($u32x4(high_bits + 16u), high_shift, 3u) << vec4(4u)),
        $f16(block + {{ d }}u) * vec2<f32>(unpack4xI8($u16(block + {{ scales }}u + 2u * g)).xy),
        32.0,
    );
{% elif type in ["Q4_K", "Q5_K"] %}
{% set qh = 2 + 2 + 12 %}{% set qs = shard.block_bytes - n // 2 %}
    // The low 6 bits of head.y's and head.z's bytes are the scales and mins of groups 0 to 3.
    // Groups 4 to 7 have their low 4 bits in head.w, and their high 2 at the top of those same
    // bytes.
    let head = $u32x4(block);
    let bytes = head.yzw >> vec3(g % 4u * 8u);
    let later = ((bytes.xy >> vec2(2u)) & vec2(0x30u)) | ((vec2(bytes.z) >> vec2(0u, 4u)) & vec2(15u));
    let factors = unpack2x16float(head.x) * vec2<f32>(select(later, bytes.xy & vec2(63u), g < 4u));
    let at = block + {{ qs }}u + g / 2u * 32u;
    let shift = g % 2u * 4u;
    var group = QuantGroup(bit_fields($u32x4(at), shift, 15u), bit_fields($u32x4(at + 16u), shift, 15u), factors.xx, -factors.yy);
{% if type == "Q5_K" %}
    group.low |= bit_fields($u32x4(block + {{ qh }}u), g, 1u) << vec4(4u);
    group.high |= bit_fields($u32x4(block + {{ qh + 16 }}u), g, 1u) << vec4(4u);
{% endif %}
    return group;
{% endif %}
