{# What the two kernels of the chunked Gated DeltaNet share. It is the WY form of the delta rule: a
   chunk's rank-one updates of a head's state S become one, through a triangular matrix.

   With decay(s, t) = exp(log_decay[s + 1] + .. + log_decay[t]), and S the state before the chunk,
   token t adds the outer product of key[t] and

       u[t] = beta[t] * (r[t] - sum over s < t of decay(s, t) * dot(key[t], key[s]) * u[s])
       r[t] = value[t] - decay(-1, t) * S key[t]

   That is a triangular system, u = T r, and T (the UT transform) does not depend on S. So

       y[t] = scale * (decay(-1, t) * S query[t] + sum over s <= t of mixing[t][s] * r[s])
       S    = decay(-1, last) * S + sum over s <= t of update[t][s] * outer(r[s], key[t])

       mixing[t][s] = sum over s <= j <= t of decay(j, t) * dot(query[t], key[j]) * T[j][s]
       update[t][s] = decay(t, last) * T[t][s]

   `delta_chunk_solve.wgsl` finds these for all chunks at once, and `delta_chunk_scan.wgsl` carries
   S through them. Nothing divides by a decay, so one that underflows to 0 does no harm. The first
   leaves the second a record for each token t and value head:

       | mixing[t][0 .. CHUNK] | update[t][0 .. CHUNK] | decay(-1, t) |

   A key or query is held as vec4s whose components are KEY_VEC4S apart, so that neighbouring
   threads load neighbouring words at any alignment. #}
const CHUNK = {{ chunk }}u;
const HEADS = {{ heads }}u;
const KEY_HEADS = {{ vector_heads }}u;
const KEY_SIZE = {{ state_size }}u;
const KEY_VEC4S = {{ key_vec4s }}u;
const UPDATE_AT = CHUNK;
const DECAY_AT = 2u * CHUNK;

fn record_of(row: u32, head: u32) -> u32 { return {{ records }} + (row * HEADS + head) * {{ record_words }}u; }

fn columns_of(index: u32) -> vec4<u32> { return index + KEY_VEC4S * vec4(0u, 1u, 2u, 3u); }

{% for input in vector_inputs %}
fn load_{{ input.name }}4(row: u32, key_head: u32, index: u32) -> vec4<f32> {
    let start = {{ input.base }} + row * {{ input.stride }} + key_head * KEY_SIZE;
{% if state_size == 4 * key_vec4s %}
    let at = start + columns_of(index);
    return vec4(load_f32(at.x), load_f32(at.y), load_f32(at.z), load_f32(at.w));
{% else %}
    let at = start + min(columns_of(index), vec4(KEY_SIZE - 1u));
    return select(vec4(0.0), vec4(load_f32(at.x), load_f32(at.y), load_f32(at.z), load_f32(at.w)), columns_of(index) < vec4(KEY_SIZE));
{% endif %}
}

{% endfor %}
