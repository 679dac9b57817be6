{# I-quants: blocks of n = 256 values, in which an index picks 4 or 8 values at once from a codebook
   (the grid), which is the type's lookup table. `qs` has the indices' low 8 bits, and `qh` any more.
   A group's scale is an odd multiple of a fraction of the f16 `d`.

       IQ2_XXS   | d | qs 64: per group 4 indices, then 4 x 7 signs and a scale in a word |
       IQ2_XS    | d | qs 64: a 9-bit index and 7 signs per 8 values | scales 8 |
       IQ2_S     | d | qs 32 | signs 32 | qh 8 | scales 8 |
       IQ3_XXS   | d | qs 64 | signs 32: per group 4 x 7 signs and a scale in a word |
       IQ3_S     | d | qs 64 | qh 8 | signs 32 | scales 4 |
       IQ1_S     | d | qs 32 | qh 16: per group 4 x 3 bits, a scale and the delta's sign |
       IQ1_M     | qs 32 | qh 16 | scales 8, whose top nibbles make up d |
   #}
{% if helpers is defined %}
// A group before its signs are applied. The signs of values 8i on are in `signs[i]`, from bit
// `first_signs[i]` up. Some types have only 7: the eighth then makes the count of negative values even.
struct GridGroup { low: vec4<u32>, high: vec4<u32>, signs: vec4<u32>, first_signs: vec4<u32>, scale: vec2<f32> }

// Each byte of `signs` is 0 or 1. No magnitude is 0, so negating one never carries into the next.
fn with_signs(magnitudes: vec4<u32>, signs: vec4<u32>) -> vec4<u32> { return (magnitudes ^ (signs * 255u)) + signs; }

// These two give 16 signs, each as a byte.
fn eights_to_bytes(signs: vec2<u32>) -> vec4<u32> { return (((signs.xxyy >> vec4(0u, 4u, 0u, 4u)) & vec4(15u)) * SPREAD) & ONES; }

fn sevens_to_bytes(signs: vec2<u32>) -> vec4<u32> {
    let sevens = signs & vec2(127u);
    let later = (sevens >> vec2(4u)) * SPREAD + (countOneBits(sevens) << vec2(24u));
    return vec4((signs & vec2(15u)) * SPREAD, later).xzyw & ONES;
}

fn odd_multiple(d: f32, s: vec2<u32>) -> vec2<f32> { return d * vec2<f32>(2u * s + 1u); }
fn nibbles_of(bits: u32) -> vec2<u32> { return vec2(bits, bits >> 4u) & vec2(15u); }
{% else %}
{% set entry = shard.table.name ~ "_entry" %}
// The 16 values that a half's indices pick.
{% if type in ["IQ3_XXS", "IQ3_S"] %}
fn $grid(index: vec4<u32>) -> vec4<u32> { return vec4({% for c in range(4) %}{{ entry }}(index[{{ c }}]), {% endfor %}); }
{% elif type in ["IQ1_S", "IQ1_M"] %}
fn $grid(index: vec2<u32>) -> vec4<u32> {
    return (vec2({{ entry }}(index.x), {{ entry }}(index.y)).xxyy >> vec4(0u, 4u, 0u, 4u)) & (ONES * 15u);
}
{% else %}
fn $grid(index: vec2<u32>) -> vec4<u32> { return vec4({{ entry }}(index.x), {{ entry }}(index.y)); }
{% endif %}

{% if type == "IQ1_S" %}
fn $decode(block: Block, fields: $Fields) -> QuantGroup {
    // The table holds each level plus 1, and the whole group is shifted by plus or minus DELTA.
    const DELTA = 1.0 / 8.0;
    let word = fields.qh & 0xffffu;
    let index = bytes_of(fields.qs) + 256u * ((vec4(word) >> vec4(0u, 3u, 6u, 9u)) & vec4(7u));
    let scale = odd_multiple(low_f16(fields.d), vec2((word >> 12u) & 7u));
    return with_zero_point($grid(index.xy), $grid(index.zw), scale, select(1.0 - DELTA, 1.0 + DELTA, word >= 0x8000u));
}
{% elif type == "IQ1_M" %}
fn $decode(block: Block, fields: $Fields) -> QuantGroup {
    // Every 8 values have their own delta of 1/8, so the int8s count eighths: 8 * (level + 1), plus
    // 2 if the delta is positive. Their zero point is therefore 8 + 1.
    let words = fields.scales;
    let g = fields.g;
    let d_bytes = ((words.x >> 12u) & 0x000f000fu) | ((words.y >> 4u) & 0x0f000f00u);
    let d = unpack2x16float(d_bytes | (d_bytes >> 12u)).x;
    let s = (vec2(select(words.x, words.y, g >= 4u) >> (g / 2u % 2u * 16u + g % 2u * 6u)) >> vec2(0u, 3u)) & vec2(7u);
    let nibbles = vec4(fields.qh) >> vec4(0u, 4u, 8u, 12u);
    let index = bytes_of(fields.qs) + 256u * (nibbles & vec4(7u));
    let deltas = select(ONES * 2u, vec4(0u), (nibbles & vec4(8u)) != vec4(0u));
    return with_zero_point(8u * $grid(index.xy) + deltas.xxyy, 8u * $grid(index.zw) + deltas.zzww, odd_multiple(d / 8.0, s), 8.0 + 1.0);
}
{% else %}
fn $decode_for_floats(block: Block, fields: $Fields) -> GridGroup {
    // The table's magnitudes are doubled; `floats4` says why.
    let d = low_f16(fields.d) / 2.0;
{% if type == "IQ2_XXS" %}
    let index = bytes_of(fields.qs.x);
    let scale = odd_multiple(d / 8.0, vec2(fields.qs.y >> 28u));
    return GridGroup($grid(index.xy), $grid(index.zw), fields.qs.yyyy, vec4(0u, 7u, 14u, 21u), scale);
{% elif type == "IQ2_XS" %}
    let index = (fields.qs.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(511u);
    let scale = odd_multiple(d / 8.0, nibbles_of(fields.scales));
    return GridGroup($grid(index.xy), $grid(index.zw), fields.qs.xxyy, vec4(9u, 25u, 9u, 25u), scale);
{% elif type == "IQ2_S" %}
    let index = bytes_of(fields.qs) + 256u * ((vec4(fields.qh) >> vec4(0u, 2u, 4u, 6u)) & vec4(3u));
    let scale = odd_multiple(d / 8.0, nibbles_of(fields.scales));
    return GridGroup($grid(index.xy), $grid(index.zw), vec4(fields.signs), vec4(0u, 8u, 16u, 24u), scale);
{% elif type == "IQ3_XXS" %}
    let scale = odd_multiple(d / 4.0, vec2(fields.signs >> 28u));
    return GridGroup($grid(bytes_of(fields.qs.x)), $grid(bytes_of(fields.qs.y)), vec4(fields.signs), vec4(0u, 7u, 14u, 21u), scale);
{% else %}
    // Two indices at a time get their ninth bits, which are 16 apart in these two copies of qh. The
    // pairs are kept as byte offsets, so that no index needs a shift to become an address.
    let high_bits = (fields.qh & 255u) * (1u + (1u << 14u));
    let low_bytes = vec4(fields.qs << vec2(2u), fields.qs >> vec2(6u)).xzyw & vec4(4u * EVEN_BYTES);
    let pairs = low_bytes | ((vec4(high_bits) << vec4(10u, 9u, 6u, 5u)) & vec4(4u * 0x01000100u));
    let firsts = (pairs & vec4(0xffffu)) / 4u;
    let seconds = (pairs >> vec4(16u)) / 4u;
    let scale = odd_multiple(d, vec2((fields.scales >> (4u * fields.g)) & 15u));
    return GridGroup($grid(vec4(firsts.xy, seconds.xy)), $grid(vec4(firsts.zw, seconds.zw)), vec4(fields.signs), vec4(0u, 8u, 16u, 24u), scale);
{% endif %}
}

{% set signs = "eights" if type in ["IQ2_S", "IQ3_S"] else "sevens" %}
fn $decode(block: Block, fields: $Fields) -> QuantGroup {
    let group = $decode_for_floats(block, fields);
    let signs = group.signs >> group.first_signs;
    let low = with_signs(group.low, {{ signs }}_to_bytes(signs.xy));
    return QuantGroup(low, with_signs(group.high, {{ signs }}_to_bytes(signs.zw)), group.scale, vec2(0.0));
}

const $FLOAT_UNIT = F16_SUBNORMAL_UNIT;

// The signs of values 0 to 3, abcd from the top bit down, are multiplied into the sign bits of two
// f16s. Of the bits that come along, one lands in a magnitude's byte, where doubling has made room.
//
//     bit               31 30     16 15 14 13 12
//     values 0 and 2     c  d  ..     a  b  c  d
//     values 1 and 3     d     ..  a  b  c  d
fn $floats4(group: GridGroup, q: u32) -> vec4<f32> {
    const SIGNS_AND_MAGNITUDES = 0x80fe80feu;
    let reversed = reverseBits(group.signs[q / 2u]);
    let first = group.first_signs[q / 2u];
{% if signs == "eights" %}
    let at = 12u - 4u * (q % 4u);
    let nibble = select(reversed, reversed >> 16u, first < 16u) & (15u << at);
{% else %}
    let at = 4u - 4u * (q % 2u);
    let seven = select(reversed << (first - 24u), reversed >> (24u - first), first < 24u) & 0xfeu;
    let nibble = (seven | (countOneBits(seven) & 1u)) & (15u << at);
{% endif %}
    let signs = nibble * (((1u << 12u) + (1u << 30u)) >> at);
    let word = word_of(group.low, group.high, q);
    return from_f16_pairs((word | signs) & SIGNS_AND_MAGNITUDES, ((word >> 8u) | (signs << 1u)) & SIGNS_AND_MAGNITUDES);
}
{% endif %}
{% endif %}
