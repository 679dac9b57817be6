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
{% endif %}

{# In the file's layout, sets `name` to `count` words of a field, from the buffer's word `index` on.

   WGSL has only aligned words, so if blocks are not aligned each word is joined with the next. The
   extra word is never outside the buffer: such a block's size is not a multiple of 4, and so it has a
   byte in that word wherever it starts. The one odd-sized block has its values after one byte. #}
{% macro read_words(name, field, count, index) %}
{% set words = words_type(count) %}
{% for i in range(count + (1 if shard.alignment < 4 else 0)) %}
    let {{ name }}{{ i }} = $word({{ index }} + {{ field.at // 4 + i }}u);
{% endfor %}
{% set low %}{{ words }}({% for i in range(count) %}{{ name }}{{ i }}, {% endfor %}){% endset %}
{% set high %}{{ words }}({% for i in range(count) %}{{ name }}{{ i + 1 }}, {% endfor %}){% endset %}
{% if shard.alignment >= 4 %}
    let {{ name }} = {{ low }};
{% elif shard.alignment == 2 %}
    let {{ name }}_joined = ({{ low }} >> {{ words }}(16u)) | ({{ high }} << {{ words }}(16u));
    let {{ name }} = select({{ low if field.at % 4 == 0 else high }}, {{ name }}_joined, block.at % 4u {{ "!=" if field.at % 4 == 0 else "==" }} 0u);
{% else %}
{# The right shift is in two steps because a shift by 32 would wrap to 0. #}
    let {{ name }} = (({{ low }} >> {{ words }}(8u)) >> {{ words }}(block.at % 4u * 8u)) | ({{ high }} << {{ words }}(24u - block.at % 4u * 8u));
{% endif %}
{% endmacro %}

{% for field in shard.fields if field.is_wide %}
fn ${{ field.name }}(block: Block, at: u32) -> vec4<u32> {
{% if shard.is_packed %}
    return $bytes[block.at / 16u + (block.index * {{ field.bytes }}u + at) / 16u + ({{ field.at }}u + block.row * {{ field.row_bytes }}u) / 16u];
{% elif shard.alignment == 16 %}
    return $bytes[block.at / 16u + at / 16u + {{ field.at // 16 }}u];
{% else %}
{{ read_words("words", field, 4, "block.at / 4u + at / 4u") }}
    return words;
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
{% elif field.bytes < 4 %}
    let {{ name }} = $word(block.at / 4u + {{ field.at // 4 }}u) >> (block.at % 4u * 8u);
{% else %}
{{ read_words(name ~ "_words", field, words, "(block.at + first * " ~ step ~ "u / 4u * 4u) / 4u + k * " ~ step ~ "u / 4u") }}
    let {{ name }} = {{ name }}_words >> {{ words_type(words) }}((first * {{ step }}u % 4u + k * {{ step }}u % 4u) * 8u);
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
