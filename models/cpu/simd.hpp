#pragma once

// What the hand-written kernels need to know of the processor. They are written once, on the compiler's vector types,
// for AVX2, AVX-512 and NEON. Only they are compiled with fused multiply-adds.

#include <cstddef>
#include <cstdint>

#ifdef __x86_64__
#define TROUPE_SIMD __attribute__((target("avx2,fma,popcnt")))
#define TROUPE_AVX512 __attribute__((target("avx512f,avx2,fma,popcnt")))
#else
#define TROUPE_SIMD
#define TROUPE_AVX512
#endif
#define TROUPE_INLINE_SIMD TROUPE_SIMD __attribute__((always_inline)) inline

namespace troupe {

#ifdef __x86_64__
/// One register of a function marked TROUPE_SIMD.
using Register = float __attribute__((vector_size(32)));
/// Whether this processor can run such a function.
inline bool has_simd() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
inline bool has_avx512() { return __builtin_cpu_supports("avx512f"); }
#else
using Register = float __attribute__((vector_size(16)));
inline bool has_simd() { return true; }
inline bool has_avx512() { return false; }
#endif

/// One register of a function marked TROUPE_AVX512.
using Sixteen = float __attribute__((vector_size(64)));

template <class Vector>
constexpr std::size_t lanes_of = sizeof(Vector) / sizeof(float);

enum class Lanes : std::uint8_t {
  widest,
  /// The code for AVX-512, run with narrower instructions, so that more machines can test it.
  sixteen_emulated,
};

template <class Vector>
struct Unaligned {
  using Type __attribute__((aligned(4), may_alias)) = Vector;
  static Type* at(float* data) { return reinterpret_cast<Type*>(data); }
  static const Type* at(const float* data) { return reinterpret_cast<const Type*>(data); }
};

}  // namespace troupe
