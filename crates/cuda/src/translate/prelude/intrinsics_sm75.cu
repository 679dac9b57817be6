// Turing has only smaller shapes, whose fragments are parts of the larger ones', and no asynchronous copies.

template <class A, class B, class C> HELPER C mma_f16(A a, B b, C c) {
#pragma unroll
    for (u32 k = 0u; k < 2u; k++) {
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(c.v[0]), "+f"(c.v[1]), "+f"(c.v[2]), "+f"(c.v[3])
                     : "r"(a.v[2u * k]), "r"(a.v[2u * k + 1u]), "r"(b.v[k]));
    }
    return c;
}

template <class C> HELPER C mma_i8_rows(u32 upper, u32 lower, u32 b, C c) {
    C d;
#pragma unroll
    for (u32 i = 0u; i < 4u; i += 2u) {
        asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %5};"
                     : "=r"(d.v[i]), "=r"(d.v[i + 1u])
                     : "r"(i == 0u ? upper : lower), "r"(b), "r"(c.v[i]), "r"(c.v[i + 1u]));
    }
    return d;
}

template <class A, class C> HELPER C mma_i8_k16(A a, u32 b, C c) { return mma_i8_rows(a.v[0], a.v[1], b, c); }

template <class A, class B, class C> HELPER C mma_i8_k32(A a, B b, C c) {
    return mma_i8_rows(a.v[2], a.v[3], b.v[1], mma_i8_rows(a.v[0], a.v[1], b.v[0], c));
}

struct Unit { alignas(16) u32 v[4]; };

HELPER void copy_async(void* to, const void* from, bool is_wanted) {
    Unit unit = {};
    if (is_wanted) unit = *(const Unit*)from;
    *(Unit*)to = unit;
}

HELPER void commit_copies() {}

template <int pending> HELPER void wait_for_copies() {}
