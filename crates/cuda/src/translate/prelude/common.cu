typedef unsigned int u32;
typedef int i32;
typedef float f32;
// Only stored: arithmetic converts it to f32.
typedef unsigned short f16;

#define HELPER static __device__ __forceinline__

template <class T> HELPER T minimum(T a, T b) { return b < a ? b : a; }
template <class T> HELPER T maximum(T a, T b) { return a < b ? b : a; }

// WGSL defines the divisions that C leaves undefined as divisions by 1.
HELPER u32 divisor(u32, u32 b) { return b == 0u ? 1u : b; }
HELPER i32 divisor(i32 a, i32 b) { return b == 0 || (b == -1 && (u32)a == 0x80000000u) ? 1 : b; }

template <class T> HELPER T extract_bits(T x, u32 offset, u32 count) {
    offset = minimum(offset, 32u);
    count = minimum(count, 32u - offset);
    return count == 0u ? (T)0 : (T)((u32)x << (32u - offset - count)) >> (32u - count);
}

template <class T> HELPER T insert_bits(T x, T bits, u32 offset, u32 count) {
    offset = minimum(offset, 32u);
    count = minimum(count, 32u - offset);
    if (count == 0u) return x;
    u32 mask = 0xffffffffu >> (32u - count) << offset;
    return (T)(((u32)x & ~mask) | (((u32)bits << offset) & mask));
}
