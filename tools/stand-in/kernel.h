// What NVRTC and mcc give a kernel without headers. It includes none itself, to keep compiling quick.
static StandIn stand_in;

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx stand_in.thread
#define blockIdx stand_in.block
#define gridDim stand_in.grid
#define __syncthreads() stand_in.barrier(__LINE__)
#define __shfl_xor_sync(mask, value, distance, width) stand_in.shuffle(mask, value, distance, width, __LINE__)

#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __popc __builtin_popcount
static inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}
#define __ffs __builtin_ffs
#define rsqrtf(x) (1.0f / sqrtf(x))

extern "C" {
float fabsf(float), ceilf(float), floorf(float), rintf(float), truncf(float), sqrtf(float);
float cosf(float), sinf(float), tanhf(float), expf(float), exp2f(float), logf(float), log2f(float);
float powf(float, float), ldexpf(float, int), fmaf(float, float, float);
}
#define fminf least_number
#define fmaxf greatest_number
static inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
static inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }

static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline int __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : (int)fmaxf(x, -0x1p31f); }
static inline unsigned __float2uint_rz(float x) { return x >= 0x1p32f ? ~0u : x > 0 ? (unsigned)x : 0; }

template <class Byte, class T> static inline T packed_dot(T a, T b, T sum) {
    return sum + (Byte)a * (Byte)b + (Byte)(a >> 8) * (Byte)(b >> 8) + (Byte)(a >> 16) * (Byte)(b >> 16) +
           (Byte)(a >> 24) * (Byte)(b >> 24);
}
static inline int __dp4a(int a, int b, int sum) { return packed_dot<signed char>(a, b, sum); }
static inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) { return packed_dot<unsigned char>(a, b, sum); }

// Only one fiber runs at a time.
#define ATOMIC(name, result) \
    template <class T> static inline T name(T* place, T x) { T old = *place; *place = result; return old; }
ATOMIC(atomicAdd, (T)((unsigned)old + (unsigned)x))
ATOMIC(atomicSub, (T)((unsigned)old - (unsigned)x))
ATOMIC(atomicMin, x < old ? x : old)
ATOMIC(atomicMax, x > old ? x : old)
ATOMIC(atomicAnd, old & x)
ATOMIC(atomicOr, old | x)

// An `asm` statement becomes a call named after its instruction, with the line and then the operands as written.
#define __cvta_generic_to_shared(pointer) ((const char*)(pointer) - stand_in.shared)
#define __cvta_generic_to_global(pointer) (pointer)
static inline void dp4a_s32_s32(int, int& to, int a, int b, int sum) { to = __dp4a(a, b, sum); }
static inline void dp4a_u32_u32(int, unsigned& to, unsigned a, unsigned b, unsigned sum) { to = __dp4a(a, b, sum); }
static inline void cvt_f32_f16(int, float& to, unsigned short x) { to = __builtin_bit_cast(_Float16, x); }
static inline void cvt_rn_f16_f32(int, unsigned short& to, float x) {
    to = __builtin_bit_cast(unsigned short, (_Float16)x);
}

static inline void ex2_approx_ftz_f32(int, float& to, float x) { to = x < -126 ? 0 : exp2f(x); }
static inline void prmt_b32(int, unsigned& to, unsigned low, unsigned high, unsigned selectors) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    to = 0;
    for (unsigned i = 0; i < 4; i++, selectors >>= 4) {
        signed char byte = bytes >> (selectors & 7) * 8;
        to |= (unsigned)(unsigned char)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
}

// Kernels run one after another. The driver checks what would go wrong if they did not.
#define griddepcontrol_launch_dependents(line)
#define griddepcontrol_wait(line)

#define cp_async_cg_shared_global(line, address, from, bytes) stand_in.copy_async(address, from, bytes)
#define cp_async_commit_group(line) stand_in.commit_copies()
#define cp_async_wait_group(line, pending) stand_in.wait_for_copies(pending)

template <bool transposed>
static inline void load_matrices(int line, unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned address) {
    unsigned four[4];
    stand_in.load_matrices(four, address, transposed, line);
    a = four[0], b = four[1], c = four[2], d = four[3];
}
#define ldmatrix_sync_aligned_m8n8_x4_shared_b16 load_matrices<false>
#define ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16 load_matrices<true>

template <class T> struct Four { T v[4]; };
// Registers that the shape does not have are left out, and so are zeros.
template <class T>
static inline Four<T> mma(int line, Shape shape, Four<unsigned> a, Four<unsigned> b, Four<T> sums) {
    stand_in.multiply(shape, sums.v, a.v, b.v, line);
    return sums;
}
template <class T> static inline void spread(Four<T> sums, T& d0, T& d1, T& d2, T& d3) {
    d0 = sums.v[0], d1 = sums.v[1], d2 = sums.v[2], d3 = sums.v[3];
}
#define mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(line, d0, d1, d2, d3, a0, a1, a2, a3, b0, b1, ...) \
    spread(mma<float>(line, {16, 16, false}, {a0, a1, a2, a3}, {b0, b1}, {__VA_ARGS__}), d0, d1, d2, d3)
#define mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(line, d0, d1, d2, d3, a0, a1, b0, ...) \
    spread(mma<float>(line, {16, 8, false}, {a0, a1}, {b0}, {__VA_ARGS__}), d0, d1, d2, d3)
#define mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32(line, d0, d1, d2, d3, a0, a1, a2, a3, b0, b1, ...) \
    spread(mma<int>(line, {16, 32, true}, {a0, a1, a2, a3}, {b0, b1}, {__VA_ARGS__}), d0, d1, d2, d3)
#define mma_sync_aligned_m16n8k16_row_col_s32_s8_s8_s32(line, d0, d1, d2, d3, a0, a1, b0, ...) \
    spread(mma<int>(line, {16, 16, true}, {a0, a1}, {b0}, {__VA_ARGS__}), d0, d1, d2, d3)
static inline void mma_sync_aligned_m8n8k16_row_col_s32_s8_s8_s32(int line, int& d0, int& d1, unsigned a, unsigned b,
                                                                  int c0, int c1) {
    Four<int> sums = mma<int>(line, {8, 16, true}, {a}, {b}, {c0, c1});
    d0 = sums.v[0], d1 = sums.v[1];
}

template <class T> constexpr Parameter parameter = {sizeof(T), 0};
template <class T> constexpr Parameter parameter<T*> = {sizeof(T*), alignof(T)};

template <auto kernel> struct Exported;
template <class... P, void (*kernel)(P...)> struct Exported<kernel> {
    static constexpr Parameter parameters[] = {parameter<P>...};
    template <int... i> static void run(void** values) { kernel(*(P*)values[i]...); }
    static constexpr KernelExports exports = {&stand_in, run<__integer_pack(sizeof...(P))...>, parameters, sizeof...(P)};
};
#define EXPORT(kernel) \
    extern "C" __attribute__((visibility("default"))) const KernelExports stand_in_exports = Exported<kernel>::exports;
