#pragma once

#include <cmath>

#include "tests/support/checks.hpp"

namespace troupe::test {

/// Compares `gradient` with how `value` changes when each of `variables` moves.
inline void expect_slopes(std::span<float> variables, std::span<const float> gradient,
                          const std::function<double()>& value) {
  constexpr float nudge = 0.004F;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const float middle = variables[i];
    variables[i] = middle + nudge;
    const double above = value();
    variables[i] = middle - nudge;
    const double below = value();
    variables[i] = middle;
    ASSERT_NEAR(gradient[i], (above - below) / (2 * nudge), 3e-3 * (1 + std::abs(gradient[i]))) << "element " << i;
  }
}

}  // namespace troupe::test
