{# Dequantises some rows of a shard to f16, for a library's matrix product. A thread takes one group,
   and stores its 64 bytes. Rows are padded with zeros to whole groups, and follow each other.

       | row 0: group 0 | group 1 | .. | row 1: group 0 | ..
       |       t0       |   t1    | .. |    t(GROUPS)   | ..
   #}
{% from "vector_access.wgsl" import vec4_accessors %}
{% include "formats/decoders.wgsl" %}
{{ vec4_accessors("matmul_inputs") }}
const GROUPS = {{ groups }}u;

fn run(group_id: vec3<u32>) {
    load_tables();
    let index = group_id.x * THREADS + thread;
    if index / GROUPS >= {{ rows }} { return; }
    let weights = w0_load_group({{ first_row }} + index / GROUPS, index % GROUPS);
{% for i in range(group_size // 8) %}
    store_vec4_matmul_inputs(
        {{ out }} + GROUP_SIZE / 8u * index + {{ i }}u,
        pack_f16x8(w0_dequantise4(weights, {{ 2 * i }}u), w0_dequantise4(weights, {{ 2 * i + 1 }}u)),
    );
{% endfor %}
}
