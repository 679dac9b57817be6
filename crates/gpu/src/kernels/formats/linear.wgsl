{# Types with evenly spaced levels and one f16 scale `d` for a block of `n` values. `qs` are the
   packed values, `qh` their fifth bits or last digits, and `m` an f16 offset, in the field of `d`.

       Q1_0, Q2_0, Q8_0   | d | qs |             values in order
       Q4_0, Q4_1         | d | (m) | qs |       byte i has value i, and above it value i + 16
       Q5_0, Q5_1         | d | (m) | qh | qs |
       TQ2_0              | qs | d |             a byte has 2 bits of each of 4 groups
       TQ1_0              | qs | qh | d |        a byte has 5 base-3 digits, or in qh 4
   #}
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
{% else %}
fn $decode(block: Block, fields: $Fields) -> QuantGroup {
    let g = fields.g;
    let d = vec2(low_f16(fields.d));
{% if type == "Q1_0" %}
    return with_zero_point(bits_to_bytes(fields.qs), bits_to_bytes(fields.qs >> 16u), 2.0 * d, 0.5);
{% elif type == "Q2_0" %}
    return with_zero_point(bit_pairs_to_bytes(fields.qs.x), bit_pairs_to_bytes(fields.qs.y), d, 1.0);
{% elif type == "Q8_0" %}
    return QuantGroup($qs(block, 0u), $qs(block, 16u), d, vec2(0.0));
{% elif type == "TQ2_0" %}
    let at = g / 4u * 32u;
    let shift = g % 4u * 2u;
    return with_zero_point(bit_fields($qs(block, at), shift, 3u), bit_fields($qs(block, at + 16u), shift, 3u), d, 1.0);
{% elif type == "TQ1_0" %}
    // 32 bytes hold groups 0 to 4. 16 more hold the next five half groups, and qh the last half.
    let is_early = g < 5u;
    let power = power_of_three(select(2u * (g - 5u), g, is_early));
    let low = ternary($qs(block, select(32u, 0u, is_early)), power);
    let words = select($qs(block, select(32u, 16u, is_early)), vec4(fields.qh), g == 7u);
    let powers = select(select(3u * power, power, is_early), vec4(1u, 3u, 9u, 27u), g == 7u);
    return with_zero_point(low, ternary(words, powers), d, 1.0);
{% else %}
    let words = $qs(block, 0u);
    var group = with_zero_point(bit_fields(words, 0u, 15u), bit_fields(words, 4u, 15u), d, {{ 8.0 if type == "Q4_0" else 16.0 }});
{% if type in ["Q5_0", "Q5_1"] %}
    group.low |= bits_to_bytes(fields.qh) << vec4(4u);
    group.high |= bits_to_bytes(fields.qh >> 16u) << vec4(4u);
{% endif %}
{% if type in ["Q4_1", "Q5_1"] %}
    group.offset = unpack2x16float(fields.d).yy;
{% endif %}
    return group;
{% endif %}
}
{% endif %}
