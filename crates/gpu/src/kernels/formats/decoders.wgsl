{# A decoder for each of `shards`. Every kernel that reads weights can do so with these two functions,
   here for shard 0:

       w0_load_group(row of the shard, index)         32 consecutive weights of the row
       w0_dequantise4(group, q)                       its weights 4q .. 4q + 4, as f32

   Every quantised type decodes to the same `QuantGroup`, which int8 dot products can use as it is.
   32 is the smallest block of any type. Some types have a scale per 16 values, hence the halves.

       row:     | block                              | block | ..
       block:   | group 0 | group 1 | ..  | group g  |
       group:   | low: 16 int8 | high: 16 int8 |      weight = scale[half] * int8 + offset[half]

   Each family's file gives its helpers, if `helpers` is defined, and otherwise `decode`, for one group
   of a block. It reads the block's fields through `fields.wgsl`, and so serves both layouts.
   `crates/quant/src/decode` has the same decoders in Rust. A dollar sign stands for the shard's
   prefix.

   A mat-vec without int8 dot products decodes with `decode_for_floats`, and gets the values from
   `floats4(group, q)`, in units of FLOAT_UNIT. These go by way of f16, which GPUs convert much faster
   than integers, or even multiply as it is. An integer below 1024, read as an f16, is that many
   times 2^-24. So this needs subnormal f16s, as the scales of real models do.

   Lookup tables are read from `constants`, or from shared memory if the kernel sets `shared_tables`.
   `table_bytes` in `formats.rs` says how much they take there. #}

struct QuantGroup { low: vec4<u32>, high: vec4<u32>, scale: vec2<f32>, offset: vec2<f32> }

// In the file's layout, `at` is the block's byte address. Packed, it is that of the block's quad of
// rows, `index` counts blocks along the row, and `row` is the row within the quad.
struct Block { at: u32, index: u32, row: u32 }

{% set tables = shards | selectattr("table", "defined") | map(attribute="table") | unique(attribute="name") | list %}
{% set shares_tables = shared_tables is defined and shared_tables %}
{% for table in tables %}
{% set entry = "u32" if table.entry_words == 1 else "vec" ~ table.entry_words ~ "<u32>" %}
fn {{ table.name }}_constant(index: u32) -> {{ entry }} {
    return {{ entry }}({% for word in range(table.entry_words) %}constants[{{ table.at }} + {{ table.entry_words }}u * index + {{ word }}u], {% endfor %});
}
{% if table.is_in_registers %}
{# Were it a literal, NVIDIA's compiler would move it into a register anew for each use. #}
var<private> {{ table.name }}_table: {{ entry }};
{% elif shares_tables %}
var<workgroup> {{ table.name }}_table: array<{{ entry }}, {{ table.entries }}>;
fn {{ table.name }}_entry(index: u32) -> {{ entry }} { return {{ table.name }}_table[index]; }
{% else %}
fn {{ table.name }}_entry(index: u32) -> {{ entry }} { return {{ table.name }}_constant(index); }
{% endif %}
{% endfor %}

// The whole workgroup calls this before it decodes anything.
fn load_tables() {
{% for table in tables if table.is_in_registers %}
    {{ table.name }}_table = {{ table.name }}_constant(0u);
{% endfor %}
{% for table in tables if shares_tables and not table.is_in_registers %}
    for (var i = thread; i < {{ table.entries }}u; i += THREADS) { {{ table.name }}_table[i] = {{ table.name }}_constant(i); }
{% if loop.last %}
    workgroupBarrier();
{% endif %}
{% endfor %}
}

// Sixteen bytes of 1.
const ONES = vec4(0x01010101u);
const BYTE_SIGNS = 0x80808080u;
const EVEN_BYTES = 0x00ff00ffu;
const F16_SUBNORMAL_UNIT = 0x1p24f;

// The same bit field of each of sixteen bytes.
fn bit_fields(words: vec4<u32>, shift: u32, mask: u32) -> vec4<u32> { return (words >> vec4(shift)) & (ONES * mask); }
fn bytes_of(word: u32) -> vec4<u32> { return (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u); }

fn with_zero_point(low: vec4<u32>, high: vec4<u32>, scale: vec2<f32>, zero: f32) -> QuantGroup {
    return QuantGroup(low, high, scale, -zero * scale);
}

fn low_f16(bits: u32) -> f32 { return unpack2x16float(bits).x; }
fn word_of(low: vec4<u32>, high: vec4<u32>, q: u32) -> u32 { return select(low, high, q >= 4u)[q % 4u]; }

// `even` has values 0 and 2 as f16s, and `odd` has values 1 and 3.
fn from_f16_pairs(even: u32, odd: u32) -> vec4<f32> { return vec4(unpack2x16float(even), unpack2x16float(odd)).xzyw; }

// Multiplying a nibble by this shifts its bit i left by 7i, to bit 8i.
const SPREAD = 1u + (1u << 7u) + (1u << 14u) + (1u << 21u);

// Sixteen bits, each as a byte.
fn bits_to_bytes(bits: u32) -> vec4<u32> {
    return (((vec4(bits) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u)) * SPREAD) & ONES;
}

{% for family in shards | map(attribute="family") | unique %}
{% with helpers = true %}{% include "formats/" ~ family ~ ".wgsl" %}{% endwith %}
{% endfor %}

{% for shard in shards %}
{% filter replace("$", "w" ~ loop.index0 ~ "_") %}
{% with type = shard.type %}
{% if shard.family == "float" %}
{% include "formats/float.wgsl" %}
{% else %}
{% include "formats/fields.wgsl" %}
{% include "formats/" ~ shard.family ~ ".wgsl" %}

fn $load_group(row: u32, index: u32) -> QuantGroup {
    let block = $block($row(row), index / {{ shard.block_groups }}u);
    return $decode(block, $fetch(block, index % {{ shard.block_groups }}u, 0u));
}

fn $dequantise4(group: QuantGroup, q: u32) -> vec4<f32> {
    return vec4<f32>(unpack4xI8(word_of(group.low, group.high, q))) * group.scale[q / 4u]{% if shard.has_offset %} + group.offset[q / 4u]{% endif %};
}

{# The types with offsets have unsigned values, and two others are given an offset to make them so. #}
{% if shard.has_offset or type == "Q8_0" or type in ["IQ4_NL", "IQ4_XS"] and has_byte_permute %}
const $FLOAT_UNIT = F16_SUBNORMAL_UNIT;

fn $decode_for_floats(block: Block, fields: $Fields) -> QuantGroup {
    let group = $decode(block, fields);
{% if shard.has_offset %}
    return group;
{% else %}
    return with_zero_point(group.low ^ vec4(BYTE_SIGNS), group.high ^ vec4(BYTE_SIGNS), group.scale, 128.0);
{% endif %}
}

fn $floats4(group: QuantGroup, q: u32) -> vec4<f32> {
    let word = word_of(group.low, group.high, q);
    return from_f16_pairs(word & EVEN_BYTES, (word >> 8u) & EVEN_BYTES);
}
{% endif %}
{% endif %}
{% endwith %}
{% endfilter %}
{% endfor %}
