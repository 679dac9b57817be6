{# K-quants: blocks of n = 256 values with an f16 scale `d`, times a small integer scale for every 16
   or 32 values. Some also subtract `dmin` times an integer minimum. `qs` has the values' low bits,
   and `qh` their high bits. Each 32 bytes hold the same bits of several groups, a byte per value.

       Q2_K   | scales, mins 16 | qs 64 | d | dmin |          4-bit scales and mins per 16 values
       Q3_K   | qh 32 | qs 64 | scales 12 | d |               6-bit scales per 16
       Q4_K   | d | dmin | scales, mins 12 | qs 128 |         6-bit scales and mins per 32
       Q5_K   | d | dmin | scales, mins 12 | qh 32 | qs 128 |
       Q6_K   | qs 128 | qh 64 | scales 16 | d |              8-bit scales per 16

   The field `d` has `dmin` too, and `head` is all that comes before Q4_K's and Q5_K's values. The types
   with a scale per 16 values can also decode one half of a group, `h`, alone. #}
{% if helpers is defined %}
struct QuantHalf { values: vec4<u32>, scale: f32, offset: f32 }

fn join_halves(low: QuantHalf, high: QuantHalf) -> QuantGroup {
    return QuantGroup(low.values, high.values, vec2(low.scale, high.scale), vec2(low.offset, high.offset));
}
{% elif shard.has_half_scales %}
// `first` is the one that `fields` were fetched with.
fn $decode_half(block: Block, fields: $Fields, first: u32, h: u32) -> QuantHalf {
    // Four groups, a stripe, share the 32 bytes that have 2 bits of each value.
    let stripe = first / 4u;
    let k = fields.g % 4u;
    let at = 32u * stripe + 16u * h;
{% if type == "Q2_K" %}
    let factors = unpack2x16float(fields.d);
    let both = fields.scales >> (8u * h);
    return QuantHalf(bit_fields($qs(block, at), 2u * k, 3u), factors.x * f32(both & 15u), -factors.y * f32((both >> 4u) & 15u));
{% elif type == "Q3_K" %}
    // The 16 scales have their low 4 bits in 8 bytes, and their high 2 bits in 4 more.
    let low_bits = (select(fields.scales.x, fields.scales.y, k >= 2u) >> (4u * stripe + 8u * h)) & 0x000f000fu;
    let high_bits = (fields.scales.z >> (4u * stripe + 8u * h + k / 2u * 2u)) & 0x00030003u;
    let scale = low_f16(fields.d) * (f32(((low_bits + 16u * high_bits) >> (k % 2u * 16u)) & 0xffffu) - 32.0);
    let third_bits = bit_fields($qh(block, 16u * h), 4u * stripe, 15u);
    return QuantHalf(bit_fields($qs(block, at), 2u * k, 3u) | (bit_fields(third_bits, k, 1u) << vec4(2u)), scale, -4.0 * scale);
{% else %}
    let scale = low_f16(fields.d) * f32(unpack4xI8(fields.scales >> (8u * h)).x);
    let low_bits = bit_fields($qs(block, 64u * stripe + 16u * h + k % 2u * 32u), k / 2u * 4u, 15u);
    return QuantHalf(low_bits | (bit_fields($qh(block, at), 2u * k, 3u) << vec4(4u)), scale, -32.0 * scale);
{% endif %}
}

fn $decode(block: Block, fields: $Fields) -> QuantGroup {
    return join_halves($decode_half(block, fields, fields.g, 0u), $decode_half(block, fields, fields.g, 1u));
}
{% else %}
fn $decode(block: Block, fields: $Fields) -> QuantGroup {
    // The low 6 bits of head.y's and head.z's bytes are the scales and mins of groups 0 to 3.
    // Groups 4 to 7 have their low 4 bits in head.w, and their high 2 at the top of those same
    // bytes.
    let g = fields.g;
    let head = $head(block, 0u);
    let later = ((head.yz >> vec2(2u)) & vec2(0x30303030u)) | ((head.ww >> vec2(0u, 4u)) & vec2(0x0f0f0f0fu));
    let bytes = select(later, head.yz, g / 4u == 0u) >> vec2(g % 4u * 8u);
    let factors = unpack2x16float(head.x) * vec2<f32>(bytes & vec2(63u));
    let at = g / 2u * 32u;
    let shift = g % 2u * 4u;
    let low = bit_fields($qs(block, at), shift, 15u);
    var group = QuantGroup(low, bit_fields($qs(block, at + 16u), shift, 15u), factors.xx, -factors.yy);
{% if type == "Q5_K" %}
    group.low += 16u * bit_fields($qh(block, 0u), g, 1u);
    group.high += 16u * bit_fields($qh(block, 16u), g, 1u);
{% endif %}
    return group;
}
{% endif %}
