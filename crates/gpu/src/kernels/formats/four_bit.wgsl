{# Types whose 4-bit codes choose one of 16 levels. FP4's levels are doubled to make them integers, so
   its scales are halved.

       IQ4_NL   | d | qs 16 |                                   n = 32
       IQ4_XS   | d | scales_high 2 | scales 4 | qs 128 |       n = 256, a 6-bit scale per group
       MXFP4    | E8M0 scale | qs 16 |                          n = 32
       NVFP4    | 4 E4M3 scales | qs 32 |                       n = 64, a scale per 16 values

   A word of `qs` becomes two words of levels: those of its low nibbles, and of its high ones. Byte
   permutes look them up in registers. A device that has none computes FP4's, and finds IQ4's in a
   table, two at a time. #}
{% if helpers is defined %}
const LOW_NIBBLES = 0x0f0f0f0fu;

{% if has_byte_permute %}
// A permute chooses among 8 bytes, so each code is looked up in both halves of `levels`, and its top
// bit then chooses between the results.
fn permuted_levels(levels: vec4<u32>, word: u32) -> vec2<u32> {
    let codes = vec2(word & 0x77777777u) >> vec2(0u, 16u);
    let is_high = vec2(byte_permute(word << 4u, word, 0xd9c8u), byte_permute(word << 4u, word, 0xfbeau));
{% for c in ["x", "y"] %}
    let {{ c }} = (byte_permute(levels.x, levels.y, codes.{{ c }}) & ~is_high.{{ c }}) | (byte_permute(levels.z, levels.w, codes.{{ c }}) & is_high.{{ c }});
{% endfor %}
    return vec2(byte_permute(x, y, 0x6420u), byte_permute(x, y, 0x7531u));
}
{% else %}
// Codes 0 to 7 are 0, 1, 2, 3, 4, 6, 8 and 12: the code, plus what it has above 4, plus 2 for the last.
fn fp4_levels(word: u32) -> vec2<u32> {
    const NIBBLE_ONES = 0x11111111u;
    let excess = word & (((word >> 2u) & NIBBLE_ONES) * 3u);
    let magnitudes = (word & (7u * NIBBLE_ONES)) + excess + (excess & (excess << 1u));
    let negative = magnitudes & (((word >> 3u) & NIBBLE_ONES) * 15u);
    let plus = (vec2(magnitudes ^ negative) >> vec2(0u, 4u)) & vec2(LOW_NIBBLES);
    let minus = (vec2(negative) >> vec2(0u, 4u)) & vec2(LOW_NIBBLES);
    // With its top bit set, no byte borrows from the next.
    return ((plus | vec2(BYTE_SIGNS)) - minus) ^ vec2(BYTE_SIGNS);
}
{% endif %}

// An FP4 code's bits, moved to their places in the top byte of an f16, are its value times 2^-14.
fn fp4_f16_bytes(word: u32) -> vec2<u32> {
    return (vec2(word << 1u, word >> 3u) & vec2(0x0e0e0e0eu)) | (vec2(word << 4u, word) & vec2(BYTE_SIGNS));
}

// Likewise an E4M3's bits in an f16 are its value times 2^-8. The one NaN counts as 0.
fn halved_e4m3_pair(pair: u32) -> vec2<f32> {
    const E4M3_NAN = 0x7fu;
    let values = unpack2x16float(((pair << 7u) & 0x3f80u) | ((pair << 15u) & 0x3f800000u));
    return select(0x1p7 * values, vec2(0.0), ((vec2(pair) >> vec2(0u, 8u)) & vec2(255u)) == vec2(E4M3_NAN));
}
{% else %}
{% set is_fp4 = type in ["MXFP4", "NVFP4"] %}
fn $levels(word: u32) -> vec2<u32> {
{% if has_byte_permute %}
    return permuted_levels({{ shard.table.name }}_table, word);
{% elif is_fp4 %}
    return fp4_levels(word);
{% else %}
    let at = bytes_of(word);
    let first = iq4_entry(at.x) | (iq4_entry(at.y) << 8u);
    let second = iq4_entry(at.z) | (iq4_entry(at.w) << 8u);
    return vec2((first & 0xffffu) | (second << 16u), (first >> 16u) | (second & 0xffff0000u));
{% endif %}
}

fn $scale(fields: $Fields) -> vec2<f32> {
{% if type == "IQ4_NL" %}
    return vec2(low_f16(fields.d));
{% elif type == "IQ4_XS" %}
    let scale = ((fields.scales >> (4u * fields.g)) & 15u) + 16u * ((fields.d >> (16u + 2u * fields.g)) & 3u);
    return vec2(low_f16(fields.d) * (f32(scale) - 32.0));
{% elif type == "MXFP4" %}
    let exponent = fields.scales & 255u;
    // Half of 2^(exponent - 127). The two smallest are subnormal, from 2^-128 on.
    let halved = select((exponent - 1u) << F32_MANTISSA_BITS, (1u << (F32_MANTISSA_BITS - 2u)) << (exponent & 1u), exponent < 2u);
    return vec2(bitcast<f32>(halved));
{% else %}
    return halved_e4m3_pair(fields.scales);
{% endif %}
}

{% for name, expand in [("decode", "$levels")] + ([("decode_for_floats", "fp4_f16_bytes")] if is_fp4 else []) %}
fn ${{ name }}(block: Block, fields: $Fields) -> QuantGroup {
    let words = $qs(block, 16u * fields.g);
{% for c in ["x", "y", "z", "w"] %}
    let {{ c }} = {{ expand }}(words.{{ c }});
{% endfor %}
{% if type == "NVFP4" %}
    return QuantGroup(vec4(x[0], y[0], x[1], y[1]), vec4(z[0], w[0], z[1], w[1]), $scale(fields), vec2(0.0));
{% else %}
    return QuantGroup(vec4(x[0], y[0], z[0], w[0]), vec4(x[1], y[1], z[1], w[1]), $scale(fields), vec2(0.0));
{% endif %}
}
{% endfor %}

{% if is_fp4 %}
const $FLOAT_UNIT = 0x1p15f;

fn $floats4(group: QuantGroup, q: u32) -> vec4<f32> {
    let word = word_of(group.low, group.high, q);
    return from_f16_pairs((word << 8u) & ~EVEN_BYTES, word & ~EVEN_BYTES);
}
{% elif not has_byte_permute %}
// The group keeps its codes. A table entry, made unsigned, is two subnormal f16s.
const $FLOAT_UNIT = F16_SUBNORMAL_UNIT;

fn $decode_for_floats(block: Block, fields: $Fields) -> QuantGroup {
    let codes = $qs(block, 16u * fields.g);
    return with_zero_point(codes, codes, $scale(fields), 128.0);
}

fn $floats4(group: QuantGroup, q: u32) -> vec4<f32> {
    let at = bytes_of(group.low[q % 4u]);
    return vec4({% for c in range(4) %}unpack2x16float(iq4_entry(at[{{ c }}]) ^ (BYTE_SIGNS & EVEN_BYTES))[q / 4u], {% endfor %});
}
{% endif %}
{% endif %}
