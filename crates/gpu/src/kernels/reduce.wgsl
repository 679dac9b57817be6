{# Defines `name`, an all-reduce (sum, or maximum) over each aligned run of `size` threads. `size` is
   a power of two. It may contain barriers, so the whole workgroup must call it.

   Butterfly shuffles reduce as far as the subgroup reaches. If the run is wider than that, the
   subgroups' results meet in shared memory, and every thread combines them in the same order.

       size 8, subgroups of 4     t0  t1  t2  t3 | t4  t5  t6  t7
       shuffle, xor 1              \__/    \__/  |  \__/    \__/
       shuffle, xor 2                \______/    |    \______/
       shared memory                     \________________/

   `subgroups` is the smallest and largest subgroup size, or empty if there are no shuffles. #}
{% macro reduction(name, type, size, subgroups, maximum=false) %}
{% set spans_subgroups = size > (subgroups[0] if subgroups else 1) %}
{% set combine = "max" if maximum else name ~ "_add" %}
{% if spans_subgroups %}
var<workgroup> {{ name }}_partials: array<{{ type }}, THREADS>;
{% endif %}
{% if not maximum %}
fn {{ combine }}(a: {{ type }}, b: {{ type }}) -> {{ type }} { return a + b; }
{% endif %}
fn {{ name }}(x: {{ type }}) -> {{ type }} {
    var total = x;
{# Enough for subgroups of 128, the largest that WGSL allows. #}
{% for distance in [1, 2, 4, 8, 16, 32, 64] if subgroups and distance < size and distance < subgroups[1] %}
    if {{ distance }}u < subgroup_size { total = {{ combine }}(total, subgroupShuffleXor(total, {{ distance }}u)); }
{% endfor %}
{% if spans_subgroups %}
    if {{ size }}u > subgroup_size {
        workgroupBarrier();
        {{ name }}_partials[thread] = total;
        workgroupBarrier();
        let first = thread - thread % {{ size }}u;
        total = {{ name }}_partials[first];
        for (var other = subgroup_size; other < {{ size }}u; other += subgroup_size) {
            total = {{ combine }}(total, {{ name }}_partials[first + other]);
        }
    }
{% endif %}
    return total;
}
{% endmacro %}
