// Every layer and loss against finite differences.

#include <algorithm>
#include <cmath>

#include "core/tensors.hpp"
#include "tests/support/slopes.hpp"
#include "troupe/layers.hpp"

namespace troupe::test {
namespace {

struct Case {
  const char* name;
  Shape input;
  LayerFactory layer;
};

/// Values that are apart from each other and from zero, so that no nudge crosses a kink.
std::vector<float> spread_values(std::size_t size, Random& random) {
  std::vector<float> values;
  values.reserve(size);
  for (std::size_t i = 0; i < size; ++i)
    values.push_back(0.02F * (static_cast<float>(i) - static_cast<float>(size >> 1U) + 0.5F));
  std::ranges::shuffle(values, random);
  return values;
}

class EveryLayer : public testing::TestWithParam<Case> {};

TEST_P(EveryLayer, HasTheGradientOfItsForwardPass) {
  constexpr std::size_t samples = 3;
  Random random(1);
  const std::unique_ptr<Layer> layer = GetParam().layer();
  const LayerSpec spec = layer->build(GetParam().input);
  std::vector<float> weights = random_values(total_size(spec.tensors), random);
  std::vector<float> input = spread_values(samples * element_count(GetParam().input), random);
  std::vector<float> output(samples * element_count(spec.output), NAN);
  std::vector<double> statistics(spec.statistics);
  const std::vector<float> slope = random_values(output.size(), random);
  const LayerPass pass{samples, true, weights, input, output, Random(5), statistics};
  const auto value = [&] {
    std::ranges::fill(statistics, 0);
    layer->forward(pass);
    double sum = 0;
    for (std::size_t i = 0; i < output.size(); ++i) sum += double{output[i]} * slope[i];
    return sum;
  };

  std::vector<float> by_input(input.size(), NAN);
  std::vector<float> by_weights(weights.size(), NAN);
  value();
  layer->backward(pass, {slope, by_input, by_weights});
  expect_slopes(input, by_input, value);
  expect_slopes(weights, by_weights, value);
}

TEST_P(EveryLayer, PassesANanOn) {
  const std::unique_ptr<Layer> layer = GetParam().layer();
  const LayerSpec spec = layer->build(GetParam().input);
  const std::vector<float> weights(total_size(spec.tensors), 1);
  std::vector<float> input(element_count(GetParam().input), 1);
  input[0] = NAN;
  std::vector<float> output(element_count(spec.output));
  std::vector<double> statistics(spec.statistics);
  layer->forward({1, true, weights, input, output, Random(5), statistics});
  EXPECT_TRUE(std::isnan(output[0]));
}

INSTANTIATE_TEST_SUITE_P(
    Layers, EveryLayer,
    testing::Values(
        Case{"linear", {5}, linear(4)}, Case{"linear_on_rows", {2, 3}, linear(4, false)},
        Case{"conv2d", {2, 5, 4}, conv2d({.out = 3, .kernel = 3, .padding = 1})},
        Case{"conv2d_strided", {2, 5, 6}, conv2d({.out = 2, .kernel = 2, .stride = 2, .bias = false})},
        Case{"max_pool2d", {2, 5, 4}, max_pool2d({2})}, Case{"max_pool2d_of_even_sides", {19, 4, 6}, max_pool2d({2})},
        Case{"max_pool2d_overlapping", {2, 5, 5}, max_pool2d({3, 2, 1})},
        Case{"avg_pool2d", {2, 5, 5}, avg_pool2d({3, 2, 1})}, Case{"batch_norm", {3, 2, 2}, batch_norm()},
        Case{"batch_norm_on_vectors", {40}, batch_norm({.eps = 0.1})}, Case{"dropout", {20}, dropout(0.3)},
        Case{"relu", {9}, relu()}, Case{"tanh", {40}, tanh()}, Case{"sigmoid", {40}, sigmoid()},
        Case{"flatten", {2, 3}, flatten()},
        Case{"conv2d_grouped", {4, 4, 3}, conv2d({.out = 6, .kernel = 3, .padding = 1, .groups = 2})},
        Case{"max_pool2d_over_the_edge", {2, 6, 5}, max_pool2d({.kernel = 3, .stride = 2, .ceil_mode = true})},
        Case{"adaptive_avg_pool2d", {2, 5, 2}, adaptive_avg_pool2d(3)},
        Case{"local_response_norm", {6, 2, 2}, local_response_norm({.size = 4, .alpha = 3})}),
    [](const auto& each) { return each.param.name; });

TEST(Sequential, HasTheGradientOfEachWeightedLossAcrossLayouts) {
  for (const auto& [loss, targets] : {std::pair{cross_entropy(), Shape{}}, {logistic(), {3}}, {mse(), {3}}}) {
    SCOPED_TRACE(loss->name());
    const auto model = sequential(
        {2, 4, 4}, {tanh(), conv2d({3, 2}), sigmoid(), linear(4), avg_pool2d({2}), flatten(), linear(3)}, loss)();
    Random random(2);
    Batch batch({{"input", ColumnType::dense, {2, 4, 4}}, {"target", ColumnType::dense, targets}, {"weight"}}, 4);
    for (float& value : batch.dense("input")) value = random.normal();
    for (float& value : batch.dense("target")) value = static_cast<float>(random.below(2));
    for (float& value : batch.dense("weight")) value = random.uniform(0, 2);
    std::vector<float> weights = random_values(total_size(model->spec().tensors), random);
    Pass pass{.weights = weights, .batch = batch};
    std::vector<float> gradient(weights.size(), NAN);
    EXPECT_EQ(model->gradient(pass, gradient), model->score(pass));
    expect_slopes(weights, gradient, [&] { return model->score(pass); });
  }
}

TEST(Sequential, NamesTheLayerThatCannotTakeItsInput) {
  EXPECT_THAT(refusal([] { sequential({8}, {relu(), conv2d({4, 3})}, mse())(); }),
              HasSubstr("model.layers[1]: conv2d: it needs samples of"));
  EXPECT_THAT(refusal([] { sequential({1, 2, 2}, {max_pool2d({3})}, mse())(); }),
              HasSubstr("larger than the input [1, 2, 2]"));
}

TEST(Dropout, KeepsTheMeanInTrainingAndEverythingOtherwise) {
  const std::unique_ptr<Layer> layer = dropout(0.25)();
  layer->build({40000});
  const std::vector<float> input(40000, 3);
  std::vector<float> output(input.size());
  layer->forward({.samples = 1, .training = true, .input = input, .output = output});
  EXPECT_NEAR(static_cast<double>(std::ranges::count(output, 4.0F)), 30000, 400);
  layer->forward({.samples = 1, .input = input, .output = output});
  EXPECT_EQ(output, input);
}

}  // namespace
}  // namespace troupe::test
