{# The ops that fused kernels are made of. Most take and return one thread's vec4 of one chunk. Sizes
   are passed as literals, which fold once the call is inlined. `at` is the address of a row. #}
{% from "reduce.wgsl" import reduction %}
{% from "vector_access.wgsl" import vec4_accessors %}
{% set bindings = buffers | map(attribute="name") | list %}
{{ vec4_accessors("activations") }}
{{ reduction("segment_sum", "f32", team, subgroups) }}

// The threads that share a segment. Only attention's prologue has several teams in a workgroup.
const TEAM = {{ team }}u;

// A row is runs, which are heads, norm groups or matmul inputs. A long run is several segments.
struct Segment { run: u32, first_column: u32, length: u32 }

fn segment_at(index: u32, run_length: u32, max_length: u32, segments_per_run: u32) -> Segment {
    let run_index = index / segments_per_run;
    let start = index % segments_per_run * max_length;
    return Segment(run_index, run_index * run_length + start, min(max_length, run_length - start));
}

// A thread's four values in one chunk. Past the segment's end it repeats the last ones, so only
// sums and stores need the mask.
struct Chunk {
    // The index in the segment of the first, which may be past the end.
    first: u32,
    mask: vec4<bool>,
    in_segment: vec4<u32>,
    in_row: vec4<u32>,
}

fn chunk_from(segment: Segment, first: u32) -> Chunk {
    let in_segment = min(first + vec4(0u, 1u, 2u, 3u), vec4(segment.length - 1u));
    return Chunk(first, first + vec4(0u, 1u, 2u, 3u) < vec4(segment.length), in_segment, segment.first_column + in_segment);
}

// For a length that is a multiple of 4. The four values are then always consecutive.
fn aligned_chunk_from(segment: Segment, first: u32) -> Chunk {
    let in_segment = min(first, segment.length - 4u) + vec4(0u, 1u, 2u, 3u);
    return Chunk(first, first + vec4(0u, 1u, 2u, 3u) < vec4(segment.length), in_segment, segment.first_column + in_segment);
}

fn chunk_at(segment: Segment, chunk: u32) -> Chunk { return chunk_from(segment, 4u * (thread % TEAM + chunk * TEAM)); }

fn aligned_chunk_at(segment: Segment, chunk: u32) -> Chunk {
    return aligned_chunk_from(segment, 4u * (thread % TEAM + chunk * TEAM));
}

fn padded_length(segment: Segment) -> u32 { return (segment.length + (GROUP_SIZE - 1u)) / GROUP_SIZE * GROUP_SIZE; }
fn masked(x: vec4<f32>, chunk: Chunk) -> vec4<f32> { return select(vec4(0.0), x, chunk.mask); }

// Loads and stores.

fn gather(at: vec4<u32>) -> vec4<f32> { return vec4(load_f32(at.x), load_f32(at.y), load_f32(at.z), load_f32(at.w)); }

fn gather_constants(at: vec4<u32>) -> vec4<f32> {
    return vec4(load_constant(at.x), load_constant(at.y), load_constant(at.z), load_constant(at.w));
}

fn gather_words(at: vec4<u32>) -> vec4<u32> { return vec4(constants[at.x], constants[at.y], constants[at.z], constants[at.w]); }

fn load_row(at: u32, chunk: Chunk) -> vec4<f32> { return gather(at + chunk.in_row); }

fn load_row_aligned(at: u32, chunk: Chunk) -> vec4<f32> {
    return bitcast<vec4<f32>>(load_vec4_activations((at + chunk.in_row.x) / 4u));
}

// The first `len` of every `group` values.
fn load_slice(at: u32, chunk: Chunk, len: u32, group: u32) -> vec4<f32> {
    return gather(at + chunk.in_row / len * group + chunk.in_row % len);
}

// One value for each `run` of columns.
fn load_runs(at: u32, chunk: Chunk, run: u32) -> vec4<f32> { return gather(at + chunk.in_row / run); }

fn load_indices(at: u32, chunk: Chunk) -> vec4<u32> { return gather_words(at + chunk.in_row); }

// Term `term` of a sum of `count` runs of `len` values.
fn load_term(at: u32, chunk: Chunk, len: u32, count: u32, term: u32) -> vec4<f32> {
    return load_slice(at + term * len, chunk, len, count * len);
}

// The whole team adds up `count` neighbouring values, for a segment of one column.
fn team_total(at: u32, segment: Segment, count: u32) -> vec4<f32> {
    var sum = 0.0;
    for (var i = thread % TEAM; i < count; i += TEAM) { sum += load_f32(at + segment.run * count + i); }
    return vec4(segment_sum(sum));
}

fn store_row(at: u32, chunk: Chunk, x: vec4<f32>) {
{% for c in range(4) %}
    if chunk.mask[{{ c }}] { store_f32(at + chunk.in_row[{{ c }}], x[{{ c }}]); }
{% endfor %}
}

fn store_row_aligned(at: u32, chunk: Chunk, x: vec4<f32>) {
    if chunk.mask.x { store_vec4_activations((at + chunk.in_row.x) / 4u, bitcast<vec4<u32>>(x)); }
}

// Norms. `thread_sum` is the sum of `chunk_sum` over a thread's chunks.

fn chunk_sum(x: vec4<f32>, chunk: Chunk) -> f32 { return dot(masked(x, chunk), vec4(1.0)); }
fn segment_mean(thread_sum: f32, count: f32) -> f32 { return segment_sum(thread_sum) / count; }

fn inverse_rms(thread_sum: f32, count: f32, epsilon: f32) -> f32 {
    return inverseSqrt(segment_mean(thread_sum, count) + epsilon);
}

// Exchanging values between threads. The caller puts a barrier on each side of `share`.

var<workgroup> shared_segment: array<f32, {{ threads // team * shared_floats }}>;

fn team_start() -> u32 { return {{ "0u" if team == threads else "thread / TEAM * " ~ shared_floats ~ "u" }}; }

// Pads with zeros up to a whole group.
fn share(segment: Segment, chunk: Chunk, x: vec4<f32>) {
    if chunk.first >= padded_length(segment) { return; }
{% for c in range(4) %}
    shared_segment[team_start() + chunk.first + {{ c }}u] = select(0.0, x[{{ c }}], chunk.mask[{{ c }}]);
{% endfor %}
}

fn gather_shared(index: vec4<u32>) -> vec4<f32> {
    let at = team_start() + index;
    return vec4(shared_segment[at.x], shared_segment[at.y], shared_segment[at.z], shared_segment[at.w]);
}

// Rope. The head is in `shared_segment`, and its first 2 * `pairs` values rotate. `angles` is where
// the row's (cos, sin) pairs are in `metadata`.

fn gather_angles(at: vec4<u32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(vec4(metadata[at.x], metadata[at.y], metadata[at.z], metadata[at.w]));
}

// `index` is the chunk's, clamped to the values that rotate. A pair's values are `distance` apart.
fn rotate(x: vec4<f32>, chunk: Chunk, index: vec4<u32>, distance: u32, cos_at: vec4<u32>) -> vec4<f32> {
    let is_second = index / distance % 2u == vec4(1u);
    let partner_sin = gather_angles(cos_at + 1u) * gather_shared(select(index + distance, index - distance, is_second));
    return select(x, x * gather_angles(cos_at) + select(-partner_sin, partner_sin, is_second), index == chunk.in_segment);
}

fn rope_adjacent(x: vec4<f32>, chunk: Chunk, angles: u32, pairs: u32) -> vec4<f32> {
    let index = min(chunk.in_segment, vec4(2u * pairs - 1u));
    return rotate(x, chunk, index, 1u, angles + 2u * (index / 2u));
}

fn rope_halves(x: vec4<f32>, chunk: Chunk, angles: u32, pairs: u32) -> vec4<f32> {
    let index = min(chunk.in_segment, vec4(2u * pairs - 1u));
    return rotate(x, chunk, index, pairs, angles + 2u * (index % pairs));
}

fn expert_weight(routing: u32, pair: u32) -> f32 { return load_f32(routing + CHOICE_WORDS * pair + 1u); }

// A routing that chooses every expert in order, with weight 1.
fn route_all(chunk: Chunk) -> vec4<f32> {
    return select(vec4(1.0), vec4<f32>(chunk.in_row / CHOICE_WORDS), chunk.in_row % CHOICE_WORDS == vec4(0u));
}

// Quantising, for the KV cache and for matmul inputs.

// The row's position in a pool of the KV cache, counted through its pages.
fn kv_position(row: u32, pool: u32) -> u32 {
    return page_of(span_of(row), pool, position_of(row) / PAGE) * PAGE + position_of(row) % PAGE;
}

// Rounds to f16's precision, ties to even, since `pack2x16float` may round either way.
fn round_to_f16(x: vec4<f32>) -> vec4<f32> {
    const F16_MANTISSA_BITS = 10u;
    const DROPPED_BITS = F32_MANTISSA_BITS - F16_MANTISSA_BITS;
    const ULP = 1u << DROPPED_BITS;
    let bits = bitcast<vec4<u32>>(x);
    let rounded = (bits + (ULP / 2u - 1u) + ((bits >> vec4(DROPPED_BITS)) & vec4(1u))) & vec4(~(ULP - 1u));
    return select(bitcast<vec4<f32>>(rounded), x, is_nan(x));
}

// Rounds ties away from zero. Adding 0.5 itself would also carry the f32 just below 0.5 up to 1.
fn round_to_int8x4(x: vec4<f32>) -> u32 {
    const BELOW_HALF = 0.5 - 0x1p-25;
    return pack4xI8(vec4<i32>(x + sign(x) * BELOW_HALF));
}

{% if has_input_scales %}
{{ reduction("group_max", "u32", group_size // 4, subgroups, maximum=true) }}
fn group_scale(x: vec4<f32>) -> f32 { return bitcast<f32>(group_max(max_component(abs_bits(x)))) / INT8_MAX; }

fn quantise(x: vec4<f32>, scale: f32) -> u32 {
    // A little above the smallest normal f32, so that every reciprocal that is used is finite.
    const MIN_SCALE = 1e-37;
    return round_to_int8x4(x * select(1.0 / scale, 0.0, scale < MIN_SCALE));
}
{% endif %}

{% if "matmul_inputs" in bindings %}
{{ vec4_accessors("matmul_inputs") }}
{% if has_input_factors %}
{{ reduction("group_sum", "i32", group_size // 4, subgroups) }}
{% endif %}

// As `matmul_input.rs` draws it.
struct InputLayout { inputs: u32, words: u32, int8_at: u32, scales_at: u32, factors_at: u32 }

// `at` is the address of the first input row, and `row_start` counts the values before this row's.
fn store_matmul_input(at: u32, row_start: u32, input: InputLayout, segment: Segment, chunk: Chunk, values: vec4<f32>) {
    let start = row_start + segment.first_column;
    let input_at = at + start / input.inputs * input.words;
    let column = start % input.inputs + chunk.first;
    let x = masked(values, chunk);
{% if has_input_scales %}
    let scale = group_scale(x);
{% endif %}
{% if has_int8_inputs %}
    let codes = quantise(x, scale);
{% endif %}
{% if has_input_factors %}
    let sum = f32(group_sum(dot4I8Packed(codes, 0x01010101u)));
{% endif %}
    if chunk.first < padded_length(segment) {
        store_vec4_matmul_inputs((input_at + column) / 4u, bitcast<vec4<u32>>(x));
{% if has_int8_inputs %}
        matmul_inputs[input_at + input.int8_at + column / 4u] = codes;
{% endif %}
{% if has_input_factors %}
        // The group's first two threads store a factor each.
        let place = column % GROUP_SIZE / 4u;
        if place < 2u {
            matmul_inputs[input_at + input.factors_at + column / GROUP_SIZE * 2u + place] = bitcast<u32>(select(scale, sum * scale, place == 1u));
        }
{% endif %}
{% if has_input_scales %}
        if column % GROUP_SIZE == 0u { matmul_inputs[input_at + input.scales_at + column / GROUP_SIZE] = bitcast<u32>(scale); }
{% endif %}
    }
}
{% endif %}

{% if "flags" in bindings %}
// Each span's flag ends as the first node that gave it an infinity or a NaN.
fn check_finite(row: u32, node: u32, chunk: Chunk, x: vec4<f32>) {
    if max_component(abs_bits(masked(x, chunk))) >= F32_INFINITY {
        atomicMin(&flags[span_of({{ "row_of_output(row)" if rows_are_outputs else "row" }})], node);
    }
}
{% endif %}
