// The wheel holds Thrust and device-wide CUB as GPU machine code, which cannot run here. Its Cython
// calls them through the dynamic linker, so these functions of the same names take their place.
#include <algorithm>
#include <complex>
#include <cstdint>
#include <numeric>
#include <vector>

#include "runtime.h"

struct ihipStream_t;
using Shape = const std::vector<long>&;

namespace {
enum { SUM, MIN, MAX, ARGMIN, ARGMAX, CUMSUM, CUMPROD, PROD };

// The types, in the order of CuPy's codes.
template <class... T> struct Types {
  template <class F> static void with(int code, F f) { ((code-- == 0 ? f(T()) : void()), ...); }
};
using Codes = Types<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, _Float16, float, double,
                    std::complex<float>, std::complex<double>, bool>;

template <class T> bool before(T a, T b) { return a < b || (b != b && a == a); }
template <class T> bool before(std::complex<T> a, std::complex<T> b) {
  auto key = [](auto x) { return 2 * (x.real() != x.real()) + (x.imag() != x.imag()); };
  if (key(a) != key(b)) return key(a) < key(b);
  return before(a.real(), b.real()) || (!before(b.real(), a.real()) && before(a.imag(), b.imag()));
}
// One line of floats gets a radix sort, which puts a NaN first if its sign bit is set.
template <class T> bool sorts_before(T a, T b, Shape shape) {
  if constexpr (std::is_floating_point_v<T>) {
    const bool is_a_first = a != a && std::signbit(a), is_b_first = b != b && std::signbit(b);
    if (shape.size() == 1 && (is_a_first || is_b_first)) return !is_b_first;
  }
  return before(a, b);
}
template <class T> int extremum(const T* x, int count, bool least) {
  int best = 0;
  for (int i = 1; i < count && x[best] == x[best]; ++i)
    if (x[i] != x[i] || (least ? before(x[i], x[best]) : before(x[best], x[i]))) best = i;
  return best;
}
template <class T> T fold(const T* x, int count, bool product) {
  if (count < 2) return count ? *x : T(product);
  T a = fold(x, count / 2, product), b = fold(x + count / 2, count - count / 2, product);
  return product ? T(a * b) : T(a + b);
}
// These functions run at once, after what their stream holds.
void wait_for(const void* stream) { drain((Stream*)stream); }
long size(Shape shape) { return std::accumulate(shape.begin(), shape.end(), 1L, std::multiplies()); }
}

void thrust_sort(int code, void* data, size_t*, Shape shape, long stream, void*) {
  wait_for((void*)stream);
  Codes::with(code, [&](auto zero) {
    auto x = static_cast<decltype(zero)*>(data);
    for (long at = 0; at < size(shape); at += shape.back())
      std::stable_sort(x + at, x + at + shape.back(), [&](auto a, auto b) { return sorts_before(a, b, shape); });
  });
}
void thrust_argsort(int code, size_t* order, void* data, void*, Shape shape, long stream, void*) {
  wait_for((void*)stream);
  Codes::with(code, [&](auto zero) {
    for (long at = 0; at < size(shape); at += shape.back()) {
      auto x = static_cast<decltype(zero)*>(data) + at;
      std::iota(order + at, order + at + shape.back(), 0);
      std::stable_sort(order + at, order + at + shape.back(), [&](auto a, auto b) { return sorts_before(x[a], x[b], shape); });
    }
  });
}

size_t cub_device_reduce_get_workspace_size(void*, void*, int, ihipStream_t*, int, int) { return 256; }
size_t cub_device_segmented_reduce_get_workspace_size(void*, void*, int, int, ihipStream_t*, int, int) { return 256; }
size_t cub_device_scan_get_workspace_size(void*, void*, int, ihipStream_t*, int, int) { return 256; }
void cub_device_segmented_reduce(void*, size_t&, void* in, void* out, int segments, int count, ihipStream_t* stream, int op, int code) {
  wait_for(stream);
  Codes::with(code, [&](auto zero) {
    auto x = static_cast<decltype(zero)*>(in), y = static_cast<decltype(zero)*>(out);
    for (int i = 0; i < segments; ++i, x += count)
      if (op == SUM || op == PROD) y[i] = fold(x, count, op == PROD);
      else if (op == MIN || op == MAX) y[i] = x[extremum(x, count, op == MIN)];
      else *static_cast<int*>(out) = extremum(x, count, op == ARGMIN);
  });
}
void cub_device_reduce(void* workspace, size_t& bytes, void* in, void* out, int count, ihipStream_t* stream, int op, int code) {
  cub_device_segmented_reduce(workspace, bytes, in, out, 1, count, stream, op, code);
}
void cub_device_scan(void*, size_t&, void* in, void* out, int count, ihipStream_t* stream, int op, int code) {
  wait_for(stream);
  Codes::with(code, [&](auto zero) {
    using T = decltype(zero);
    auto x = static_cast<T*>(in);
    std::partial_sum(x, x + count, static_cast<T*>(out), [&](T a, T b) { return op == CUMSUM ? T(a + b) : T(a * b); });
  });
}
