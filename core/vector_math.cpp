#include "core/vector_math.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace troupe {

TROUPE_VECTORIZED bool all_finite(std::span<const float> values) {
  FiniteCheck check;
  for (const float value : values) check.see(value);
  return check.passed();
}

TROUPE_VECTORIZED float largest_magnitude(std::span<const float> values) {
  // Without their signs, floats are in the order of their bits, and NaN is above infinity.
  std::int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF);
  return std::bit_cast<float>(std::min(largest, std::bit_cast<std::int32_t>(HUGE_VALF)));
}

TROUPE_VECTORIZED void add(const float* left, const float* right, std::span<float> sum) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] = left[i] + right[i];
}

TROUPE_VECTORIZED double sum_of_squares(std::span<const float> values) {
  constexpr std::size_t lanes = square_lanes;
  std::array<double, lanes> sums{};
  std::size_t i = 0;
  for (; i + lanes <= values.size(); i += lanes) {
    for (std::size_t lane = 0; lane < lanes; ++lane) sums[lane] += double{values[i + lane]} * values[i + lane];
  }
  for (; i < values.size(); ++i) sums[0] += double{values[i]} * values[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace troupe
