{# The sequential scan of Mamba-2, DeltaNet and RWKV. Each output channel has a state vector of
   STATE_SIZE, which every token updates and then reduces to one number.

   y is the span, and x a block of one head's channels. THREADS_PER_CHANNEL neighbouring threads
   hold a channel's state in registers for the whole span, interleaved, at most 16 values each.

                      state element:  0   1   2   3   4   5  ..      (THREADS_PER_CHANNEL = 4)
       channel 0                     t0  t1  t2  t3  t0  t1  ..  --> reduce --> t0 stores
       channel 1                     t4  t5  t6  t7  t4  t5  ..  --> reduce --> t4 stores

   A head's channels share the per-token vectors (B and C, or query and key), so the workgroup loads
   CHUNK tokens of them into shared memory at a time. The serial loop over tokens then never waits
   for global memory. CHUNK is what fits in 16 KiB, up to 16.

   A rule fills three blocks: `vector_head`, whose vectors a head reads; `constants`, loaded once;
   and `token`, which updates the state from `x` and the vectors at `at`, and defines `result`. With
   `log_decays`, each head has one more vector, its own, whose exponentials are in `decays`. #}
{% from "reduce.wgsl" import reduction %}
{{ reduction("reduce_sum", "f32", threads_per_channel, subgroups) }}
{# Where each of a thread's state values is, from its lane on. #}
{% set offsets = range(0, state_size, threads_per_channel) %}
const THREADS_PER_CHANNEL = {{ threads_per_channel }}u;
const CHANNELS = THREADS / THREADS_PER_CHANNEL;
const STATE_SIZE = {{ state_size }}u;
const PADDED = {{ offsets | length }}u * THREADS_PER_CHANNEL;
const CHUNK = {{ chunk }}u;
const HEAD_SIZE = {{ head_size }}u;
const WIDTH = {{ heads }}u * HEAD_SIZE;
const BLOCKS_PER_HEAD = (HEAD_SIZE + CHANNELS - 1u) / CHANNELS;

{% for input in vector_inputs %}
var<workgroup> {{ input.name }}: array<f32, CHUNK * PADDED>;
{% endfor %}
{% if log_decays is defined %}
var<workgroup> decays: array<f32, CHUNK * PADDED>;
{% endif %}
{% for input in scalar_inputs %}
var<workgroup> {{ input.name }}: array<f32, CHUNK>;
{% endfor %}
var<workgroup> inputs: array<f32, CHUNK * CHANNELS>;

fn load_chunk(first_row: u32, rows: u32, head: u32, first: u32) {
    let vector = {% block vector_head %}{% endblock %} * STATE_SIZE;
    workgroupBarrier();
    for (var i = thread; i < rows * PADDED; i += THREADS) {
        let column = vector + min(i % PADDED, STATE_SIZE - 1u);
{% for input in vector_inputs %}
        {{ input.name }}[i] = select(0.0, load_f32({{ input.base }} + (first_row + i / PADDED) * {{ input.stride }} + column), i % PADDED < STATE_SIZE);
{% endfor %}
{% if log_decays is defined %}
        decays[i] = exp(load_f32({{ log_decays.base }} + (first_row + i / PADDED) * {{ log_decays.stride }} + head * STATE_SIZE + column - vector));
{% endif %}
    }
    for (var i = thread; i < rows * CHANNELS; i += THREADS) {
        let channel = head * HEAD_SIZE + min(first + i % CHANNELS, HEAD_SIZE - 1u);
        inputs[i] = load_f32({{ x.base }} + (first_row + i / CHANNELS) * {{ x.stride }} + channel);
    }
{% for input in scalar_inputs %}
    if thread < rows { {{ input.name }}[thread] = load_f32({{ input.base }} + (first_row + thread) * {{ input.stride }} + head); }
{% endfor %}
    workgroupBarrier();
}

fn run(group_id: vec3<u32>) {
    let span = span_at(group_id.y);
    let head = group_id.x / BLOCKS_PER_HEAD;
    let first = group_id.x % BLOCKS_PER_HEAD * CHANNELS;
    let lane = thread % THREADS_PER_CHANNEL;
    let is_valid = first + thread / THREADS_PER_CHANNEL < HEAD_SIZE;
    let channel = head * HEAD_SIZE + first + thread / THREADS_PER_CHANNEL;
    let state_at = (span.state_index * WIDTH + channel) * STATE_SIZE + lane;
{% for i in offsets %}
    let has{{ i }} = is_valid && lane + {{ i }}u < STATE_SIZE;
    var s{{ i }} = 0.0;
    if has{{ i }} && span.position > 0u { s{{ i }} = bitcast<f32>(state[state_at + {{ i }}u]); }
{% endfor %}
{% block constants %}{% endblock %}

    for (var done = 0u; done < span.rows; done += CHUNK) {
        let rows = min(CHUNK, span.rows - done);
        load_chunk(span.first + done, rows, head, first);
        for (var row = 0u; row < rows; row++) {
            let x = inputs[row * CHANNELS + thread / THREADS_PER_CHANNEL];
            let at = row * PADDED + lane;
            var sum = 0.0;
{% block token %}{% endblock %}
            if is_valid && lane == 0u { store_f32({{ out }} + (span.first + done + row) * WIDTH + channel, result); }
        }
    }
{% for i in offsets %}
    if has{{ i }} { state[state_at + {{ i }}u] = bitcast<u32>(s{{ i }}); }
{% endfor %}
}
