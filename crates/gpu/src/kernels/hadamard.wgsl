{# The Walsh-Hadamard transform in a fused kernel, without its scale. It has a butterfly for each bit
   of a value's index in its block, and the bit says where the partner is:

       index:   | chunk | subgroup | lane | component |
                    |        |        |        +-- in the thread's own vec4
                    |        |        +----------- a shuffle away
                    |        +-------------------- in shared memory, all these bits at once
                    +----------------------------- in another of its registers; `mixing.rs` writes these

   So shared memory holds one chunk, however long the block is. #}
var<workgroup> exchanged: array<vec4<f32>, THREADS>;

// The butterflies within one chunk. The whole workgroup must call it.
fn hadamard_chunk(values: vec4<f32>, block: u32) -> vec4<f32> {
    var x = values;
    if block > 1u { x = x.xxzz + vec4(1.0, -1.0, 1.0, -1.0) * x.yyww; }
    if block > 2u { x = x.xyxy + vec4(1.0, 1.0, -1.0, -1.0) * x.zwzw; }
    // The threads that share a block.
    let size = clamp(block / 4u, 1u, TEAM);
{% for bit in range(7) if subgroups and 2 ** bit < subgroups[1] %}
    if {{ 2 ** bit }}u < min(size, subgroup_size) {
        x = subgroupShuffleXor(x, {{ 2 ** bit }}u) + select(1.0, -1.0, (thread & {{ 2 ** bit }}u) != 0u) * x;
    }
{% endfor %}
    if size > subgroup_size {
        workgroupBarrier();
        exchanged[thread] = x;
        workgroupBarrier();
        let first = thread - thread % size + thread % subgroup_size;
        x = vec4(0.0);
        for (var other = 0u; other < size; other += subgroup_size) {
            x += select(1.0, -1.0, countOneBits(other & thread) % 2u == 1u) * exchanged[first + other];
        }
    }
    return x;
}
