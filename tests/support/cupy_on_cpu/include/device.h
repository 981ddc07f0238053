// HIP's kernel language for a host compiler. Included before every kernel.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <initializer_list>
#include <type_traits>
#include <utility>

#include "grid.h"

#define __HIPCC__ 1
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define HIP_VERSION 70051831
#define __global__
#define __device__
#define __host__
#define __constant__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __forceinline__ inline __attribute__((always_inline))
// Blocks run one at a time.
#define __shared__ static __attribute__((aligned(16)))

namespace cpu {
template <class To, class From> To bits(From from) {
  To to{};
  memcpy((void*)&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}
template <class... A, size_t... I>
void call(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<A*>(arguments[I])...);
}
template <class... A> void call(void (*kernel)(A...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<A...>());
}
template <class... A> constexpr Kernel describe(void (*)(A...), void (*run)(void**)) { return {run, {sizeof(A)...}}; }
template <class A, class B>
using common = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A() + B())>;
inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize; }
}

// Arithmetic.
#define CPU_EXTREMUM(name, op) \
  template <class A, class B, class T = cpu::common<A, B>> T name(A a, B b) { return a != a || T(b) op T(a) ? b : a; }
CPU_EXTREMUM(min, <)
CPU_EXTREMUM(max, >)
// A GPU has these as plain overloads, which CuPy's float16 reaches by converting to float.
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
template <class T> T __ldg(const T* p) { return *p; }
#define CPU_BITS(name, To, From) inline To name(From x) { return cpu::bits<To>(x); }
CPU_BITS(__double_as_longlong, long long, double)
CPU_BITS(__longlong_as_double, double, long long)
CPU_BITS(__float_as_int, int, float)
CPU_BITS(__int_as_float, float, int)
CPU_BITS(__float_as_uint, unsigned, float)
CPU_BITS(__uint_as_float, float, unsigned)

// 16-bit floats.
struct __half_raw { unsigned short x; };
struct __half {
  _Float16 value;
  __half() = default;
  __half(__half_raw raw) : value(cpu::bits<_Float16>(raw)) {}
  template <class T, class = cpu::common<T, T>> __half(T x) : value(x) {}
  operator float() const { return value; }
  operator __half_raw() const { return cpu::bits<__half_raw>(value); }
  __half operator-() const { return -float(value); }
};
using half = __half;
struct __hip_bfloat16 {
  unsigned short code;
  __hip_bfloat16() = default;
  __hip_bfloat16(float x) {
    unsigned u = __float_as_uint(x);
    code = x != x ? u >> 16 | 0x40 : (u + 0x7fff + (u >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(unsigned(code) << 16); }
};
CPU_BITS(__half_as_ushort, unsigned short, __half)
CPU_BITS(__ushort_as_half, __half, unsigned short)
CPU_BITS(__bfloat16_as_ushort, unsigned short, __hip_bfloat16)
CPU_BITS(__ushort_as_bfloat16, __hip_bfloat16, unsigned short)
inline bool __hisnan(__hip_bfloat16 x) { return isnan(float(x)); }
inline bool __hisinf(__hip_bfloat16 x) { return isinf(float(x)); }

// Threads give way only at barriers, so plain updates are atomic.
#define CPU_ATOMIC(T, name, update) \
  inline T name(T* p, T x) { T old = *p; *p = update; return old; }
#define CPU_ATOMICS(T) \
  CPU_ATOMIC(T, atomicAdd, old + x) CPU_ATOMIC(T, atomicSub, old - x) CPU_ATOMIC(T, atomicExch, x) \
  CPU_ATOMIC(T, atomicMin, min(old, x)) CPU_ATOMIC(T, atomicMax, max(old, x)) \
  inline T atomicCAS(T* p, T expected, T x) { T old = *p; if (old == expected) *p = x; return old; }
#define CPU_INTEGER_ATOMICS(T) CPU_ATOMICS(T) \
  CPU_ATOMIC(T, atomicAnd, old & x) CPU_ATOMIC(T, atomicOr, old | x) CPU_ATOMIC(T, atomicXor, old ^ x)
CPU_ATOMICS(float)
CPU_ATOMICS(double)
CPU_INTEGER_ATOMICS(int)
CPU_INTEGER_ATOMICS(unsigned)
CPU_INTEGER_ATOMICS(unsigned long long)

// AMD's warps run in lock step, so CuPy turns __syncwarp into this fence. Here it must be a barrier.
inline void __threadfence_block() { cpu_sync_warp(); }
inline void __threadfence() {}
#define CPU_SHUFFLE(name, source) \
  template <class T> T name(T x, int n, int width = warpSize) { \
    int lane = cpu::lane(), at = lane % width, from = source; \
    from = from < 0 || from >= width ? lane : lane - at + from; \
    return cpu::bits<T>(cpu_exchange(cpu::bits<unsigned long long>(x), from)); \
  } \
  template <class T> T name##_sync(unsigned long long, T x, int n, int width = warpSize) { return name(x, n, width); }
CPU_SHUFFLE(__shfl, n % width)
CPU_SHUFFLE(__shfl_up, at - n)
CPU_SHUFFLE(__shfl_down, at + n)
CPU_SHUFFLE(__shfl_xor, at ^ n)
