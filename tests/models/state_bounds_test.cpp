#include "models/state_bounds.hpp"

#include <array>

#include "models/rules.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

TEST(StateBounds, HoldForEveryStepThatTheyCallSafe) {
  const std::vector<Optimizer> optimizers = {
      Sgd{}, Sgd{.momentum = 0.9, .nesterov = true}, Adam{}, Adam{.eps = 1e-19}, AdamW{}, AdaGrad{}};
  const Tensor tensor{"w", {1}};
  Random random(1);
  const auto any_size = [&] { return std::pow(10.0F, random.uniform(-30, random.below(2) == 0 ? 38 : 5)); };
  const auto any_number = [&] { return random.below(2) == 0 ? any_size() : -any_size(); };
  int safe = 0;
  int overflows = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const Optimizer& optimizer = optimizers[random.below(optimizers.size())];
    const bool has_only_squares = std::holds_alternative<AdaGrad>(optimizer);
    const float gradient = any_number();
    float weight = any_number();
    const std::unique_ptr<const Rule> rule = make_rule(optimizer);
    float velocity = rule->slot_count() > 0 ? any_number() : 0;
    float squares = any_size();
    const StepInputs inputs{std::abs(gradient), any_size(), random.below(2) == 0 ? 0 : any_size()};
    const StateBounds after = bounds_after(optimizer, {std::abs(weight), std::abs(velocity), squares}, inputs);
    const std::array<Change, 2> slots = {{{&velocity, &velocity}, {&squares, &squares}}};
    const bool is_finite = rule->apply({tensor,
                                        {&gradient, nullptr, 1},
                                        {&weight, &weight},
                                        std::span(slots).subspan(has_only_squares ? 1 : 0),
                                        inputs.lr,
                                        inputs.weight_decay,
                                        1 + random.below(3)});
    overflows += is_finite ? 0 : 1;
    if (!after.are_safe()) continue;
    ++safe;
    ASSERT_TRUE(is_finite) << trial;
    ASSERT_LE(std::abs(weight), after.rounded_up().weight) << trial;
    ASSERT_LE(std::abs(velocity), after.rounded_up().velocity) << trial;
    ASSERT_LE(squares, after.rounded_up().squares) << trial;
  }
  EXPECT_GT(safe, 2000);
  EXPECT_GT(overflows, 500);
}

}  // namespace
}  // namespace troupe::test
