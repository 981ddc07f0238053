// Arithmetic as NumPy does it, where CuPy's differs. Each function takes operands of one type.
#include <cupy/complex.cuh>

#define REAL template <class T> __device__
#define COMPLEX template <class T, class Z = complex<T>> __device__

namespace np {
constexpr double LN_2 = 0.693147180559945309;

REAL bool is_nan(T x) { return x != x; }

// Complex numbers are ordered by their real parts first, and not at all if a part is NaN.
REAL bool less(T a, T b) { return !is_nan(a) && !is_nan(b) && a < b; }
REAL T maximum(T a, T b) { return is_nan(a) || less(b, a) ? a : b; }
REAL T minimum(T a, T b) { return is_nan(a) || less(a, b) ? a : b; }

// Rounding this to a shorter float gives what rounding x itself would.
inline __device__ float round_to_odd(double x) {
  const float near = x;
  return near == x || is_nan(x) ? near : __uint_as_float((__float_as_uint(near) - (fabs(near) > fabs(x))) | 1);
}
// A large integer must first lose the bits that a double has no room for, in the same way.
REAL float round_to_odd(T x) {
  return round_to_odd(double(fabs(double(x)) >= 1LL << 53 && (x & 2047) ? (x & ~T(2047)) | 2048 : x));
}

// CuPy's gives NaN for an infinite float16.
REAL T next_after(T a, T b) {
  const double x = a, y = b;
  if (is_nan(x) || is_nan(y) || x == y) return is_nan(x) ? a : b;
  unsigned long long bits = 0;
  memcpy(&bits, &a, sizeof a);
  bits = x == 0 ? (y < 0 ? 1ULL << (8 * sizeof a - 1) : 0) | 1 : (x < y) == (x > 0) ? bits + 1 : bits - 1;
  memcpy(&a, &bits, sizeof a);
  return a;
}

REAL unsigned long long magnitude(T x) { return x < 0 ? 0ULL - x : x; }

REAL unsigned long long gcd(T a, T b) {
  unsigned long long x = magnitude(a), y = magnitude(b), rest;
  while (y) rest = x % y, x = y, y = rest;
  return x;
}

REAL T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(T(0), b) : (b < 0) != (rest < 0) ? rest + b : rest;
}

REAL T floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b), whole = (a - rest) / b - T(rest != 0 && (b < 0) != (rest < 0));
  if (whole == 0) return copysign(T(0), a / b);
  return floor(whole) + T(whole - floor(whole) > T(0.5));
}

// Smith's method, which neither overflows nor underflows on the way.
COMPLEX Z divide(complex<T> a, complex<T> b) {
  const T p = a.real(), q = a.imag(), r = b.real(), s = b.imag();
  if (r == 0 && s == 0) return Z(p / fabs(r), q / fabs(r));
  if (fabs(r) >= fabs(s)) {
    const T ratio = s / r, scale = 1 / (r + s * ratio);
    return Z((p + q * ratio) * scale, (q - p * ratio) * scale);
  }
  const T ratio = r / s, scale = 1 / (s + r * ratio);
  return Z((p * ratio + q) * scale, (q * ratio - p) * scale);
}

COMPLEX Z reciprocal(complex<T> a) {
  const T p = a.real(), q = a.imag();
  if (fabs(q) <= fabs(p)) return Z(1 / (p + q * (q / p)), -(q / p) / (p + q * (q / p)));
  return Z(p / q / (p * (p / q) + q), -1 / (p * (p / q) + q));
}

COMPLEX Z log(complex<T> a) {
  return isinf(a) ? Z(hypot(a.real(), a.imag()), arg(a)) : thrust::log(a);
}

COMPLEX Z expm1(complex<T> a) {
  const T half = ::sin(a.imag() / 2);
  return Z(::expm1(a.real()) * ::cos(a.imag()) - 2 * half * half, ::exp(a.real()) * ::sin(a.imag()));
}

COMPLEX Z tanh(complex<T> a) {
  const Z y = thrust::tanh(a);
  return a.real() == 0 ? Z(a.real(), y.imag()) : y;
}

// CuPy's divides the sine by the cosine, which both overflow far from the real axis.
COMPLEX Z tan(complex<T> a) {
  const Z y = np::tanh(Z(-a.imag(), a.real()));
  return Z(y.imag(), -y.real());
}

COMPLEX Z acosh(complex<T> a) {
  return a.real() == 0 && is_nan(a.imag()) ? Z(a.imag(), T(1.570796326794896619)) : thrust::acosh(a);
}

COMPLEX Z sign(complex<T> a) {
  const T p = a.real(), q = a.imag(), length = hypot(p, q);
  if (isinf(p) != isinf(q)) return isinf(p) ? Z(copysign(T(1), p), 0) : Z(0, copysign(T(1), q));
  return length == 0 ? Z(0) : Z(p / length, q / length);
}

COMPLEX Z log1p(complex<T> a) {
  return Z(::log(hypot(1 + a.real(), a.imag())), atan2(a.imag(), 1 + a.real()));
}

// For C's rule that an infinity times a number is infinite, even where its other part is NaN.
COMPLEX Z direction(complex<T> a) {
  const T p = a.real(), q = a.imag();
  if (isinf(a)) return Z(copysign(T(isinf(p)), p), copysign(T(isinf(q)), q));
  return Z(is_nan(p) ? 0 : p, is_nan(q) ? 0 : q);
}

COMPLEX Z power(complex<T> a, complex<T> b) {
  if (b == Z(0)) return Z(1);
  if (a == Z(0)) return b.real() > 0 ? Z(0) : Z(nan(""), nan(""));
  if (b.imag() == 0 && fabs(b.real()) < 100 && b.real() == floor(b.real())) {
    if (b.real() >= 1 && b.real() <= 3) return b == Z(1) ? a : b == Z(2) ? a * a : a * (a * a);
    Z result(1);
    for (int rest = fabs(b.real()); rest; rest /= 2, a = a * a)
      if (rest % 2) result = result * a;
    return b.real() < 0 ? divide(Z(1), result) : result;
  }
  // The logarithm's error grows with the exponent, so single precision would not do.
  const complex<double> x = np::log(complex<double>(a)), y(b);
  complex<double> product = x * y;
  if (is_nan(product.real()) && is_nan(product.imag()) && (isinf(x) || isinf(y)))
    product = direction(x) * direction(y) * __longlong_as_double(0x7ffLL << 52);
  return Z(exp(product));
}
}
