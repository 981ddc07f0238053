// hipBLAS's GEMMs. Each becomes the most general one, which standin/blas.py checks and carries out.
#include "runtime.h"

namespace {
enum { R32, R64, C32 = 4, C64 };
enum { COMPUTE_32F = 2, COMPUTE_64F = 7 };
}

#define SHAPE void* handle, int ta, int tb, int m, int n, int k, void* alpha
#define GEMMS(letter, type, compute) \
  int hipblas##letter##gemmStridedBatched(SHAPE, void* a, int lda, long sa, void* b, int ldb, long sb, void* beta, \
                                          void* c, int ldc, long sc, int count) { \
    return cpu_gemm(handle, ta, tb, m, n, k, alpha, a, type, lda, sa, b, type, ldb, sb, beta, c, type, ldc, sc, count, \
                    compute); \
  } \
  int hipblas##letter##gemm(SHAPE, void* a, int lda, void* b, int ldb, void* beta, void* c, int ldc) { \
    return hipblas##letter##gemmStridedBatched(handle, ta, tb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1); \
  }

extern "C" {
int (*cpu_gemm)(SHAPE, void*, int, int, long, void*, int, int, long, void*, void*, int, int, long, int, int);

int hipblasCreate(char** out) { *out = new char, touch_device(); return OK; }
int hipblasDestroy(char* handle) { delete handle; return OK; }
int hipblasSetStream() { return OK; }
int hipblasSetPointerMode() { return OK; }
int hipblasGetPointerMode(void*, int* out) { *out = 0; return OK; }
// The rest of rocSOLVER and hipFFT is in Python, which may have ended when these are called.
int rocblas_create_handle(char** out) { return hipblasCreate(out); }
int rocblas_destroy_handle(char* handle) { return hipblasDestroy(handle); }
int rocblas_set_stream() { return OK; }
int hipfftDestroy() { return OK; }
GEMMS(S, R32, COMPUTE_32F) GEMMS(D, R64, COMPUTE_64F) GEMMS(C, C32, COMPUTE_32F) GEMMS(Z, C64, COMPUTE_64F)

int hipblasGemmStridedBatchedEx(SHAPE, void* a, int at, int lda, long sa, void* b, int bt, int ldb, long sb, void* beta,
                                void* c, int ct, int ldc, long sc, int count, int compute) {
  return cpu_gemm(handle, ta, tb, m, n, k, alpha, a, at, lda, sa, b, bt, ldb, sb, beta, c, ct, ldc, sc, count, compute);
}
int hipblasGemmEx(SHAPE, void* a, int at, int lda, void* b, int bt, int ldb, void* beta, void* c, int ct, int ldc, int compute) {
  return cpu_gemm(handle, ta, tb, m, n, k, alpha, a, at, lda, 0, b, bt, ldb, 0, beta, c, ct, ldc, 0, 1, compute);
}
}
