{# I-quants: blocks of n = 256 values, in which an index picks 4 or 8 values at once from a codebook
   (the grid) in `constants`. `qs` has the indices' low 8 bits, and `qh` any more. A group's scale is
   an odd multiple of a fraction of the f16 `d`.

       IQ2_XXS   | d | per group: 4 indices, then 4 x 7 signs and a scale in a word |
       IQ2_XS    | d | qs 64: a 9-bit index and 7 signs per 8 values | scales 8 |
       IQ2_S     | d | qs 32 | signs 32 | qh 8 | scales 8 |
       IQ3_XXS   | d | qs 64 | per group: 4 x 7 signs and a scale in a word |
       IQ3_S     | d | qs 64 | qh 8 | signs 32 | scales 4 |
       IQ1_S     | d | qs 32 | qh 16: per group 4 x 3 bits, a scale and the delta's sign |
       IQ1_M     | qs 32 | qh 16 | scales 8, whose top nibbles make up d |
   #}
{% set qs = 2 %}
{% if helpers is defined %}
fn four_entries4(table: u32, index: vec4<u32>) -> vec4<u32> {
    let at = table + index;
    return vec4(constants[at.x], constants[at.y], constants[at.z], constants[at.w]);
}

fn two_entries8(table: u32, index: vec2<u32>) -> vec4<u32> {
    return four_entries4(table, 2u * index.xxyy + vec4(0u, 1u, 0u, 1u));
}

// No magnitude is 0, so negating one byte never carries into the next.
fn with_signs(low: vec4<u32>, high: vec4<u32>, signs: u32, scale: vec2<f32>) -> QuantGroup {
    let first = bits_to_bytes(signs);
    let second = bits_to_bytes(signs >> 16u);
    return QuantGroup((low ^ (first * 255u)) + first, (high ^ (second * 255u)) + second, scale, vec2(0.0));
}

// 32 signs from 4 x 7. Each eighth sign makes the count of negative values even.
fn with_parity(sevens: vec4<u32>) -> u32 {
    let eights = (sevens | ((countOneBits(sevens) & vec4(1u)) << vec4(7u))) << vec4(0u, 8u, 16u, 24u);
    return eights.x | eights.y | eights.z | eights.w;
}

fn signs_of_word(word: u32) -> u32 { return with_parity((vec4(word) >> vec4(0u, 7u, 14u, 21u)) & vec4(127u)); }
fn odd_multiple(d: f32, s: vec2<u32>) -> vec2<f32> { return d * vec2<f32>(2u * s + 1u); }
fn nibbles_of(bits: u32) -> vec2<u32> { return vec2(bits & 15u, bits >> 4u); }
{% elif type in ["IQ2_XXS", "IQ2_XS", "IQ2_S"] %}
{% if type == "IQ2_XXS" %}
    let entry = bytes_of($u32(block + {{ qs }}u + 8u * g));
    let word = $u32(block + {{ qs + 4 }}u + 8u * g);
    let signs = signs_of_word(word);
    let s = vec2(word >> 28u);
{% elif type == "IQ2_XS" %}
{% set scales = qs + n // 4 %}
    let words = vec2($u32(block + {{ qs }}u + 8u * g), $u32(block + {{ qs + 4 }}u + 8u * g)).xxyy >> vec4(0u, 16u, 0u, 16u);
    let entry = words & vec4(511u);
    let signs = with_parity((words >> vec4(9u)) & vec4(127u));
    let s = nibbles_of($u8(block + {{ scales }}u + g));
{% else %}
{% set signs = qs + n // 8 %}{% set qh = signs + n // 8 %}{% set scales = qh + n // 32 %}
    let high_bits = (vec4($u8(block + {{ qh }}u + g)) >> vec4(0u, 2u, 4u, 6u)) & vec4(3u);
    let entry = bytes_of($u32(block + {{ qs }}u + 4u * g)) + 256u * high_bits;
    let signs = $u32(block + {{ signs }}u + 4u * g);
    let s = nibbles_of($u8(block + {{ scales }}u + g));
{% endif %}
    let table = {{ shard.codebook }};
    return with_signs(two_entries8(table, entry.xy), two_entries8(table, entry.zw), signs, odd_multiple($f16(block) / 8.0, s));
{% elif type in ["IQ3_XXS", "IQ3_S"] %}
    var low = bytes_of($u32(block + {{ qs }}u + 8u * g));
    var high = bytes_of($u32(block + {{ qs + 4 }}u + 8u * g));
{% if type == "IQ3_XXS" %}
{% set signs = qs + n // 4 %}
    let word = $u32(block + {{ signs }}u + 4u * g);
    let signs = signs_of_word(word);
    let scale = odd_multiple($f16(block) / 4.0, vec2(word >> 28u));
{% else %}
{% set qh = qs + n // 4 %}{% set signs = qh + n // 32 %}{% set scales = signs + n // 8 %}
    let high_bits = vec4($u8(block + {{ qh }}u + g));
    low |= (high_bits << vec4(8u, 7u, 6u, 5u)) & vec4(256u);
    high |= (high_bits << vec4(4u, 3u, 2u, 1u)) & vec4(256u);
    let signs = $u32(block + {{ signs }}u + 4u * g);
    let scale = odd_multiple($f16(block), vec2(($u32(block + {{ scales }}u) >> (4u * g)) & 15u));
{% endif %}
    return with_signs(four_entries4({{ shard.codebook }}, low), four_entries4({{ shard.codebook }}, high), signs, scale);
{% elif type == "IQ1_S" %}
{% set qh = qs + n // 8 %}
    // The table holds each level plus 1, and the whole group is shifted by plus or minus DELTA.
    const DELTA = 1.0 / 8.0;
    let word = $u16(block + {{ qh }}u + 2u * g);
    let entry = bytes_of($u32(block + {{ qs }}u + 4u * g)) + 256u * ((vec4(word) >> vec4(0u, 3u, 6u, 9u)) & vec4(7u));
    let scale = odd_multiple($f16(block), vec2((word >> 12u) & 7u));
    let table = {{ shard.codebook }};
    return with_zero_point(two_entries8(table, entry.xy), two_entries8(table, entry.zw), scale, select(1.0 - DELTA, 1.0 + DELTA, word >= 0x8000u));
{% elif type == "IQ1_M" %}
{% set qh = n // 8 %}{% set scales = qh + n // 16 %}
    // Every 8 values have their own delta of 1/8, so the int8s count eighths: 8 * (level + 1), plus
    // 2 if the delta is positive. Their zero point is therefore 8 + 1.
    let words = vec2($u32(block + {{ scales }}u), $u32(block + {{ scales + 4 }}u));
    let d_nibbles = ((words.xxyy >> vec4(12u, 28u, 12u, 28u)) & vec4(15u)) << vec4(0u, 4u, 8u, 12u);
    let d = unpack2x16float(d_nibbles.x | d_nibbles.y | d_nibbles.z | d_nibbles.w).x;
    let s = (vec2($u16(block + {{ scales }}u + g / 2u * 2u) >> (g % 2u * 6u)) >> vec2(0u, 3u)) & vec2(7u);
    let nibbles = vec4($u16(block + {{ qh }}u + 2u * g)) >> vec4(0u, 4u, 8u, 12u);
    let entry = bytes_of($u32(block + 4u * g)) + 256u * (nibbles & vec4(7u));
    let deltas = select(ONES * 2u, vec4(0u), (nibbles & vec4(8u)) != vec4(0u));
    let table = {{ shard.codebook }};
    let low = 8u * two_entries8(table, entry.xy) + deltas.xxyy;
    return with_zero_point(low, 8u * two_entries8(table, entry.zw) + deltas.zzww, odd_multiple(d / 8.0, s), 8.0 + 1.0);
{% endif %}
