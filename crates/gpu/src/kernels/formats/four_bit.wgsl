{# Types whose 4-bit values index a codebook of 16 levels. The table in `constants` has an entry for
   each byte, with both of its nibbles' levels 16 bits apart, so one lookup decodes two values.
   FP4's levels are doubled to make them integers, so its scales are halved.

       IQ4_NL   | d | qs 16 |                                   n = 32
       IQ4_XS   | d | scales_high 2 | scales_low 4 | qs 128 |   n = 256, a 6-bit scale per group
       MXFP4    | E8M0 scale | qs 16 |                          n = 32
       NVFP4    | 4 E4M3 scales | qs 32 |                       n = 64, a scale per 16 values
   #}
{% set f16_bytes = 2 %}
{% if helpers is defined %}
fn levels_of_word(table: u32, word: u32) -> vec2<u32> {
    let at = table + bytes_of(word);
    let first = constants[at.x] | (constants[at.y] << 8u);
    let second = constants[at.z] | (constants[at.w] << 8u);
    return vec2((first & 0xffffu) | (second << 16u), (first >> 16u) | (second & 0xffff0000u));
}

fn levels(table: u32, words: vec4<u32>, scale: vec2<f32>) -> QuantGroup {
    let a = levels_of_word(table, words.x);
    let b = levels_of_word(table, words.y);
    let c = levels_of_word(table, words.z);
    let d = levels_of_word(table, words.w);
    return QuantGroup(vec4(a.x, b.x, c.x, d.x), vec4(a.y, b.y, c.y, d.y), scale, vec2(0.0));
}

fn halved_e4m3(bits: u32) -> f32 {
    // The exponent's bias is 7, the significand has 3 fraction bits, and 1 more halves it.
    const REBIAS = F32_BIAS - 7u - 3u - 1u;
    const E4M3_NAN = 0x7fu;
    let exponent = (bits >> 3u) & 15u;
    let significand = select(8u + (bits & 7u), 2u * (bits & 7u), exponent == 0u);
    return select(f32(significand) * bitcast<f32>((exponent + REBIAS) << F32_MANTISSA_BITS), 0.0, bits == E4M3_NAN);
}
{% elif type == "IQ4_NL" %}
    return levels({{ shard.codebook }}, $u32x4(block + {{ f16_bytes }}u), vec2($f16(block)));
{% elif type == "IQ4_XS" %}
{% set scales_high = f16_bytes %}{% set scales_low = scales_high + 2 %}{% set qs = scales_low + 4 %}
    let scale = (($u32(block + {{ scales_low }}u) >> (4u * g)) & 15u) + 16u * (($u16(block + {{ scales_high }}u) >> (2u * g)) & 3u);
    return levels({{ shard.codebook }}, $u32x4(block + {{ qs }}u + 16u * g), vec2($f16(block) * (f32(scale) - 32.0)));
{% elif type == "MXFP4" %}
    let exponent = $u8(block);
    // Half of 2^(exponent - 127). The two smallest are subnormal, from 2^-128 on.
    let halved = select((exponent - 1u) << F32_MANTISSA_BITS, (1u << (F32_MANTISSA_BITS - 2u)) << (exponent & 1u), exponent < 2u);
    return levels({{ shard.codebook }}, $u32x4(block + 1u), vec2(bitcast<f32>(halved)));
{% elif type == "NVFP4" %}
{% set qs = n // 16 %}
    let pair = $u16(block + 2u * g);
    let scale = vec2(halved_e4m3(pair & 255u), halved_e4m3(pair >> 8u));
    let both = levels({{ shard.codebook }}, $u32x4(block + {{ qs }}u + 16u * g), scale);
    return QuantGroup(vec4(both.low.xy, both.high.xy), vec4(both.low.zw, both.high.zw), scale, vec2(0.0));
{% endif %}
