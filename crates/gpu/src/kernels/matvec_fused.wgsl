{# A mat-vec for one token that also does the row-wise ops on either side of it; see `merge.rs`.

       every workgroup:   add, norm, quantise --> shared memory --> 32 outputs --> activation, quantise
                          `fused0`                                  of each part   `fused1`, if any

   The prologue is repeated by every workgroup, and only the first stores what other kernels need,
   such as the residual. The main loop is that of `matvec.wgsl`: 8 teams of 32 threads take 4 outputs
   each. 32 outputs are one group of the next matmul's input, so an epilogue can quantise them. For
   it, a workgroup computes the same 32 outputs of each part, such as gate and up.

   In shared memory the input is [vec4 of the group][group], with rows of odd length. Neighbouring
   threads then meet different banks, both as the prologue writes a group's vec4s and as the main loop
   reads neighbouring groups. #}
{% from "reduce.wgsl" import reduction %}
{% from "vector_access.wgsl" import vec4_accessors %}
{% include "matmul_common.wgsl" %}
{% include "fused_bodies.wgsl" %}
{% include "matvec_rows.wgsl" %}
{{ reduction("row_sum", "vec4<f32>", threads_per_row, subgroups) }}
const RESIDENT_WORKGROUPS = 2u;
const INPUT_STRIDE = GROUPS | 1u;

var<private> is_first_workgroup: bool;

{% if shares_f32 %}
var<workgroup> shared_f32: array<vec4<f32>, GROUP_VEC4S * INPUT_STRIDE>;

fn input_f32(x: u32, index: u32, q: u32) -> vec4<f32> { return shared_f32[q * INPUT_STRIDE + index]; }
{% endif %}
{% if shares_int8 %}
var<workgroup> shared_int8: array<u32, GROUP_VEC4S * INPUT_STRIDE>;
var<workgroup> shared_scales: array<f32, GROUPS>;
{{ vec4_accessors("shared_int8") }}
fn input_int8(x: u32, index: u32, half: u32) -> vec4<u32> { return load_vec4_shared_int8(half * INPUT_STRIDE + index); }
fn input_scale(x: u32, index: u32) -> f32 { return shared_scales[index]; }
{% endif %}

fn share_input(segment: Segment, chunk: Chunk, values: vec4<f32>) {
    let x = masked(values, chunk);
    let index = chunk.first / GROUP_SIZE;
    let q = chunk.first / 4u % GROUP_VEC4S;
{% if shares_int8 %}
    let scale = group_scale(x);
{% endif %}
    if index >= GROUPS { return; }
{% if shares_f32 %}
    shared_f32[q * INPUT_STRIDE + index] = x;
{% endif %}
{% if shares_int8 %}
    shared_int8[4u * (q / 4u * INPUT_STRIDE + index) + q % 4u] = quantise(x, scale);
    if q == 0u { shared_scales[index] = scale; }
{% endif %}
}

// The sum of output `first` + `lane`, in each team's first four threads.
fn own_sum(part: vec4<f32>) -> f32 {
    let sums = row_sum(part);
    let two = select(sums.xy, sums.zw, thread % THREADS_PER_ROW >= 2u);
    return select(two.x, two.y, thread % 2u == 1u);
}

{% if parts is defined %}
var<workgroup> part_values: array<f32, {{ parts | length }}u * GROUP_SIZE>;

fn load_part(part: u32, chunk: Chunk) -> vec4<f32> {
    let at = part * GROUP_SIZE + chunk.in_segment;
    return vec4(part_values[at.x], part_values[at.y], part_values[at.z], part_values[at.w]);
}
{% endif %}

fn run(group_id: vec3<u32>) {
    is_first_workgroup = group_id.x == 0u;
    load_tables();
    fused0(0u, 0u);
    workgroupBarrier();
    let lane = thread % THREADS_PER_ROW;
    let in_block = thread / THREADS_PER_ROW * ROWS_PER_THREAD;
{% if parts is defined %}
{% for part in parts %}
    {
        let block = output_block({{ shards[part.shard].first_block }}, GROUP_SIZE, 0u);
        let first = {{ part.first }} + group_id.x * GROUP_SIZE + in_block;
        let sum = own_sum(w{{ part.shard }}_multiply(block, first, array(0u))[0]);
        if lane < ROWS_PER_THREAD {
            part_values[{{ loop.index0 }}u * GROUP_SIZE + in_block + lane] = finish_output(block, min(first + lane, block.outputs - 1u), sum);
        }
    }
{% endfor %}
    workgroupBarrier();
    fused1(0u, group_id.x);
{% else %}
    let block = output_block(group_id.x, GROUP_SIZE, 0u);
    let first = block.first + in_block;
    var sums = Sums();
{% for shard in shards %}
    if block.shard == {{ loop.index0 }}u { sums = w{{ loop.index0 }}_multiply(block, first, array(0u)); }
{% endfor %}
    let sum = own_sum(sums[0]);
    if lane < ROWS_PER_THREAD { store_output(block, 0u, first + lane, sum); }
{% endif %}
}
