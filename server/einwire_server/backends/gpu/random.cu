// Random numbers. Each is a function of its key and its place, so threads share no state.
typedef unsigned long long Word;

inline __device__ Word high_product(Word a, Word b) {
  const Word a0 = unsigned(a), a1 = a >> 32, b0 = unsigned(b), b1 = b >> 32;
  const Word middle = a1 * b0 + (a0 * b0 >> 32);
  return a1 * b1 + (middle >> 32) + ((a0 * b1 + unsigned(middle)) >> 32);
}

// Philox4x64-10 (Salmon, Moraes, Dror and Shaw, 2011). Like NumPy's, it counts from 1.
struct Philox {
  Word a, b, c = 0, d = 0;

  __device__ Philox(Word key0, Word key1, Word place, Word attempt = 0) : a(place + 1), b(attempt) {
    const Word M0 = 0xD2E7470EE14C6C93, M1 = 0xCA5A826395121157;
    for (int round = 0; round < 10; ++round, key0 += 0x9E3779B97F4A7C15, key1 += 0xBB67AE8584CAA73B) {
      const Word next_a = high_product(M1, c) ^ b ^ key0, next_c = high_product(M0, a) ^ d ^ key1;
      b = M1 * c, d = M0 * a, a = next_a, c = next_c;
    }
  }
};

// In [0, 1), with as many bits as the type has.
template <class T> __device__ T uniform(Word bits) {
  const int digits = sizeof(T) == 4 ? 24 : 53;
  return T(bits >> (64 - digits)) / T(1ULL << digits);
}

// By Box and Muller's method.
inline __device__ double normal(Philox bits) {
  return sqrt(-2 * log(1 - uniform<double>(bits.a))) * cos(6.283185307179586477 * uniform<double>(bits.b));
}

// From 0 to `most` inclusive, without bias: a draw that is too great is made again.
inline __device__ Word up_to(Word most, Word key0, Word key1, Word place) {
  Word mask = most;
  for (int shift = 1; shift < 64; shift *= 2) mask |= mask >> shift;
  for (Word attempt = 0;; ++attempt) {
    const Philox bits(key0, key1, place, attempt);
    const Word draws[] = {bits.a & mask, bits.b & mask, bits.c & mask, bits.d & mask};
    for (const Word draw : draws)
      if (draw <= most) return draw;
  }
}

// Compares integers that may differ in whether they are signed.
template <class A, class B> __device__ bool is_below(A a, B b) {
  return (a < 0) != (b < 0) ? a < 0 : Word(a) < Word(b);
}
