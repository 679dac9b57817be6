{# Fused row-wise ops: everything between the matmuls, attention and scans. Norms, rope, activations,
   residual adds, KV cache writes and the quantising of matmul inputs pass their values to each other
   in registers. Each body in `fused_bodies.wgsl` is a list of calls of `fused_ops.wgsl`.

   y is the row. A row is cut into segments, one for each workgroup: a head or norm group if an op
   needs one whole, and otherwise up to 1024 values. One dispatch can hold several independent fused
   kernels, such as those for Q, K and V, whose segments follow each other along x.

       x:        | kernel 0: Q's heads     | kernel 1: K's heads | kernel 2: V's heads |
                 | segment | segment | ..  |
                /           \
               | t0 t0 t0 t0  t1 t1 t1 t1  ..  t255 | t0 t0 t0 t0  ..
               |<------------- chunk 0 ------------>|<-- chunk 1 ..

   A thread holds a vec4 of each chunk, so loads and stores coalesce. Only rope and KV cache writes
   need other threads' values, which they get through `shared_segment`. #}
{% include "fused_bodies.wgsl" %}
{% include "merge_splits.wgsl" %}

fn run(group_id: vec3<u32>) {
{% for kernel in kernels %}
    if group_id.x - {{ kernel.first }}u < {{ kernel.segments }}u { fused{{ loop.index0 }}(group_id.y, group_id.x - {{ kernel.first }}u); }
{% endfor %}
}
