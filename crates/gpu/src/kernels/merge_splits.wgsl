{# Merges attention's splits of the context, and normalises. A row's results are [split][head], and
   one split's take `stride` words. An attention sink is one more score, which has no value.

   With many rows there are few splits, and a thread walks all those of its own four values. In
   decode there are up to 128, so a workgroup takes only 32 values, and 32 neighbouring threads share
   the splits of each four:

                      split 0   split 1  ..  split 31   split 32  ..
       values 0..4  |   t0    |   t1    | .. |   t31   |   t0    | ..   --> reduce
       values 4..8  |   t32   |   t33   | .. |   t63   |   t32   | ..   --> reduce
   #}
{% from "reduce.wgsl" import reduction %}
struct Softmax { maximum: vec4<f32>, total: vec4<f32>, sums: vec4<f32> }

// `first` is where each value's head is in split 0.
fn add_split(so_far: Softmax, first: vec4<u32>, column: vec4<u32>, head_size: u32, offset: u32) -> Softmax {
    let result = first + offset;
    let split_maximum = gather(result + head_size);
    let maximum = max(so_far.maximum, split_maximum);
    let rescale = exp(so_far.maximum - maximum);
    let weight = exp(split_maximum - maximum);
    return Softmax(
        maximum,
        so_far.total * rescale + weight * gather(result + head_size + 1u),
        so_far.sums * rescale + weight * gather(result + column),
    );
}

fn merge_splits(
    at: u32, chunk: Chunk, head: vec4<u32>, head_size: u32, stride: u32, sink: vec4<f32>, sink_weight: f32,
) -> vec4<f32> {
    let first = at + head * (head_size + SOFTMAX_STATS);
    var merged = Softmax(sink, vec4(sink_weight), vec4(0.0));
    for (var split = 0u; split < split_count(); split++) {
        merged = add_split(merged, first, chunk.in_row % head_size, head_size, split * stride);
    }
    return merged.sums / merged.total;
}

{% if merges_in_parallel %}
{% set split_threads = threads // (group_size // 4) %}
{{ reduction("splits_max", "vec4<f32>", split_threads, subgroups, maximum=true) }}
{{ reduction("splits_sum", "vec4<f32>", split_threads, subgroups) }}
const SPLIT_THREADS = {{ split_threads }}u;

var<workgroup> merged_values: array<vec4<f32>, GROUP_VEC4S>;

// The four values whose splits a thread helps to merge.
fn split_chunk(segment: Segment) -> Chunk { return chunk_from(segment, thread / SPLIT_THREADS * 4u); }
fn aligned_split_chunk(segment: Segment) -> Chunk { return aligned_chunk_from(segment, thread / SPLIT_THREADS * 4u); }

// Takes a split chunk, and returns the values of the thread's usual one.
fn merge_splits_in_parallel(
    at: u32, chunk: Chunk, head: vec4<u32>, head_size: u32, stride: u32, sink: vec4<f32>, sink_weight: f32,
) -> vec4<f32> {
    let first = at + head * (head_size + SOFTMAX_STATS);
    let lane = thread % SPLIT_THREADS;
    var own = Softmax(sink, vec4(select(0.0, sink_weight, lane == 0u)), vec4(0.0));
    for (var split = lane; split < split_count(); split += SPLIT_THREADS) {
        own = add_split(own, first, chunk.in_row % head_size, head_size, split * stride);
    }
    let rescale = exp(own.maximum - splits_max(own.maximum));
    let merged = splits_sum(own.sums * rescale) / splits_sum(own.total * rescale);
    workgroupBarrier();
    if lane == 0u { merged_values[thread / SPLIT_THREADS] = merged; }
    workgroupBarrier();
    return merged_values[min(thread, GROUP_VEC4S - 1u)];
}
{% endif %}
