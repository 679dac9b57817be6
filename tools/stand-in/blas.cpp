// Just enough of cuBLAS for the check of a card to be tried out, and of muBLAS for prefill.
#include "stand_in.h"

ENTRY_POINT cublasCreate_v2(void** handle) { return *handle = handle, 0; }
ENTRY_POINT cublasDestroy_v2(void*) { return 0; }
ENTRY_POINT cublasSetStream_v2(void*, void*) { return 0; }

// C = transpose(A) B, in f16 with f32 sums.
ENTRY_POINT cublasGemmEx(void*, int turn_a, int turn_b, int m, int n, int k, const float* alpha, const _Float16* a,
                         int a_type, int a_stride, const _Float16* b, int b_type, int b_stride, const float* beta,
                         _Float16* c, int c_type, int c_stride, int sums, int) {
    bool is_known = turn_a == 1 && turn_b == 0 && a_type == 2 && b_type == 2 && c_type == 2 && sums == 68 && *beta == 0;
    auto holds = [](const _Float16* start, size_t count) { return is_allocated((const char*)start, 2 * count); };
    if (!is_known || !holds(a, m * a_stride) || !holds(b, n * b_stride) || !holds(c, n * c_stride)) return 7;
    for (int column = 0; column < n; column++) {
        for (int row = 0; row < m; row++) {
            float sum = 0;
            for (int i = 0; i < k; i++) sum += (float)a[row * a_stride + i] * (float)b[column * b_stride + i];
            c[column * c_stride + row] = *alpha * sum;
        }
    }
    return 0;
}

// muBLAS's handle is its stream, and the product is queued there. STAND_IN_MUBLAS is missing, refusing or wrong.
ENTRY_POINT mublasCreate(void*** handle) { return setting("STAND_IN_MUBLAS") == "missing" ? 1 : (*handle = new void*(), 0); }
ENTRY_POINT mublasDestroy(void** handle) { return delete handle, 0; }
ENTRY_POINT mublasSetStream(void** handle, void* stream) { return *handle = stream, 0; }

// C = transpose(A) B, from f16 to f32.
ENTRY_POINT mublasGemmEx(void** handle, int turn_a, int turn_b, int m, int n, int k, const float* alpha,
                         const _Float16* a, int a_type, int a_stride, const _Float16* b, int b_type, int b_stride,
                         const float* beta, float* c, int c_type, int c_stride, int sums, int algorithm) {
    bool is_known = turn_a == 112 && turn_b == 111 && a_type == 2 && b_type == 2 && c_type == 0 && sums == 68 &&
                    (algorithm == 0 || algorithm == 1) && *beta == 0;
    bool is_sized = m > 0 && n > 0 && k > 0 && a_stride >= k && b_stride >= k && c_stride >= m;
    if (!is_known || !is_sized || setting("STAND_IN_MUBLAS") == "refusing") return 2;
    float factor = setting("STAND_IN_MUBLAS") == "wrong" ? 2 * *alpha : *alpha;
    return enqueue_call(*handle, [=]() -> std::string {
        auto holds = [](auto* start, size_t lines, size_t stride, size_t length) {
            return is_allocated((const char*)start, sizeof *start * ((lines - 1) * stride + length));
        };
        if (!holds(a, m, a_stride, k) || !holds(b, n, b_stride, k) || !holds(c, n, c_stride, m)) {
            return "a matrix of mublasGemmEx is outside its buffer";
        }
        for (size_t column = 0; column < (size_t)n; column++) {
            for (size_t row = 0; row < (size_t)m; row++) {
                float sum = 0;
                for (int i = 0; i < k; i++) sum += (float)a[row * a_stride + i] * (float)b[column * b_stride + i];
                c[column * c_stride + row] = factor * sum;
            }
        }
        return {};
    });
}
