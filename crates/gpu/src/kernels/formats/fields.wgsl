{# Finds a shard's blocks and reads their fields, in the file's layout or the one that `packing.rs`
   draws. `formats.rs` lists the fields. A wide one, such as `qs`, has a function that reads 16 bytes:

       w0_qs(block, byte offset in the field)

   The others are fetched beforehand, as the members of a `Fields`, so that a mat-vec can get those
   of four rows with one load. A member of less than a word is in the low bits, under other data.

       w0_fetch(block, first, k)                for group first + k of the block
       w0_fetch_quad(four blocks, first, k)     the same for the four rows of a quad

   `first` is a multiple of a power of two above `k`. They come apart so that a compiler can see which
   loads neighbouring groups share. For its sake too, addresses are divided before they are added: the
   sum then cannot wrap, and its constant part folds into the load. #}
{% macro words_type(count) %}{{ "u32" if count == 1 else "vec" ~ count ~ "<u32>" }}{% endmacro %}
{% set narrow_fields = shard.fields | rejectattr("is_wide") | list %}
{% if shard.is_packed %}
fn $row(row: u32) -> Block { return Block({{ shard.offset }} + row / 4u * {{ shard.bundle_bytes }}u, 0u, row % 4u); }
fn $block(row: Block, index: u32) -> Block { return Block(row.at, index, row.row); }
{% else %}
fn $row(row: u32) -> Block { return Block({{ shard.offset }} + row * {{ shard.bundle_bytes }}u, 0u, 0u); }
fn $block(row: Block, index: u32) -> Block { return Block(row.at + index * {{ shard.block_bytes }}u, 0u, 0u); }
fn $word(index: u32) -> u32 { return {% if shard.alignment == 16 %}$bytes[index / 4u][index % 4u]{% else %}$bytes[index]{% endif %}; }

{# The words that start `offset` words after the byte address `start`. WGSL has only aligned words, so
   an unaligned load joins each with the next. The last one read is the one that has the last byte,
   since another might lie outside the buffer. #}
{% for count in range(1, 5) %}
{% set words = words_type(count) %}
fn $words{{ count }}(start: u32, offset: u32) -> {{ words }} {
    let first = start / 4u + offset;
{% for i in range(count) %}
    let word{{ i }} = $word(first + {{ i }}u);
{% endfor %}
    let words = {{ words }}({% for i in range(count) %}word{{ i }}, {% endfor %});
{% if shard.alignment >= 4 %}
    return words;
{% else %}
    let next = {{ words }}({% for i in range(1, count) %}word{{ i }}, {% endfor %}$word((start + {{ 4 - shard.alignment }}u) / 4u + offset + {{ count - 1 }}u));
{% if shard.alignment == 2 %}
    return select(words, (words >> {{ words }}(16u)) | (next << {{ words }}(16u)), start % 4u != 0u);
{% else %}
    // The left shift is in two steps because a shift by 32 would wrap to 0.
    let shift = start % 4u * 8u;
    return (words >> {{ words }}(shift)) | ((next << {{ words }}(8u)) << {{ words }}(24u - shift));
{% endif %}
{% endif %}
}
{% endfor %}
{% endif %}

{% for field in shard.fields if field.is_wide %}
fn ${{ field.name }}(block: Block, at: u32) -> vec4<u32> {
{% if shard.is_packed %}
    return $bytes[block.at / 16u + (block.index * {{ field.bytes }}u + at) / 16u + ({{ field.at }}u + block.row * {{ field.row_bytes }}u) / 16u];
{% elif shard.alignment == 16 %}
    return $bytes[block.at / 16u + at / 16u + {{ field.at // 16 }}u];
{% else %}
    return $words4(block.at + {{ field.at % 4 }}u, at / 4u + {{ field.at // 4 }}u);
{% endif %}
}
{% endfor %}

{# Says how many `bytes` and `words` of a field a group gets, and the `step` from one group's to the next. #}
{% macro for_narrow_fields() %}
{% for field in narrow_fields %}
{% set bytes = field.bytes // shard.block_groups if field.is_shared_out else field.bytes %}
{{ caller(field, bytes, (bytes + 3) // 4, bytes if field.is_shared_out else 0) }}
{% endfor %}
{% endmacro %}

{# Where a group's part of a field is in a packed quad: its first word, and the bit within that. #}
{% macro locate(field, step) %}
    let {{ field.name }}_byte = block.index * {{ field.bytes }}u + first * {{ step }}u;
    let {{ field.name }}_at = block.at / 16u + {{ field.name }}_byte / 4u + k * {{ step }}u / 4u + {{ field.at // 16 }}u;
    let {{ field.name }}_shift = ({{ field.name }}_byte % 4u + k * {{ step }}u % 4u) * 8u;
{% endmacro %}

struct $Fields {
    // The group within its block.
    g: u32,
{% call(field, bytes, words, step) for_narrow_fields() %}
    {{ field.name }}: {{ words_type(words) }},
{% endcall %}
}

fn $fetch(block: Block, first: u32, k: u32) -> $Fields {
{% call(field, bytes, words, step) for_narrow_fields() %}
{% set name = field.name %}
{% if shard.is_packed %}
{{ locate(field, step) }}
    let {{ name }} = {{ words_type(words) }}({% for i in range(words) %}$bytes[{{ name }}_at + {{ i }}u][block.row] >> {{ name }}_shift, {% endfor %});
{% elif bytes >= 4 %}
    let {{ name }} = $words{{ words }}(block.at + {{ field.at % 4 }}u, (first + k) * {{ step // 4 }}u + {{ field.at // 4 }}u);
{% else %}
{# Two groups' bytes are within one word, since these blocks are aligned to 2 or more. #}
    let {{ name }}_start = block.at + {{ field.at % 4 }}u + (first * {{ step }}u & 2u) + (k * {{ step }}u & 2u);
    let {{ name }}_word = $word({{ name }}_start / 4u + first * {{ step }}u / 4u + k * {{ step }}u / 4u + {{ field.at // 4 }}u);
    let {{ name }} = {{ name }}_word >> (({{ name }}_start % 4u + (first + k) * {{ step }}u % 2u) * 8u);
{% endif %}
{% endcall %}
    return $Fields(first + k{% for field in narrow_fields %}, {{ field.name }}{% endfor %});
}

fn $fetch_quad(blocks: array<Block, 4>, first: u32, k: u32) -> array<$Fields, 4> {
{% if shard.is_packed %}
    let block = blocks[0];
    var rows = array<$Fields, 4>();
{% for r in range(4) %}
    rows[{{ r }}].g = first + k;
{% endfor %}
{% call(field, bytes, words, step) for_narrow_fields() %}
{% set name = field.name %}
{{ locate(field, step) }}
{% for i in range(words) %}
    let {{ name }}{{ i }} = $bytes[{{ name }}_at + {{ i }}u] >> vec4({{ name }}_shift);
{% endfor %}
{% for r in range(4) %}
    rows[{{ r }}].{{ name }} = {{ words_type(words) }}({% for i in range(words) %}{{ name }}{{ i }}[{{ r }}], {% endfor %});
{% endfor %}
{% endcall %}
    return rows;
{% else %}
    return array({% for r in range(4) %}$fetch(blocks[{{ r }}], first, k), {% endfor %});
{% endif %}
}
