{# The functions `fused0`, `fused1` and so on, which `lower/builder/fused/body` writes. In each, a
   team of threads computes segment `index` of a row. The whole workgroup must call it. #}
{% from "kv_cache.wgsl" import kv_writer %}
{% include "activations.wgsl" %}
{% include "fused_ops.wgsl" %}
{% if has_hadamard %}
{% include "hadamard.wgsl" %}
{% endif %}

{% for write in kv_writes %}
{{ kv_writer("write_" ~ write.buffer, write.buffer, write.kv) }}
{% endfor %}

{% for kernel in kernels %}
fn fused{{ loop.index0 }}(row: u32, index: u32) {
    let segment = segment_at(index, {{ kernel.run }}u, {{ kernel.segment }}u, {{ kernel.segments_per_run }}u);
{% for statement in kernel.body %}
    {{ statement }}
{% endfor %}
}

{% endfor %}
