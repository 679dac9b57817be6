{# The end of every kernel: the entry point, which calls the family's `run`. #}
@compute @workgroup_size({{ threads }})
fn main(
    @builtin(local_invocation_index) local_index: u32,
    @builtin(workgroup_id) group_id: vec3<u32>,
{% if subgroups and subgroups[0] != subgroups[1] %}
    @builtin(subgroup_size) actual_subgroup_size: u32,
{% endif %}
) {
    thread = local_index;
{% if subgroups and subgroups[0] != subgroups[1] %}
    subgroup_size = actual_subgroup_size;
{% endif %}
    run(slice_origin() + group_id);
}
