{# The part of the chunked Gated DeltaNet that needs no state, so that all chunks run at once.
   `scans/delta_chunk.wgsl` has the formulas.

   y is a chunk of a span, and x a key head. Thread (t, s) has row t and column s of each CHUNK x
   CHUNK matrix. It takes the dot products once, and then for each value head that uses this key head
   it solves column s of T, down to row t, by forward substitution in its own registers.

                  s = 0   1   2  ..   7
       t = 0         t0                       Threads above the diagonal store zeros.
       t = 1         t8  t9
       t = 2        t16 t17 t18

   Shared memory is the chunk's keys and queries, 8 KiB for heads of 128, and two such matrices. #}
{% include "span_blocks.wgsl" %}
{% include "scans/delta_chunk.wgsl" %}
// Odd, so that different tokens' rows start in different banks.
const STRIDE = KEY_VEC4S + 1u;

var<workgroup> keys: array<vec4<f32>, CHUNK * STRIDE>;
var<workgroup> queries: array<vec4<f32>, CHUNK * STRIDE>;
// beta[t] * decay(s, t) * dot(key[t], key[s])
var<workgroup> overlaps: array<f32, CHUNK * CHUNK>;
// decay(s, t) * dot(query[t], key[s])
var<workgroup> scores: array<f32, CHUNK * CHUNK>;

{% for input in scalar_inputs %}
fn load_{{ input.name }}(row: u32, head: u32) -> f32 { return load_f32({{ input.base }} + row * {{ input.stride }} + head); }
{% endfor %}

// decay(s, t), decay(-1, t) and decay(t, last). Each has its own sum, because a difference of
// running sums would cancel.
fn decays_of(first_row: u32, last: u32, head: u32, t: u32, s: u32) -> vec3<f32> {
    var sums = vec3(0.0);
{% for j in range(chunk) %}
    sums += select(
        vec3(0.0),
        vec3(load_log_decay(first_row + min({{ j }}u, last), head)),
        vec3(s < {{ j }}u && {{ j }}u <= t, {{ j }}u <= t, t < {{ j }}u && {{ j }}u <= last),
    );
{% endfor %}
    return exp(sums);
}

fn run(group_id: vec3<u32>) {
    let index = span_of_block(group_id.y, CHUNK);
    let span = span_at(index);
    let done = (group_id.y - first_block(index, CHUNK)) * CHUNK;
    if done >= span.rows { return; }
    let first_row = span.first + done;
    let last = min(CHUNK, span.rows - done) - 1u;
    for (var i = thread; i < CHUNK * KEY_VEC4S; i += THREADS) {
        let row = first_row + min(i / KEY_VEC4S, last);
        keys[i / KEY_VEC4S * STRIDE + i % KEY_VEC4S] = load_key4(row, group_id.x, i % KEY_VEC4S);
        queries[i / KEY_VEC4S * STRIDE + i % KEY_VEC4S] = load_query4(row, group_id.x, i % KEY_VEC4S);
    }
    workgroupBarrier();

    let t = thread / CHUNK;
    let s = thread % CHUNK;
    var key_products = vec4(0.0);
    var query_products = vec4(0.0);
    for (var i = 0u; i < KEY_VEC4S; i++) {
        let key = keys[s * STRIDE + i];
        key_products += keys[t * STRIDE + i] * key;
        query_products += queries[t * STRIDE + i] * key;
    }

    for (var head = group_id.x; head < HEADS; head += KEY_HEADS) {
        let decays = decays_of(first_row, last, head, t, s);
        let beta = load_beta(first_row + min(s, last), head);
        overlaps[thread] = load_beta(first_row + min(t, last), head) * decays.x * dot(key_products, vec4(1.0));
        scores[thread] = decays.x * dot(query_products, vec4(1.0));
        workgroupBarrier();

        var mixing = 0.0;
        var update = 0.0;
{% for j in range(chunk) %}
        let solved{{ j }} = select(0.0, beta, s == {{ j }}u){% for i in range(j) %} - overlaps[{{ j * chunk + i }}] * solved{{ i }}{% endfor %};
        if s <= {{ j }}u && {{ j }}u <= t {
            mixing += scores[t * CHUNK + {{ j }}u] * solved{{ j }};
            update = solved{{ j }};
        }
{% endfor %}
        if t <= last {
            let record = record_of(first_row + t, head);
            store_f32(record + s, mixing);
            store_f32(record + UPDATE_AT + s, decays.z * update);
            if s == 0u { store_f32(record + DECAY_AT, decays.y); }
        }
        workgroupBarrier();
    }
}
