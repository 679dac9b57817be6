{# NVIDIA's instructions, as functions that `translate/intrinsics.rs` replaces by name. The bodies
   here only tell the validator which arrays each one uses. All of them work from sm_75 on.

   Every lane of a warp must reach an `mma` or a `load_matrices` together. Lane 4g + t holds, of
   D = A B + C with A of 16 x k and B of k x 8:

                     a[0]       a[1]        a[2]       a[3]        b[0]        b[1]
       line          row g      row g + 8   row g      row g + 8   column g    column g
       mma_f16       k = 2t, 2t + 1         k = 8 + 2t, 8 + 2t + 1 as a[0]     as a[2]
       mma_i8_k32    k = 4t .. 4t + 3       k = 16 + 4t ..         as a[0]     as a[2]
       mma_i8_k16    k = 4t .. 4t + 3                              as a[0]

       c[0], c[1]    row g, columns 2t and 2t + 1;    c[2], c[3]    likewise of row g + 8

   An array may be of scalars or of `vec4<u32>`. Either way an index counts 16-byte units.

   A kernel that declares the constant `KEEPS_LOOPS_ROLLED` has none of its loops unrolled. #}
{% macro registers() %}
fn mma_f16(a: vec4<u32>, b: vec2<u32>, c: vec4<f32>) -> vec4<f32> { return c; }
fn mma_i8_k32(a: vec4<u32>, b: vec2<u32>, c: vec4<i32>) -> vec4<i32> { return c; }
fn mma_i8_k16(a: vec2<u32>, b: u32, c: vec4<i32>) -> vec4<i32> { return c; }
// Within 2 ulp, and 0 where the result would be subnormal.
fn fast_exp2(x: f32) -> f32 { return x; }
{% endmacro %}

{# `ldmatrix`: four matrices of 8 rows of 16 bytes, from shared memory. Lanes 8i to 8i + 7 name the
   rows of matrix i, and lane 4g + t gets in component i word t of its row g. Transposed, it gets
   16-bit element g of rows 2t and 2t + 1. #}
{% macro matrix_loads(name) %}
fn load_matrices_{{ name }}(index: u32) -> vec4<u32> { _ = {{ name }}[0]; return vec4(0u); }
fn load_transposed_{{ name }}(index: u32) -> vec4<u32> { _ = {{ name }}[0]; return vec4(0u); }
{% endmacro %}

{# `cp.async`: 16 bytes from a buffer to shared memory, or zeros if `is_wanted` is false. Even then
   `source` must be inside its buffer. On sm_75 the copy is made at once. #}
{% macro async_copy(target, buffer) %}
fn copy_async_{{ target }}_from_{{ buffer }}(index: u32, source: u32, is_wanted: bool) { _ = {{ target }}[0]; _ = {{ buffer }}[0]; }
{% endmacro %}

{# `commit_copies` closes a group of this thread's copies, and `wait_for_copies_N` waits until at
   most its latest N groups are under way. Other threads see the bytes only after a barrier. #}
{% macro copy_groups() %}
fn commit_copies() {}
{% for pending in range(4) %}
fn wait_for_copies_{{ pending }}() {}
{% endfor %}
{% endmacro %}
