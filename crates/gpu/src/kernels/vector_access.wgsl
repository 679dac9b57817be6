{# Vectorised (16-byte) loads and stores on an array of scalars. `index` counts 16-byte units. WGSL
   can only spell them scalar by scalar. The translation to CUDA C recognises the prefixes
   `load_vec4_` and `store_vec4_`, and makes each call one instruction. #}
{% macro vec4_accessors(name) %}
fn load_vec4_{{ name }}(index: u32) -> vec4<u32> { return vec4({% for c in range(4) %}{{ name }}[4u * index + {{ c }}u], {% endfor %}); }

fn store_vec4_{{ name }}(index: u32, words: vec4<u32>) {
{% for c in range(4) %}
    {{ name }}[4u * index + {{ c }}u] = words[{{ c }}];
{% endfor %}
}
{% endmacro %}

{# An f16 array in shared memory, which is written eight values at a time. #}
{% macro shared_f16_tile(name, length) %}
var<workgroup> {{ name }}: array<f16, {{ length }}>;

fn store_vec4_{{ name }}(index: u32, words: vec4<u32>) {
{% for c in range(8) %}
    {{ name }}[8u * index + {{ c }}u] = bitcast<vec2<f16>>(words[{{ c // 2 }}])[{{ c % 2 }}];
{% endfor %}
}
{% endmacro %}
