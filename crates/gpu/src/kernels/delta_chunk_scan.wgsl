{# Carries a Gated DeltaNet's state through a span, a chunk at a time, for prefill.
   `scans/delta_chunk.wgsl` has the formulas.

   y is the span, and x a block of 32 of one head's channels. A thread holds an eighth of the state
   of two channels in registers, so each vec4 of a key that it reads feeds 8 multiply-adds. The two
   threads that are neighbours read the same vec4, which shared memory broadcasts.

                          part 0   part 1  ..  part 7
       channels 0, 1     |  t0    |  t2    |  |  t14  |
       channels 2, 3     |  t1    |  t3    |  |  t15  |
       channels 4, 5     |  t16   |  t18   |  |  t30  |

   A chunk has as many tokens as a channel has parts, and takes three steps and two barriers:

   1. Each thread multiplies its part of the state by every key and query, into `partials`.
   2. The thread that has part t sums all parts for token t, and shares r[t] in `residuals`.
   3. It stores y[t], and every thread updates its part of the state.

   Step 2 also moves the next chunk from registers to shared memory, so what step 3 reads has two
   buffers. It then fetches the chunk after that: compilers delay a load as far as the next barrier,
   and from there it has steps 3 and 1 to arrive in. A chunk of 8 is enough to hide the barriers, and
   a longer one would only add to the triangular products.

   Shared memory, for heads of 128: keys 8 KiB, queries 4 KiB, partials 16 KiB, and 2 KiB more. #}
{% include "scans/delta_chunk.wgsl" %}
{% set vec4s = range(key_vec4s // chunk) %}
{% set passes = range((chunk * key_vec4s + threads - 1) // threads) %}
const PAIRS = THREADS / CHUNK;
const HEAD_SIZE = {{ head_size }}u;
const WIDTH = HEADS * HEAD_SIZE;
const BLOCKS_PER_HEAD = (HEAD_SIZE + 2u * PAIRS - 1u) / (2u * PAIRS);
const CHUNK_VEC4S = CHUNK * KEY_VEC4S;
// A record's rows of `mixing` and `update`. A chunk has one such word for each thread.
const WEIGHT_WORDS = 2u * CHUNK;
const_assert CHUNK * WEIGHT_WORDS == THREADS;

var<workgroup> keys: array<vec4<f32>, 2u * CHUNK_VEC4S>;
var<workgroup> queries: array<vec4<f32>, CHUNK_VEC4S>;
var<workgroup> weights: array<f32, 2u * THREADS>;
// By token and thread: both channels' parts of S key, and then of S query.
var<workgroup> partials: array<vec4<f32>, CHUNK * THREADS>;
// By pair of channels and token, with a gap so that pairs start in different banks.
var<workgroup> residuals: array<vec2<f32>, PAIRS * (CHUNK + 1u)>;

// A thread's share of a chunk.
struct Fetched {
    keys: array<vec4<f32>, {{ passes | length }}>,
    queries: array<vec4<f32>, {{ passes | length }}>,
    weight: f32,
    // Those of its own token, and the decay over the whole chunk.
    values: vec2<f32>,
    decay: f32,
    chunk_decay: f32,
}

fn own_part() -> u32 { return thread / 2u % CHUNK; }
fn own_pair() -> u32 { return thread / (2u * CHUNK) * 2u + thread % 2u; }

// Past the span's end its last row is repeated, with weights of 0.
fn fetch(span: Span, done: u32, head: u32, channels: vec2<u32>) -> Fetched {
    let first = span.first + done;
    let last = span.first + span.rows - 1u;
    var fetched: Fetched;
{% for j in passes %}
    let row{{ j }} = min(first + (thread + {{ j }}u * THREADS) / KEY_VEC4S, last);
    fetched.keys[{{ j }}] = load_key4(row{{ j }}, head % KEY_HEADS, (thread + {{ j }}u * THREADS) % KEY_VEC4S);
    fetched.queries[{{ j }}] = load_query4(row{{ j }}, head % KEY_HEADS, (thread + {{ j }}u * THREADS) % KEY_VEC4S);
{% endfor %}
    let weight_row = first + thread / WEIGHT_WORDS;
    fetched.weight = select(0.0, load_f32(record_of(min(weight_row, last), head) + thread % WEIGHT_WORDS), weight_row <= last);
    let row = min(first + own_part(), last);
    let at = {{ x.base }} + row * {{ x.stride }} + channels;
    fetched.values = vec2(load_f32(at.x), load_f32(at.y));
    fetched.decay = load_f32(record_of(row, head) + DECAY_AT);
    fetched.chunk_decay = load_f32(record_of(min(first + CHUNK - 1u, last), head) + DECAY_AT);
    return fetched;
}

fn share(fetched: Fetched, buffer: u32) {
{% for j in passes %}
    if thread + {{ j }}u * THREADS < CHUNK_VEC4S {
        keys[buffer * CHUNK_VEC4S + thread + {{ j }}u * THREADS] = fetched.keys[{{ j }}];
        queries[thread + {{ j }}u * THREADS] = fetched.queries[{{ j }}];
    }
{% endfor %}
    weights[buffer * THREADS + thread] = fetched.weight;
}

fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn add_dots(sums: vec4<f32>, first: vec4<f32>, second: vec4<f32>, key: vec4<f32>, query: vec4<f32>) -> vec4<f32> {
    return vec4(add_dot(sums.x, first, key), add_dot(sums.y, second, key), add_dot(sums.z, first, query), add_dot(sums.w, second, query));
}

fn load_state4(at: u32, index: u32, position: u32) -> vec4<f32> {
    if position == 0u { return vec4(0.0); }
    let each = at + min(columns_of(index), vec4(KEY_SIZE - 1u));
    let words = vec4(state[each.x], state[each.y], state[each.z], state[each.w]);
    return select(vec4(0.0), bitcast<vec4<f32>>(words), columns_of(index) < vec4(KEY_SIZE));
}

fn store_state4(at: u32, index: u32, values: vec4<f32>) {
    let columns = columns_of(index);
{% for c in "xyzw" %}
    if columns.{{ c }} < KEY_SIZE { state[at + columns.{{ c }}] = bitcast<u32>(values.{{ c }}); }
{% endfor %}
}

fn run(group_id: vec3<u32>) {
    let span = span_at(group_id.y);
    let head = group_id.x / BLOCKS_PER_HEAD;
    let part = own_part();
    let in_head = 2u * (group_id.x % BLOCKS_PER_HEAD * PAIRS + own_pair()) + vec2(0u, 1u);
    let channels = head * HEAD_SIZE + min(in_head, vec2(HEAD_SIZE - 1u));
    let state_at = (span.state_index * WIDTH + channels) * KEY_SIZE;
    let residuals_at = own_pair() * (CHUNK + 1u);
{% for q in vec4s %}{% for c in "xy" %}
    var s{{ c }}{{ q }} = load_state4(state_at.{{ c }}, part + {{ q * chunk }}u, span.position);
{% endfor %}{% endfor %}
    var current = fetch(span, 0u, head, channels);
    var next = fetch(span, CHUNK, head, channels);
    share(current, 0u);
    workgroupBarrier();

    for (var done = 0u; done < span.rows; done += CHUNK) {
        let buffer = done / CHUNK % 2u;
        let keys_at = buffer * CHUNK_VEC4S + part;
{% for t in range(chunk) %}
        var sums{{ t }} = vec4(0.0);
{% for q in vec4s %}
{% set at = t * key_vec4s + q * chunk %}
        sums{{ t }} = add_dots(sums{{ t }}, sx{{ q }}, sy{{ q }}, keys[keys_at + {{ at }}u], queries[part + {{ at }}u]);
{% endfor %}
        partials[{{ t }}u * THREADS + thread] = sums{{ t }};
{% endfor %}
        workgroupBarrier();

        // Each thread starts at its own part, so that no two read the same bank.
        let carried = current.decay * ({% for other in range(chunk) %}{{ " + " if other > 0 else "" }}partials[part * THREADS + (thread ^ {{ 2 * other }}u)]{% endfor %});
        residuals[residuals_at + part] = current.values - carried.xy;
        let chunk_decay = current.chunk_decay;
        share(next, 1u - buffer);
        current = next;
        next = fetch(span, done + 2u * CHUNK, head, channels);
        workgroupBarrier();

        let weights_at = buffer * THREADS;
        var result = carried.zw;
{% for s in range(chunk) %}
        let r{{ s }} = residuals[residuals_at + {{ s }}u];
        if {{ s }}u <= part { result += weights[weights_at + part * WEIGHT_WORDS + {{ s }}u] * r{{ s }}; }
{% endfor %}
{% for c in "xy" %}
        if done + part < span.rows && in_head.{{ c }} < HEAD_SIZE {
            store_f32({{ out }} + (span.first + done + part) * WIDTH + channels.{{ c }}, {{ scale }} * result.{{ c }});
        }
{% endfor %}
{% for q in vec4s %}{% for c in "xy" %}
        s{{ c }}{{ q }} *= chunk_decay;
{% endfor %}{% endfor %}
{% for t in range(chunk) %}
        let u{{ t }} = {% for s in range(t + 1) %}{{ " + " if s > 0 else "" }}weights[weights_at + {{ t }}u * WEIGHT_WORDS + UPDATE_AT + {{ s }}u] * r{{ s }}{% endfor %};
{% for q in vec4s %}
        let key{{ t }}_{{ q }} = keys[keys_at + {{ t * key_vec4s + q * chunk }}u];
{% for c in "xy" %}
        s{{ c }}{{ q }} = fma(vec4(u{{ t }}.{{ c }}), key{{ t }}_{{ q }}, s{{ c }}{{ q }});
{% endfor %}
{% endfor %}
{% endfor %}
    }
{% for c in "xy" %}
    if in_head.{{ c }} < HEAD_SIZE {
{% for q in vec4s %}
        store_state4(state_at.{{ c }}, part + {{ q * chunk }}u, s{{ c }}{{ q }});
{% endfor %}
    }
{% endfor %}
}
