#pragma once

#include <bit>
#include <cstdint>
#include <span>

// Compiles a function for each vector width and picks one when the library loads. The build forbids contracting
// a * b + c, so that all of them give the same bits. Clang takes it on a member of a class template, but not on a
// function template.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define TROUPE_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define TROUPE_VECTORIZED
#endif

// Before a loop whose iterations touch different elements, though its pointers may be equal.
#ifdef __clang__
#define TROUPE_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define TROUPE_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace troupe {

/// Notices infinity and NaN without a branch, so that the loop around it stays vectorized.
class FiniteCheck {
 public:
  // An exponent of all ones carries into the sign bit.
  constexpr void see(float value) { carries_ |= (std::bit_cast<std::uint32_t>(value) & 0x7F800000U) + 0x00800000U; }
  [[nodiscard]] constexpr bool passed() const { return (carries_ >> 31U) == 0; }

 private:
  std::uint32_t carries_ = 0;
};

bool all_finite(std::span<const float> values);
/// The largest absolute value, or infinity if any value is not finite.
float largest_magnitude(std::span<const float> values);
/// `sum` may be `left`.
void add(const float* left, const float* right, std::span<float> sum);
constexpr std::size_t square_lanes = 16;
/// In an order that does not depend on the processor: each lane sums its own, and the first also the remainder.
double sum_of_squares(std::span<const float> values);

}  // namespace troupe
