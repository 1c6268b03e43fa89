// One suite holds every fast path against the reference, and the reference against plain loops.

#include "models/cpu/kernels.hpp"

#include <cmath>

#include "core/halves.hpp"
#include "models/cpu/pooled_stem.hpp"
#include "models/cpu/sparse.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

struct Backend {
  const char* name;
  Kernels kernels;
  /// It is given operands that bf16 holds exactly.
  bool rounds = false;
};

std::vector<Backend> backends() {
  std::vector<Backend> all = {{"reference", reference_kernels()}, {"fast", fast_kernels()}};
#ifdef TROUPE_WITH_ONEDNN
  all.push_back({"onednn", onednn_kernels()});
  if (has_bf16()) all.push_back({"bf16", onednn_bf16_kernels(), true});
#endif
#ifdef __aarch64__
  all.push_back({"neon", neon_kernels()});
#endif
  const auto multiply = [](const Product& product) {
    if (!multiply_if_sparse(product, Lanes::sixteen_emulated)) reference_kernels().multiply(product);
  };
  all.push_back({"sixteen_lanes", {multiply, reference_kernels().convolution}});
  return all;
}

std::vector<float> by_definition(const Product& product) {
  const auto at = [](Operand operand, std::size_t row, std::size_t rows, std::size_t column, std::size_t columns) {
    return double{operand.data[operand.transposed ? (column * rows) + row : (row * columns) + column]};
  };
  std::vector<float> result;
  for (std::size_t row = 0; row < product.rows; ++row) {
    for (std::size_t column = 0; column < product.columns; ++column) {
      double sum = 0;
      for (std::size_t k = 0; k < product.depth; ++k) {
        sum += at(product.left, row, product.rows, k, product.depth) *
               at(product.right, k, product.depth, column, product.columns);
      }
      result.push_back(static_cast<float>(sum));
    }
  }
  return result;
}

class EveryBackend : public testing::TestWithParam<Backend> {
 protected:
  float any_density() { return std::array{0.0F, 0.1F, 0.25F, 0.5F, 1.0F}.at(random.below(5)); }
  std::size_t up_to(std::size_t most) { return 1 + random.below(most); }

  std::vector<float> operand(std::size_t size, float density = 1) {
    std::vector<float> values = random_values(size, random, density);
    if (GetParam().rounds) round_to(Compression::bf16, values.data(), values);
    return values;
  }

  Random random{1};
};

TEST_P(EveryBackend, MultipliesMatrices) {
  for (int trial = 0; trial < 150; ++trial) {
    Product product{up_to(40), trial % 5 == 0 ? 16 * up_to(17) : up_to(280), up_to(220)};
    const std::vector<float> left = operand(product.rows * product.depth, any_density());
    const std::vector<float> right = operand(product.depth * product.columns);
    std::vector<float> result(product.rows * product.columns, NAN);
    product.left = {left.data(), random.below(2) == 0};
    product.right = {right.data(), random.below(2) == 0};
    product.result = result.data();
    GetParam().kernels.multiply(product);
    ASSERT_THAT(result, near(by_definition(product), 2e-4F)) << "trial " << trial;
  }
}

TEST_P(EveryBackend, KeepsANanAmongZeros) {
  constexpr std::size_t side = 40;
  std::vector<float> left(side * side);
  left[side + 3] = NAN;
  const std::vector<float> right(side * side, 1);
  std::vector<float> result(side * side);
  GetParam().kernels.multiply({side, side, side, {left.data()}, {right.data()}, result.data()});
  EXPECT_TRUE(std::isnan(result[side]));
  EXPECT_EQ(result[0], 0);
}

TEST_P(EveryBackend, ConvolvesAsTheReferenceDoes) {
  for (int trial = 0; trial < 60; ++trial) {
    const std::size_t kernel = up_to(4);
    const Window window{trial % 2 == 0 ? 8 * up_to(5) : up_to(5),
                        kernel + up_to(5),
                        kernel + up_to(5),
                        kernel,
                        up_to(3),
                        random.below(4)};
    const std::size_t samples = trial % 10 == 0 ? 20 : up_to(3);
    const std::size_t out = up_to(20);
    const std::size_t outputs = samples * window.out_height() * window.out_width() * out;
    const std::vector<float> input = operand(samples * window.height * window.width * window.channels);
    const std::vector<float> weights = operand(out * window.channels * kernel * kernel);
    const std::vector<float> bias = operand(out);
    const std::vector<float> slope = operand(outputs, any_density());

    const auto results_of = [&](const Kernels& kernels) {
      const auto convolution = kernels.convolution(window, out);
      std::vector<float> all(outputs + input.size() + weights.size(), NAN);
      // Twice, in case a call leaves something behind.
      for (int repeat = 0; repeat < 2; ++repeat) {
        convolution->forward(samples, input.data(), weights.data(), trial % 3 == 0 ? nullptr : bias.data(), all.data());
        convolution->weights_gradient(samples, input.data(), slope.data(), &all[outputs + input.size()]);
        convolution->input_gradient(samples, slope.data(), weights.data(), &all[outputs]);
      }
      return all;
    };
    ASSERT_THAT(results_of(GetParam().kernels), near(results_of(reference_kernels()), 5e-4F)) << "trial " << trial;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, EveryBackend, testing::ValuesIn(backends()),
                         [](const auto& each) { return each.param.name; });

TEST(Transpose, MovesEachElementOfAnyShape) {
  Random random(2);
  for (int trial = 0; trial < 50; ++trial) {
    const std::size_t rows = 1 + random.below(40);
    const std::size_t columns = 1 + random.below(40);
    const std::vector<float> from = random_values(2 * rows * columns, random, 1);
    std::vector<float> to(from.size(), NAN);
    transpose(2, rows, columns, from.data(), to.data());
    for (std::size_t i = 0; i < from.size(); ++i) {
      const std::size_t within = i % (rows * columns);
      ASSERT_EQ(to[i - within + (within % columns * rows) + (within / columns)], from[i]) << rows << " x " << columns;
    }
  }
}

TEST(MaxPooling, GivesTheGradientToTheFirstOfEqualsOrToANan) {
  const auto gradient_of = [](std::array<float, 4> square, bool has_relu) {
    MaxPooling pooling({.channels = 1, .height = 2, .width = 2, .kernel = 2, .stride = 2});
    if (has_relu) pooling.absorb_relu();
    float output = 0;
    pooling.forward({0, 1}, square.data(), &output);
    pooling.backward({0, 1}, &output, square.data());
    return square;
  };
  EXPECT_THAT(gradient_of({1, 3, 3, 2}, true), ElementsAre(0, 3, 0, 0));
  EXPECT_THAT(gradient_of({-4, -3, -1, -2}, false), ElementsAre(0, 0, -1, 0));
  EXPECT_THAT(gradient_of({-4, -3, -1, -2}, true), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(gradient_of({5, NAN, 7, NAN}, true), ElementsAre(0, testing::IsNan(), 0, 0));
}

TEST(PooledStem, IsTheReferenceConvolutionAndThenThePooling) {
  Random random(3);
  for (int trial = 0; trial < 40; ++trial) {
    Window window{.channels = 1 + random.below(4), .kernel = 1 + random.below(5), .stride = 1 + random.below(2)};
    window.padding = random.below((window.kernel + 1) / 2);
    for (std::size_t* side : {&window.height, &window.width})
      *side = ((1 + (2 * random.below(4))) * window.stride) + window.kernel - (2 * window.padding);
    const std::size_t samples = 1 + random.below(3);
    const std::size_t out = 16 * (1 + random.below(4));
    MaxPooling pooling({out, window.out_height(), window.out_width(), 2, 2});
    if (trial % 2 == 0) pooling.absorb_relu();
    const std::unique_ptr<PooledStem> stem =
        pooled_stem(window, out, pooling, trial < 20 ? Lanes::widest : Lanes::sixteen_emulated);
    if (!has_simd()) GTEST_SKIP() << "the processor lacks AVX2";
    ASSERT_NE(stem, nullptr);

    const std::vector<float> input = random_values(samples * window.height * window.width * window.channels, random);
    const std::vector<float> weights = random_values(out * window.channels * window.kernel * window.kernel, random);
    const std::vector<float> biases = random_values(out, random);
    const float* bias = trial % 3 == 0 ? nullptr : biases.data();
    const std::vector<float> slope = random_values(samples * pooling.out_size(), random);
    std::vector<float> fused(slope.size() + weights.size(), NAN);
    std::vector<float> apart = fused;
    for (int repeat = 0; repeat < 2; ++repeat) {
      stem->forward(samples, input.data(), weights.data(), bias, fused.data());
      stem->weights_gradient(samples, input.data(), slope.data(), &fused[slope.size()]);
    }
    const auto convolution = reference_kernels().convolution(window, out);
    std::vector<float> unpooled(samples * pooling.in_size());
    convolution->forward(samples, input.data(), weights.data(), bias, unpooled.data());
    pooling.forward({0, samples}, unpooled.data(), apart.data());
    pooling.backward({0, samples}, slope.data(), unpooled.data());
    convolution->weights_gradient(samples, input.data(), unpooled.data(), &apart[slope.size()]);
    ASSERT_THAT(fused, near(apart, 5e-4F)) << "trial " << trial;
  }
}

}  // namespace
}  // namespace troupe::test
