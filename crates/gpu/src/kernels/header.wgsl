{# The start of every kernel: its bindings, the step's metadata, and small helpers.

   A kernel is this file, a family's template and `entry.wgsl`, joined. Template parameters are of
   two kinds. Sizes are numbers, so the compiler can unroll and fold. Addresses and factors expand
   to reads of `args`, so that all layers of one shape share a compiled kernel.

   All intermediate tensors are in the one `activations` buffer, and norm weights, biases and
   lookup tables in `constants`. Addresses count 32-bit words unless a comment says otherwise. #}
{% if coopmat_size is defined %}
enable f16;
enable wgpu_cooperative_matrix;
diagnostic(off, derivative_uniformity);
{% endif %}
@group(0) @binding(0) var<uniform> args: array<vec4<u32>, {{ arg_vec4s }}>;
{% for buffer in buffers %}
@group(0) @binding({{ loop.index }}) var<storage, {{ buffer.access }}> {{ buffer.name }}: array<{{ buffer.element }}>;
{% endfor %}
// A bit for each binding that no kernel writes.
const HOST_WRITTEN_BINDINGS = {{ host_written_bindings }}u;

const THREADS = {{ threads }}u;
// Tokens in a page of the KV cache.
const PAGE = {{ page_tokens }}u;
// Weights are decoded, and activations quantised, in groups of this many values.
const GROUP_SIZE = {{ group_size }}u;
const GROUP_VEC4S = GROUP_SIZE / 4u;
// A routing is (expert, weight) for each choice.
const CHOICE_WORDS = 2u;
// Attention leaves a head's unnormalised output followed by the softmax's maximum and sum.
const SOFTMAX_STATS = {{ softmax_stats }}u;

// Stands for minus infinity, which WGSL cannot spell.
const LOWEST = -3e38f;
const F32_SIGN = 0x80000000u;
const F32_INFINITY = 0x7f800000u;
const F32_BIAS = 127u;
const F32_MANTISSA_BITS = 23u;
const F16_MAX = 65504.0;
const INT8_MAX = 127.0;

var<private> thread: u32;
{% if not subgroups %}
const subgroup_size = 1u;
{% elif subgroups[0] == subgroups[1] %}
const subgroup_size = {{ subgroups[0] }}u;
{% else %}
var<private> subgroup_size: u32;
{% endif %}

// The words at the start of `metadata`. `metadata.rs` writes them, and draws the whole buffer.
{% for name in header_fields %}
const {{ name }} = {{ loop.index0 }}u;
{% endfor %}
const HEADER_WORDS = {{ header_fields | length }}u;
const SPAN_FIELDS = 4u;

fn token_count() -> u32 { return metadata[TOKEN_COUNT]; }
fn split_count() -> u32 { return metadata[SPLIT_COUNT]; }
// A dispatch that is too much work for one submission is launched in slices.
fn slice_origin() -> vec3<u32> { return vec3(metadata[SLICE_X], metadata[SLICE_Y], 0u); }
fn first_segment() -> u32 { return metadata[FIRST_SEGMENT]; }
fn end_segment() -> u32 { return metadata[END_SEGMENT]; }
fn row_field(row: u32, field: u32) -> u32 { return metadata[HEADER_WORDS + row * metadata[ROW_WORDS] + field]; }
fn position_of(row: u32) -> u32 { return row_field(row, 0u); }
fn span_of(row: u32) -> u32 { return row_field(row, 1u); }
fn row_of_output(output: u32) -> u32 { return row_field(output, 2u); }
fn angles_of(row: u32) -> u32 { return metadata[ANGLES_AT] + row * metadata[ANGLE_WORDS]; }

// One sequence's consecutive rows of the batch.
struct Span { first: u32, rows: u32, position: u32, state_index: u32 }

fn span_at(index: u32) -> Span {
    let at = metadata[SPANS_AT] + index * metadata[SPAN_WORDS];
    return Span(metadata[at], metadata[at + 1u], metadata[at + 2u], metadata[at + 3u]);
}

// The physical page that holds a sequence's logical page `index`.
fn page_of(span: u32, pool: u32, index: u32) -> u32 {
    return metadata[metadata[metadata[SPANS_AT] + span * metadata[SPAN_WORDS] + SPAN_FIELDS + pool] + index];
}

fn load_f32(at: u32) -> f32 { return bitcast<f32>(activations[at]); }
fn load_constant(at: u32) -> f32 { return bitcast<f32>(constants[at]); }
fn store_f32(at: u32, number: f32) { activations[at] = bitcast<u32>(number); }

// These test the bits, because shader compilers assume that every float is finite.
fn abs_bits(x: vec4<f32>) -> vec4<u32> { return bitcast<vec4<u32>>(x) & vec4(~F32_SIGN); }
fn is_nan(x: vec4<f32>) -> vec4<bool> { return abs_bits(x) > vec4(F32_INFINITY); }
fn max_component(x: vec4<u32>) -> u32 { return max(max(x.x, x.y), max(x.z, x.w)); }

fn pack_f16x8(low: vec4<f32>, high: vec4<f32>) -> vec4<u32> {
    return vec4(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}

{% if has_byte_permute %}
// Byte i of the result is one of the 8 bytes of `low` and `high`, which the low 3 bits of nibble i of
// `selectors` choose. If the nibble's top bit is set, it is that byte's sign, in all 8 bits.
fn byte_permute(low: u32, high: u32, selectors: u32) -> u32 {
    let nibbles = vec4(selectors) >> vec4(0u, 4u, 8u, 12u);
    let words = select(vec4(low), vec4(high), (nibbles & vec4(4u)) != vec4(0u));
    let bytes = (words >> (8u * (nibbles & vec4(3u)))) & vec4(255u);
    return pack4xU8(select(bytes, 255u * (bytes >> vec4(7u)), (nibbles & vec4(8u)) != vec4(0u)));
}

{% endif %}
fn clamp_keep_nan(x: vec4<f32>, low: f32, high: f32) -> vec4<f32> {
    return select(clamp(x, vec4(low), vec4(high)), x, is_nan(x));
}

// Some devices give NaN for the tanh of a large number. In f32 it is 1 well before this limit.
const TANH_LIMIT = 15.0;
// ln(2^126), rounded down: exp() of it is finite, and the reciprocal of that is normal.
const EXP_LIMIT = 87.0;

fn safe_tanh(x: vec4<f32>) -> vec4<f32> { return tanh(clamp_keep_nan(x, -TANH_LIMIT, TANH_LIMIT)); }
fn sigmoid(x: vec4<f32>) -> vec4<f32> { return 1.0 / (1.0 + exp(clamp_keep_nan(-x, -EXP_LIMIT, EXP_LIMIT))); }
