#include "troupe/sparse_models.hpp"

#include <algorithm>
#include <cmath>

#include "core/tensors.hpp"
#include "tests/support/slopes.hpp"

namespace troupe::test {
namespace {

using Keys = std::vector<std::uint64_t>;

/// A model with random weights, and with tables in which key k of any slot has row k.
class Bench {
 public:
  static constexpr std::size_t rows_in_a_table = 6;

  Bench(const ModelFactory& factory, Batch batch) : model_(factory()), batch_(std::move(batch)) {
    const ModelSpec spec = model_->spec();
    Random random(1);
    weights = random_values(total_size(spec.tensors), random);
    std::vector<Keys> named(spec.tables.size());
    if (!named.empty()) model_->name_keys(batch_, named);
    for (std::size_t i = 0; i < named.size(); ++i) {
      tables.push_back(random_values(rows_in_a_table * spec.tables[i].width, random));
      // The low half of a row's key is the key.
      numbers_.emplace_back(named[i].begin(), named[i].end());
    }
  }

  double loss() {
    gradient_.assign(weights.size(), 0);
    row_gradients_.clear();
    std::vector<Rows> rows;
    rows.reserve(tables.size());
    for (std::size_t i = 0; i < tables.size(); ++i) {
      rows.push_back({tables[i].size() / rows_in_a_table, numbers_[i], tables[i].data(),
                      row_gradients_.emplace_back(tables[i].size()).data()});
    }
    Pass pass{.weights = weights, .batch = batch_, .training = true, .rows = rows};
    return model_->gradient(pass, gradient_);
  }

  void expect_true_gradients() {
    loss();
    const auto by_rows = row_gradients_;
    expect_slopes(weights, std::vector(gradient_), [&] { return loss(); });
    for (std::size_t i = 0; i < tables.size(); ++i) expect_slopes(tables[i], by_rows[i], [&] { return loss(); });
  }

  std::vector<float> weights;
  std::vector<std::vector<float>> tables;

 private:
  std::unique_ptr<Model> model_;
  Batch batch_;
  std::vector<std::vector<std::uint32_t>> numbers_;
  std::vector<float> gradient_;
  std::vector<std::vector<float>> row_gradients_;
};

Batch slots() {
  Batch batch({{"a", ColumnType::keys}, {"age", ColumnType::dense, {2}}, {"b", ColumnType::keys}, {"target"}}, 3);
  batch.set_keys("a", 0, Keys{1, 4, 1}, std::vector{0.5F, 2.0F, -1.0F});
  batch.set_keys("a", 2, Keys{0});
  batch.set_keys("b", 0, Keys{4});
  std::ranges::copy(std::array{0.1F, 0.2F, -0.3F, 0.4F, 0.5F, 0.6F}, batch.dense("age").begin());
  std::ranges::copy(std::array{1.0F, 0.0F, 1.0F}, batch.dense("target").begin());
  return batch;
}

Batch walks() {
  Batch batch({{"walk", ColumnType::keys}, {"noise", ColumnType::keys}}, 2);
  batch.set_keys("walk", 0, Keys{0, 1, 2});
  batch.set_keys("noise", 0, Keys{5, 1});
  // A walk that met a dead end at once has no pairs.
  batch.set_keys("walk", 1, Keys{3});
  batch.set_keys("noise", 1, Keys{4, 4});
  return batch;
}

double softplus(double x) { return std::log1p(std::exp(x)); }

TEST(SparseModels, SparseLinearIsLogisticRegression) {
  Bench bench(sparse_linear(slots().schema(), logistic()), slots());
  const std::vector<float>& row = bench.tables[0];
  const double bias = bench.weights.at(0);
  EXPECT_NEAR(bench.loss(),
              softplus(-(bias + (0.1 * row[0]) - (0.3 * row[1]) + (3 * row[4]))) +
                  softplus(bias - (0.3 * row[0]) + (0.4 * row[1])) +
                  softplus(-(bias + (1.5 * row[0]) + (0.6 * row[1]))),
              1e-5);
  bench.expect_true_gradients();
}

TEST(SparseModels, TheClickModelJoinsSumsAndDenseColumns) {
  Schema reversed = slots().schema();
  std::ranges::reverse(reversed);
  Bench bench(click_model(reversed, {.width = 1, .layers = {linear(1, false)}, .loss = mse()}), slots());
  const std::vector<float>& row = bench.tables[0];
  bench.weights = {1, 2, 3, 4, 0};
  const double first = (-0.5 * row[1]) + (2 * row[4]) + (2 * row[4]) + 0.3 + 0.8;
  EXPECT_NEAR(bench.loss(), std::pow(first - 1, 2) + std::pow(-0.9 + 1.6, 2) + std::pow(row[0] + 1.5 + 2.4 - 1, 2),
              1e-4);
  Bench(click_model(slots().schema(), {.width = 3, .layers = {linear(4), tanh(), linear(1)}}), slots())
      .expect_true_gradients();
}

TEST(SparseModels, OnlySharedSlotsNameRowsByTheirPlainKeys) {
  const auto named = [](const SharedSlots& shared) {
    std::vector<Keys> keys(1);
    click_model(slots().schema(), {.shared_slots = shared})()->name_keys(slots(), keys);
    return std::pair(keys[0][1], keys[0].back());
  };
  // The CRC-32 of "a" and of "b".
  EXPECT_THAT(named(std::nullopt), testing::Pair(0xE8B7BE4300000004, 0x71BEEFF900000004));
  EXPECT_THAT(named(std::vector<std::string>{"b"}), testing::Pair(row_key("a", 4), 4));
  EXPECT_THAT(refusal([&] { named(std::vector<std::string>{"age"}); }), HasSubstr("not a slot of keys"));
}

TEST(SparseModels, DeepWalkIsTheExpectedLossOfSkipGram) {
  Bench bench(deepwalk({.width = 1, .window = 2, .negatives = 3}), walks());
  const std::vector<float>& node = bench.tables[0];
  const std::vector<float>& context = bench.tables[1];
  double sum = 0;
  // Neighbours are in a window of either size, and the walk's two ends in only one.
  for (const auto& [from, to, chance] :
       {std::tuple(0, 1, 1.0), {1, 0, 1}, {1, 2, 1}, {2, 1, 1}, {0, 2, 0.5}, {2, 0, 0.5}}) {
    const double noise = (softplus(node[from] * context[5]) + softplus(node[from] * context[1])) / 2;
    sum += chance * (softplus(-node[from] * context[to]) + (3 * noise));
  }
  EXPECT_NEAR(bench.loss(), sum / 5, 1e-5);
  for (const bool shared : {false, true})
    Bench(deepwalk({.width = 5, .shared = shared}), walks()).expect_true_gradients();
}

TEST(SparseModels, GraphSageHasTheGradientOfItsLoss) {
  Batch batch({{"input", ColumnType::dense, {4, 6}}, {"target", ColumnType::integer}}, 2);
  Random random(2);
  std::ranges::copy(random_values(48, random), batch.dense("input").begin());
  std::ranges::fill(batch.integers("target"), 1);
  Bench(graph_sage({4, 6}, {.classes = 3, .width = 5}), batch).expect_true_gradients();
}

}  // namespace
}  // namespace troupe::test
