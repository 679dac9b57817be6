{# Mamba-2's chunked scan, for prefill. Within a chunk no token waits for the one before, and the
   state S is updated once per chunk. With decay(s, t) = exp(a * (dt[s + 1] + .. + dt[t])):

       y[t] = decay(-1, t) * dot(C[t], S) + d * x[t] + sum over s <= t of mixing[t][s] * x[s]
       mixing[t][s] = dt[s] * decay(s, t) * dot(C[t], B[s])

   y is the span, and x a block of 32 of one head's channels, which all share `mixing`. Four threads
   hold a channel's state in registers, a contiguous quarter each. Neighbouring threads hold the
   same quarter of different channels, so they read the same B and C from shared memory.

                      quarter 0   quarter 1   quarter 2   quarter 3
       channel 0     |   t0     |    t32    |    t64    |    t96    |  --> `from_state`, summed
       channel 1     |   t1     |    t33    |    t65    |    t97    |      through shared memory

   B and C take about 16 KiB, which is a chunk of 16 tokens for a state of up to 128, and of 8 for
   one of up to 256. #}
{% set per_thread = (state_size + 4 * threads_per_channel - 1) // (4 * threads_per_channel) %}
{% set vec4s = range(per_thread) %}
const THREADS_PER_CHANNEL = {{ threads_per_channel }}u;
const CHANNELS = THREADS / THREADS_PER_CHANNEL;
const CHUNK = {{ chunk }}u;
const STATE_SIZE = {{ state_size }}u;
const THREAD_VEC4S = {{ per_thread }}u;
const STATE_VEC4S = THREADS_PER_CHANNEL * THREAD_VEC4S;
// Odd, so that different tokens' rows start in different banks.
const STRIDE = STATE_VEC4S + 1u;
const HEAD_SIZE = {{ head_size }}u;
const WIDTH = {{ heads }}u * HEAD_SIZE;
const BLOCKS_PER_HEAD = (HEAD_SIZE + CHANNELS - 1u) / CHANNELS;

var<workgroup> b: array<vec4<f32>, CHUNK * STRIDE>;
var<workgroup> c: array<vec4<f32>, CHUNK * STRIDE>;
var<workgroup> dt: array<f32, CHUNK>;
var<workgroup> inputs: array<f32, CHUNK * CHANNELS>;
var<workgroup> mixing: array<f32, CHUNK * CHUNK>;
// decay(-1, t): how much of the state before the chunk is left at each token.
var<workgroup> state_decays: array<f32, CHUNK>;
// dt[s] * decay(s, last): each token's weight in the state after the chunk.
var<workgroup> input_decays: array<f32, CHUNK>;
// Each thread's part of dot(C[t], S).
var<workgroup> from_state: array<f32, CHUNK * THREADS>;

fn load_padded4(at: u32, index: u32) -> vec4<f32> {
    let columns = 4u * index + vec4(0u, 1u, 2u, 3u);
    let each = at + min(columns, vec4(STATE_SIZE - 1u));
    return select(vec4(0.0), vec4(load_f32(each.x), load_f32(each.y), load_f32(each.z), load_f32(each.w)), columns < vec4(STATE_SIZE));
}

fn load_chunk(first_row: u32, rows: u32, head: u32, channel: u32) {
    let vector = head / {{ heads // vector_heads }}u * STATE_SIZE;
    workgroupBarrier();
    for (var i = thread; i < rows * STATE_VEC4S; i += THREADS) {
{% for input in vector_inputs %}
        {{ input.name }}[i / STATE_VEC4S * STRIDE + i % STATE_VEC4S] =
            load_padded4({{ input.base }} + (first_row + i / STATE_VEC4S) * {{ input.stride }} + vector, i % STATE_VEC4S);
{% endfor %}
    }
    for (var i = thread; i < rows * CHANNELS; i += THREADS) {
        inputs[i] = load_f32({{ x.base }} + (first_row + i / CHANNELS) * {{ x.stride }} + channel);
    }
    if thread < rows { dt[thread] = load_f32({{ scalar_inputs[0].base }} + (first_row + thread) * {{ scalar_inputs[0].stride }} + head); }
    workgroupBarrier();
}

fn compute_mixing(rows: u32, a: f32) {
    for (var i = thread; i < rows * CHUNK; i += THREADS) {
        let t = i / CHUNK;
        let s = i % CHUNK;
        if s > t { continue; }
        // Summed for each pair, because a difference of running sums would cancel.
        var elapsed = 0.0;
        for (var row = s + 1u; row <= t; row++) { elapsed += dt[row]; }
        var cb = vec4(0.0);
        for (var q = 0u; q < STATE_VEC4S; q++) { cb += c[t * STRIDE + q] * b[s * STRIDE + q]; }
        let weight = dt[s] * exp(a * elapsed);
        mixing[i] = weight * dot(cb, vec4(1.0));
        if s == 0u { state_decays[t] = exp(a * (elapsed + dt[0])); }
        if t == rows - 1u { input_decays[s] = weight; }
    }
}

fn run(group_id: vec3<u32>) {
    let span = span_at(group_id.y);
    let head = group_id.x / BLOCKS_PER_HEAD;
    let in_block = thread % CHANNELS;
    let in_head = group_id.x % BLOCKS_PER_HEAD * CHANNELS + in_block;
    let channel = head * HEAD_SIZE + min(in_head, HEAD_SIZE - 1u);
    let first_vec4 = thread / CHANNELS * THREAD_VEC4S;
    let state_at = (span.state_index * WIDTH + channel) * STATE_SIZE + 4u * first_vec4;
    let valid = select(0u, STATE_SIZE - min(STATE_SIZE, 4u * first_vec4), in_head < HEAD_SIZE);
    let a = load_constant({{ a }} + head);
    let d = load_constant({{ d }} + head);
{% for q in vec4s %}
    var s{{ q }} = vec4(0.0);
{% for k in range(4) %}
    if {{ 4 * q + k }}u < valid && span.position > 0u { s{{ q }}[{{ k }}] = bitcast<f32>(state[state_at + {{ 4 * q + k }}u]); }
{% endfor %}
{% endfor %}

    for (var done = 0u; done < span.rows; done += CHUNK) {
        let rows = min(CHUNK, span.rows - done);
        load_chunk(span.first + done, rows, head, channel);
        compute_mixing(rows, a);
        for (var row = 0u; row < rows; row++) {
            let at = row * STRIDE + first_vec4;
            from_state[row * THREADS + thread] = dot(vec4(1.0), {% for q in vec4s %}{{ " + " if q > 0 else "" }}s{{ q }} * c[at + {{ q }}u]{% endfor %});
        }
        workgroupBarrier();

        // A channel's threads take its tokens in turn.
        for (var row = thread / CHANNELS; row < rows && in_head < HEAD_SIZE; row += THREADS_PER_CHANNEL) {
            let at = row * THREADS + in_block;
            let carried = from_state[at]{% for part in range(1, threads_per_channel) %} + from_state[at + {{ part }}u * CHANNELS]{% endfor %};
            var result = state_decays[row] * carried + d * inputs[row * CHANNELS + in_block];
            for (var s = 0u; s <= row; s++) { result += mixing[row * CHUNK + s] * inputs[s * CHANNELS + in_block]; }
            store_f32({{ out }} + (span.first + done + row) * WIDTH + channel, result);
        }
{% for q in vec4s %}
        s{{ q }} *= state_decays[rows - 1u];
{% endfor %}
        for (var row = 0u; row < rows; row++) {
            let x = input_decays[row] * inputs[row * CHANNELS + in_block];
{% for q in vec4s %}
            s{{ q }} += x * b[row * STRIDE + first_vec4 + {{ q }}u];
{% endfor %}
        }
    }
{% for q in vec4s %}{% for k in range(4) %}
    if {{ 4 * q + k }}u < valid { state[state_at + {{ 4 * q + k }}u] = bitcast<u32>(s{{ q }}[{{ k }}]); }
{% endfor %}{% endfor %}
}
