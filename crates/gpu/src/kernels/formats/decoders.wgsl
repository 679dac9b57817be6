{# A decoder for each of `shards`, which reads weights in the layout of the GGUF file. Every kernel
   that reads weights uses these two functions, here for shard 0:

       w0_load_group(row of the shard, index)         32 consecutive weights of the row
       w0_dequantise4(group, q)                       its weights 4q .. 4q + 4, as f32

   Every quantised type decodes to the same `QuantGroup`, which int8 dot products can use as it is.
   32 is the smallest block of any type. Some types have a scale per 16 values, hence the halves.

       row:     | block                              | block | ..
       block:   | group 0 | group 1 | ..  | group g  |
       group:   | low: 16 int8 | high: 16 int8 |      weight = scale[half] * int8 + offset[half]

   Each family's file gives its helpers, if `helpers` is defined, and otherwise the body of
   `load_group`, with `block` the block's byte address and `g` the group within it. The byte offsets
   of a block's fields are set from the fields' sizes, in order; `crates/quant/src/decode` has the
   same layouts in Rust. A dollar sign stands for the shard's prefix. #}

struct QuantGroup { low: vec4<u32>, high: vec4<u32>, scale: vec2<f32>, offset: vec2<f32> }

// The whole workgroup calls this before it decodes anything.
fn load_tables() {}

// Sixteen bytes of 1.
const ONES = vec4(0x01010101u);

// The same bit field of each of sixteen bytes.
fn bit_fields(words: vec4<u32>, shift: u32, mask: u32) -> vec4<u32> { return (words >> vec4(shift)) & (ONES * mask); }
fn bytes_of(word: u32) -> vec4<u32> { return (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u); }

fn with_zero_point(low: vec4<u32>, high: vec4<u32>, scale: vec2<f32>, zero: f32) -> QuantGroup {
    return QuantGroup(low, high, scale, -zero * scale);
}

// Sixteen bits, each as a byte. The multiplication shifts a nibble's bit i left by 7i, to bit 8i.
fn bits_to_bytes(bits: u32) -> vec4<u32> {
    const SPREAD = 1u + (1u << 7u) + (1u << 14u) + (1u << 21u);
    return (((vec4(bits) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u)) * SPREAD) & ONES;
}

{% for family in shards | map(attribute="family") | unique %}
{% with helpers = true %}{% include "formats/" ~ family ~ ".wgsl" %}{% endwith %}
{% endfor %}

{% for shard in shards %}
{% filter replace("$", "w" ~ loop.index0 ~ "_") %}
{# Loads by byte address. WGSL has only aligned words, so an unaligned load joins two. Its left shift
   is in two steps because a shift by 32 would wrap to 0. #}
{% if shard.alignment == 16 %}
fn $word(index: u32) -> u32 { return $bytes[index / 4u][index % 4u]; }
fn $u32x4(at: u32) -> vec4<u32> { return $bytes[at / 16u]; }
{% else %}
fn $word(index: u32) -> u32 { return $bytes[index]; }
fn $u32x4(at: u32) -> vec4<u32> {
    let first = at / 4u;
    let words = vec4($bytes[first], $bytes[first + 1u], $bytes[first + 2u], $bytes[first + 3u]);
{% if shard.alignment >= 4 %}
    return words;
{% else %}
    let shift = at % 4u * 8u;
    let next = vec4(words.yzw, $bytes[(at + 15u) / 4u]);
    return (words >> vec4(shift)) | ((next << vec4(8u)) << vec4(24u - shift));
{% endif %}
}
{% endif %}
fn $u32(at: u32) -> u32 {
{% if shard.alignment >= 4 %}
    return $word(at / 4u);
{% else %}
    let shift = at % 4u * 8u;
    return ($word(at / 4u) >> shift) | (($word((at + 3u) / 4u) << 8u) << (24u - shift));
{% endif %}
}
fn $u16(at: u32) -> u32 { return ($word(at / 4u) >> (at % 4u * 8u)) & 0xffffu; }
fn $u8(at: u32) -> u32 { return ($word(at / 4u) >> (at % 4u * 8u)) & 0xffu; }
fn $f16(at: u32) -> f32 { return unpack2x16float($u16(at)).x; }

fn $row_start(row: u32) -> u32 { return {{ shard.offset }} + row * {{ shard.row_bytes }}u; }

{% if shard.family == "float" %}
{% include "formats/float.wgsl" %}
{% else %}
fn $load_group(row: u32, index: u32) -> QuantGroup {
    let block = $row_start(row) + index / {{ shard.block_groups }}u * {{ shard.block_bytes }}u;
    let g = index % {{ shard.block_groups }}u;
{% with type = shard.type, n = shard.block_groups * group_size %}{% include "formats/" ~ shard.family ~ ".wgsl" %}{% endwith %}
}

fn $dequantise4(group: QuantGroup, q: u32) -> vec4<f32> {
    let word = select(group.low, group.high, q >= 4u)[q % 4u];
    return vec4<f32>(unpack4xI8(word)) * group.scale[q / 4u] + group.offset[q / 4u];
}
{% endif %}
{% endfilter %}
{% endfor %}
