{# Embedding lookup. y is the token, and a thread dequantises one group of 32 values of its row.

       table row:  | group 0 | group 1 | .. | group 63 | group 64 | ..
                   |   t0    |   t1    | .. |   t63    |   t0     | ..
                   |<-------- workgroup x = 0 -------->|<-- x = 1 ..

   A table in several shards has a dispatch for each, which skips the tokens of the others. #}
{% include "formats/decoders.wgsl" %}

fn run(group_id: vec3<u32>) {
    load_tables();
    let row = group_id.y;
    let index = group_id.x * THREADS + thread;
    let entry = row_field(row, {{ lookup_field }}) - {{ first_row }};
    if entry >= {{ rows }} || GROUP_SIZE * index >= {{ inputs }}u { return; }
    let weights = w0_load_group(entry, index);
    for (var q = 0u; q < GROUP_VEC4S; q++) {
        let values = w0_dequantise4(weights, q);
        let column = GROUP_SIZE * index + 4u * q;
{% for c in range(4) %}
        if column + {{ c }}u < {{ inputs }}u { store_f32({{ out }} + row * {{ inputs }}u + column + {{ c }}u, values[{{ c }}]); }
{% endfor %}
    }
}
