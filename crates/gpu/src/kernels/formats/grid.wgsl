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
// A group before its signs are applied. Each of `signs` has those of 8 values in its low bits, or in
// some types only 7: the eighth then makes the count of negative values even.
struct GridGroup { low: vec4<u32>, high: vec4<u32>, signs: vec4<u32>, scale: vec2<f32> }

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
fn nibbles_of(bits: u32) -> vec2<u32> { return vec2(bits & 15u, bits >> 4u); }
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
    let d_bytes = ((words.x >> 12u) & 0x000f000fu) | ((words.y >> 4u) & 0x0f000f00u);
    let d = unpack2x16float(d_bytes | (d_bytes >> 12u)).x;
    let s = (vec2(select(words.x, words.y, fields.g >= 4u) >> (fields.g / 2u % 2u * 16u + fields.g % 2u * 6u)) >> vec2(0u, 3u)) & vec2(7u);
    let nibbles = vec4(fields.qh) >> vec4(0u, 4u, 8u, 12u);
    let index = bytes_of(fields.qs) + 256u * (nibbles & vec4(7u));
    let deltas = select(ONES * 2u, vec4(0u), (nibbles & vec4(8u)) != vec4(0u));
    return with_zero_point(8u * $grid(index.xy) + deltas.xxyy, 8u * $grid(index.zw) + deltas.zzww, odd_multiple(d / 8.0, s), 8.0 + 1.0);
}
{% else %}
fn $decode_for_floats(block: Block, fields: $Fields) -> GridGroup {
    let d = low_f16(fields.d);
{% if type == "IQ2_XXS" %}
    let words = fields.qs;
    let index = bytes_of(words.x);
    let signs = vec4(words.y) >> vec4(0u, 7u, 14u, 21u);
    let scale = odd_multiple(d / 8.0, vec2(words.y >> 28u));
{% elif type == "IQ2_XS" %}
    let entries = fields.qs.xxyy >> vec4(0u, 16u, 0u, 16u);
    let index = entries & vec4(511u);
    let signs = entries >> vec4(9u);
    let scale = odd_multiple(d / 8.0, nibbles_of(fields.scales & 255u));
{% elif type == "IQ2_S" %}
    let high_bits = (vec4(fields.qh) >> vec4(0u, 2u, 4u, 6u)) & vec4(3u);
    let index = bytes_of(fields.qs) + 256u * high_bits;
    let signs = vec4(fields.signs) >> vec4(0u, 8u, 16u, 24u);
    let scale = odd_multiple(d / 8.0, nibbles_of(fields.scales & 255u));
{% elif type == "IQ3_XXS" %}
    let words = fields.qs;
    let low = bytes_of(words.x);
    let high = bytes_of(words.y);
    let word = fields.signs;
    let signs = vec4(word) >> vec4(0u, 7u, 14u, 21u);
    let scale = odd_multiple(d / 4.0, vec2(word >> 28u));
{% else %}
    let words = fields.qs;
    let high_bits = vec4(fields.qh);
    let low = bytes_of(words.x) | ((high_bits << vec4(8u, 7u, 6u, 5u)) & vec4(256u));
    let high = bytes_of(words.y) | ((high_bits << vec4(4u, 3u, 2u, 1u)) & vec4(256u));
    let signs = vec4(fields.signs) >> vec4(0u, 8u, 16u, 24u);
    let scale = odd_multiple(d, vec2((fields.scales >> (4u * fields.g)) & 15u));
{% endif %}
    return GridGroup({{ "$grid(low), $grid(high)" if type in ["IQ3_XXS", "IQ3_S"] else "$grid(index.xy), $grid(index.zw)" }}, signs, scale);
}

{% set signs = "eights" if type in ["IQ2_S", "IQ3_S"] else "sevens" %}
fn $decode(block: Block, fields: $Fields) -> QuantGroup {
    let group = $decode_for_floats(block, fields);
    let low = with_signs(group.low, {{ signs }}_to_bytes(group.signs.xy));
    return QuantGroup(low, with_signs(group.high, {{ signs }}_to_bytes(group.signs.zw)), group.scale, vec2(0.0));
}

const $FLOAT_UNIT = F16_SUBNORMAL_UNIT;

fn $floats4(group: GridGroup, q: u32) -> vec4<f32> {
    const F16_SIGNS = 0x80008000u;
{% if signs == "eights" %}
    let eight = group.signs[q / 2u] & 255u;
{% else %}
    let seven = group.signs[q / 2u] & 127u;
    let eight = seven + (countOneBits(seven) << 7u);
{% endif %}
    // In the two copies, the signs of values that are 2 apart are 16 bits apart.
    let signs = (eight + (eight << 14u)) << (14u - 4u * (q % 2u));
    let word = word_of(group.low, group.high, q);
    return from_f16_pairs((word & EVEN_BYTES) | ((signs << 1u) & F16_SIGNS), ((word >> 8u) & EVEN_BYTES) | (signs & F16_SIGNS));
}
{% endif %}
{% endif %}
