// WGSL's 16 x 16 cooperative matrices, on ldmatrix and mma.sync.
//
// A warp holds a matrix as four 8 x 8 quarters, the unit that ldmatrix loads. In each quarter, lane
// 4g + t has elements 2t and 2t + 1 of line g. mma.m16n8k16 yields 16 x 8, so a matmul takes two.
//
//     quarters       lanes in one quarter, two elements each
//     +---+---+      line 0:   0  0  1  1  2  2  3  3
//     | 0 | 2 |      line 1:   4  4  5  5  6  6  7  7
//     +---+---+       ...
//     | 1 | 3 |      line 7:  28 28 29 29 30 30 31 31
//     +---+---+

// One register, two f16, per quarter. A line is a row of an A fragment, and a column of a B one.
struct Fragment { u32 v[4]; };
// Two f32 per quarter. A line is a row.
struct Accumulator { f32 v[8]; };

// Each lane names one line of one quarter, which must be aligned to 16 bytes.
HELPER u32 line_address(const f16* first, u32 stride, bool row_major) {
    u32 lane = threadIdx.x & 31u, down = lane & 8u, across = (lane >> 4) * 8u;
    u32 offset = row_major ? ((lane & 7u) + down) * stride + across : ((lane & 7u) + across) * stride + down;
    return (u32)__cvta_generic_to_shared(first + offset);
}

HELPER Fragment load_fragment(const f16* first, u32 stride, bool row_major, bool left) {
    Fragment m;
    u32 address = line_address(first, stride, row_major);
    if (left == row_major) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.v[0]), "=r"(m.v[1]), "=r"(m.v[2]), "=r"(m.v[3])
                     : "r"(address)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.v[0]), "=r"(m.v[1]), "=r"(m.v[2]), "=r"(m.v[3])
                     : "r"(address)
                     : "memory");
    }
    return m;
}

HELPER u32 accumulator_offset(u32 i, u32 stride, bool row_major) {
    u32 lane = threadIdx.x & 31u;
    u32 row = (lane >> 2) + (i & 2u) * 4u, column = (lane & 3u) * 2u + (i & 1u) + (i & 4u) * 2u;
    return row_major ? row * stride + column : column * stride + row;
}

HELPER Accumulator load_accumulator(const f32* first, u32 stride, bool row_major) {
    Accumulator m;
#pragma unroll
    for (u32 i = 0u; i < 8u; i++) m.v[i] = first[accumulator_offset(i, stride, row_major)];
    return m;
}

HELPER void store_accumulator(Accumulator m, f32* first, u32 stride, bool row_major) {
#pragma unroll
    for (u32 i = 0u; i < 8u; i++) first[accumulator_offset(i, stride, row_major)] = m.v[i];
}

HELPER Accumulator multiply_add(Fragment a, Fragment b, Accumulator c) {
#pragma unroll
    for (u32 n = 0u; n < 2u; n++) {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(c.v[4u * n]), "+f"(c.v[4u * n + 1u]), "+f"(c.v[4u * n + 2u]), "+f"(c.v[4u * n + 3u])
                     : "r"(a.v[0]), "r"(a.v[1]), "r"(a.v[2]), "r"(a.v[3]), "r"(b.v[2u * n]), "r"(b.v[2u * n + 1u]));
    }
    return c;
}
