#include "tests/support/checks.hpp"
#include "troupe/troupe.hpp"

namespace troupe::test {
namespace {

/// y = gain * x * x, with gradients that are off by those factors.
class ScaledSquare final : public Layer {
 public:
  ScaledSquare(float of_input, float of_gain) : of_input_(of_input), of_gain_(of_gain) {}

  LayerSpec build(const Shape& input) override { return {.output = input, .tensors = {{"gain", {}}}}; }
  void initialize(std::span<float> weights, Random& /*random*/) const override { weights[0] = 1; }
  void forward(const LayerPass& pass) override {
    for (std::size_t i = 0; i < pass.input.size(); ++i)
      pass.output[i] = pass.weights[0] * pass.input[i] * pass.input[i];
  }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    gradients.weights[0] = 0;
    for (std::size_t i = 0; i < pass.input.size(); ++i) {
      gradients.weights[0] += of_gain_ * gradients.output[i] * pass.input[i] * pass.input[i];
      if (!gradients.input.empty())
        gradients.input[i] = of_input_ * gradients.output[i] * 2 * pass.weights[0] * pass.input[i];
    }
  }

 private:
  float of_input_;
  float of_gain_;
};

LayerFactory scaled_square(float of_input, float of_gain) {
  return [=] { return std::make_unique<ScaledSquare>(of_input, of_gain); };
}

TEST(GradientCheck, NamesWhatIsWrongInALayer) {
  EXPECT_THAT(check_gradient(scaled_square(1, 1), {5}), ElementsAre());
  EXPECT_THAT(check_gradient(scaled_square(1.1F, 1), {5}), ElementsAre(HasSubstr("\"input\"")));
  EXPECT_THAT(check_gradient(scaled_square(1, 0.95F), {5}), ElementsAre(HasSubstr("\"layer.gain\"")));
  EXPECT_THAT(check_gradient(scaled_square(1, NAN), {5}), ElementsAre(HasSubstr("\"layer.gain\"")));
}

TEST(GradientCheck, PassesKinksRandomNumbersAndGradientsThatVanish) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    for (const LayerFactory& layer :
         {relu(), dropout(), layer_norm(), attention({.heads = 2, .dropout = 0.2}), lstm({4}), batch_norm()})
      EXPECT_THAT(check_gradient(layer, {5, 6}, {.seed = seed}), ElementsAre());
  }
}

TEST(GradientCheck, NamesWhatIsWrongInAModel) {
  Batch batch({{"input", ColumnType::dense, {4}}, {"target"}}, 6);
  Random random;
  for (float& value : batch.dense("input")) value = random.normal();
  const auto model = [](float factor) {
    return sequential({4}, {linear(5), batch_norm(), scaled_square(factor, 1), relu(), linear(3, false)},
                      cross_entropy());
  };
  EXPECT_THAT(check_gradient(model(1), batch), ElementsAre());
  EXPECT_THAT(check_gradient(model(0.5F), batch),
              ElementsAre(HasSubstr("0.weight"), HasSubstr("1.weight"), HasSubstr("1.bias")));
}

}  // namespace
}  // namespace troupe::test
