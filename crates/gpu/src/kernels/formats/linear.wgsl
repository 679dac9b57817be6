{# Types with evenly spaced levels and one f16 scale `d` for a block of `n` values. `qs` are the
   packed values, `qh` their fifth bits or last digits, and `m` an f16 offset.

       Q1_0, Q2_0, Q8_0   | d | qs |             values in order
       Q4_0, Q4_1         | d | (m) | qs |       byte i has value i, and above it value i + 16
       Q5_0, Q5_1         | d | (m) | qh | qs |
       TQ2_0              | qs | d |             a byte has 2 bits of each of 4 groups
       TQ1_0              | qs | qh | d |        a byte has 5 base-3 digits, or in qh 4
   #}
{% set f16_bytes = 2 %}
{% if helpers is defined %}
// Sixteen 2-bit codes, each as a byte.
fn bit_pairs_to_bytes(word: u32) -> vec4<u32> {
    let b = bytes_of(word);
    return (b | (b << vec4(6u)) | (b << vec4(12u)) | (b << vec4(18u))) & (ONES * 3u);
}

// A byte is a fraction of 256. Multiplying by a power of 3 brings a base-3 digit to its front.
fn ternary(words: vec4<u32>, powers: vec4<u32>) -> vec4<u32> {
    let alternate = vec4(0x00ff00ffu);
    let even = (((words & alternate) * powers) & alternate) * 3u;
    let odd = ((((words >> vec4(8u)) & alternate) * powers) & alternate) * 3u;
    return ((even >> vec4(8u)) & alternate) | (odd & ~alternate);
}

fn power_of_three(exponent: u32) -> vec4<u32> {
    const POWERS = 1u | (3u << 8u) | (9u << 16u) | (27u << 24u);
    return vec4(select((POWERS >> (8u * (exponent % 4u))) & 255u, 81u, exponent == 4u));
}
{% elif type == "Q1_0" %}
    let bits = $u32(block + {{ f16_bytes }}u + 4u * g);
    return with_zero_point(bits_to_bytes(bits), bits_to_bytes(bits >> 16u), vec2(2.0 * $f16(block)), 0.5);
{% elif type == "Q2_0" %}
    let at = block + {{ f16_bytes }}u + 8u * g;
    return with_zero_point(bit_pairs_to_bytes($u32(at)), bit_pairs_to_bytes($u32(at + 4u)), vec2($f16(block)), 1.0);
{% elif type == "Q8_0" %}
    return QuantGroup($u32x4(block + {{ f16_bytes }}u), $u32x4(block + {{ f16_bytes + 16 }}u), vec2($f16(block)), vec2(0.0));
{% elif type == "TQ2_0" %}
{% set d = n // 4 %}
    let at = block + g / 4u * 32u;
    let shift = g % 4u * 2u;
    return with_zero_point(bit_fields($u32x4(at), shift, 3u), bit_fields($u32x4(at + 16u), shift, 3u), vec2($f16(block + {{ d }}u)), 1.0);
{% elif type == "TQ1_0" %}
{# 32 bytes hold groups 0 to 4. 16 more hold the next five half groups, and qh the last half. #}
{% set qs_tail = 32 %}{% set qh = qs_tail + 16 %}{% set d = qh + 4 %}
    let d = vec2($f16(block + {{ d }}u));
    if g < 5u {
        let power = power_of_three(g);
        return with_zero_point(ternary($u32x4(block), power), ternary($u32x4(block + 16u), power), d, 1.0);
    }
    let words = $u32x4(block + {{ qs_tail }}u);
    let power = power_of_three(2u * (g - 5u));
    let last = ternary(vec4($u32(block + {{ qh }}u)), vec4(1u, 3u, 9u, 27u));
    return with_zero_point(ternary(words, power), select(ternary(words, 3u * power), last, g == 7u), d, 1.0);
{% elif type in ["Q4_0", "Q4_1", "Q5_0", "Q5_1"] %}
{% set qs = shard.block_bytes - n // 2 %}{% set qh = qs - n // 8 %}
    let words = $u32x4(block + {{ qs }}u);
    var group = with_zero_point(bit_fields(words, 0u, 15u), bit_fields(words, 4u, 15u), vec2($f16(block)), {{ 8.0 if type == "Q4_0" else 16.0 }});
{% if type in ["Q5_0", "Q5_1"] %}
    let high_bits = $u32(block + {{ qh }}u);
    group.low |= bits_to_bytes(high_bits) << vec4(4u);
    group.high |= bits_to_bytes(high_bits >> 16u) << vec4(4u);
{% endif %}
{% if type in ["Q4_1", "Q5_1"] %}
    group.offset = vec2($f16(block + {{ f16_bytes }}u));
{% endif %}
    return group;
{% endif %}
