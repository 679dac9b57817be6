{# In a step of one token, attention itself does the norms, rope and KV cache write that come before it.

   Each team of threads computes one of the workgroup's query heads, straight into shared memory.
   The split that ends the context then computes the new key and value, and writes them to the cache
   before it reads any. If several workgroups share a KV head, each writes the same bytes.

   A head is first encoded in `new_head`, and then every thread stores the very vec4s that it will use.
   A barrier would not do: on Vulkan it shows a thread others' stores only in a coherent buffer, whose
   loads all bypass the nearest cache. #}
{% from "kv_cache.wgsl" import kv_vec4s, kv_writer %}
{% include "fused_bodies.wgsl" %}

fn share_query(chunk: Chunk, x: vec4<f32>) {
    if thread / TEAM < HEADS && chunk.first < 4u * KEY_VEC4S {
        queries[thread / TEAM * QUERY_VEC4S + chunk.first / 4u] = {{ scale }} * masked(x, chunk);
    }
}

{% set first_kv = 0 if x is defined else 1 %}
{% if kernels | length > first_kv %}
var<workgroup> new_head: array<u32, {{ [key.words, value.words] | max }}>;

{% for part, kv, readers in [("key", key, "KEY_THREADS"), ("value", value, "VALUE_THREADS")] %}
{{ kv_writer("encode_" ~ part, "new_head", kv) }}
fn store_{{ part }}_vec4(at: u32, i: u32) {
    // The padding after a quantised head's scales is never encoded.
    let is_used = 4u * i + vec4(0u, 1u, 2u, 3u) < vec4({{ kv.used_words }}u);
    let words = vec4(new_head[4u * i], new_head[4u * i + 1u], new_head[4u * i + 2u], new_head[4u * i + 3u]);
    {{ part }}_cache[at + i] = select(vec4(0u), words, is_used);
}

fn write_{{ part }}(head: u32) {
    encode_{{ part }}(0u);
    workgroupBarrier();
    let at = (kv_position(0u, {{ pool }}) * KV_HEADS + head) * {{ kv.words // 4 }}u;
    for (var vec8 = thread % {{ readers }}; vec8 < {{ kv.vec8s }}u; vec8 += {{ readers }}) {
        {{ kv_vec4s("store_" ~ part ~ "_vec4", kv) }}
    }
}

{% endfor %}
{% endif %}
fn prologue(group_id: vec3<u32>, first_head: u32) {
{% if x is not defined %}
    fused0(0u, min(first_head + thread / TEAM, GQA_RATIO * KV_HEADS - 1u));
{% endif %}
{% if kernels | length > first_kv %}
    let context = context_of(0u, 1u, group_id.z);
    if context.first_page < context.end_page && context.end_page * PAGE >= context.high {
{% for index in range(first_kv, kernels | length) %}
        fused{{ index }}(0u, group_id.x / BLOCKS_PER_KV_HEAD);
{% endfor %}
    }
{% endif %}
}
