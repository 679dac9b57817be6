// The intrinsics that are the same on every GPU with tensor cores. `intrinsics.wgsl` describes them.
// They are templates because vector types are declared later.

template <class V> HELPER V load_quarters(const void* row) {
    V m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.v[0]), "=r"(m.v[1]), "=r"(m.v[2]), "=r"(m.v[3])
                 : "r"((u32)__cvta_generic_to_shared(row))
                 : "memory");
    return m;
}

template <class V> HELPER V load_transposed(const void* row) {
    V m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.v[0]), "=r"(m.v[1]), "=r"(m.v[2]), "=r"(m.v[3])
                 : "r"((u32)__cvta_generic_to_shared(row))
                 : "memory");
    return m;
}

HELPER f32 fast_exp2(f32 x) {
    f32 power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}
