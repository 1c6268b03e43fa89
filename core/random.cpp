#include "troupe/random.hpp"

#include <cmath>
#include <numbers>

#include "core/check.hpp"

namespace troupe {

float Random::normal() {
  const double above_zero = static_cast<double>(((*this)() >> 11U) + 1) * 0x1p-53;
  const double angle = 2 * std::numbers::pi * uniform();
  return static_cast<float>(std::sqrt(-2 * std::log(above_zero)) * std::cos(angle));
}

std::uint64_t Random::below(std::uint64_t bound) {
  require(bound > 0, "Random::below: the bound must be above 0");
  // Draws past the last whole multiple of the bound would favour small results.
  const std::uint64_t limit = max() - (max() % bound);
  std::uint64_t draw = (*this)();
  while (draw >= limit) draw = (*this)();
  return draw % bound;
}

}  // namespace troupe
