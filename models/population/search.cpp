#include <algorithm>
#include <cmath>

#include "troupe/population.hpp"

namespace troupe {

double Dimension::draw(Random& random) const {
  if (!choices.empty()) return static_cast<double>(random.below(choices.size()));
  if (!values.empty()) return values[random.below(values.size())];
  const double share = static_cast<double>(random() >> 11U) * 0x1p-53;
  // Each whole number has the stretch up to the next.
  const double top = integer ? max + 1 : max;
  const double value = log ? std::exp(std::lerp(std::log(min), std::log(top), share)) : std::lerp(min, top, share);
  return std::clamp(integer ? std::floor(value) : value, min, max);
}

double Dimension::perturb(double value, Random& random) const {
  // Choices have no order.
  if (!choices.empty()) return value;
  const bool grows = random.below(2) == 0;
  if (!values.empty()) {
    const auto nearest = std::ranges::min_element(values, {}, [&](double each) { return std::abs(each - value); });
    return values[std::clamp<std::ptrdiff_t>(nearest - values.begin() + (grows ? 1 : -1), 0, std::ssize(values) - 1)];
  }
  const double scaled = value * (grows ? 1.2 : 0.8);
  double moved = integer ? std::round(scaled) : scaled;
  // Multiplying would never move 0 or a small whole number, nor cross 0.
  if (moved == value || (min < 0 && max > 0)) {
    const double stride = integer ? 1 : (max - min) / 10;
    moved = grows ? value + stride : value - stride;
  }
  return std::clamp(moved, min, max);
}

}  // namespace troupe
