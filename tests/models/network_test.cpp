#include "troupe/network.hpp"

#include <algorithm>

#include "core/tensors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/slopes.hpp"

namespace troupe::test {
namespace {

void build_branches(Network& graph) {
  const Network::Value image = graph.input("image", {2, 3, 3});
  const Network::Value first = graph.add("tanh", tanh(), graph.add("first", conv2d({2, 3, 1, 1}), image));
  const Network::Value joined =
      graph.concat({image, graph.sum(first, image), graph.add("second", conv2d({3, 1}), first)});
  const Network::Value all = graph.concat({graph.add("flat", flatten(), joined), graph.input("age", {})});
  graph.output(graph.add("early", linear(3), graph.add("flat2", flatten(), first)),
               {.loss = cross_entropy(), .target = "kind", .weight = 0.3, .auxiliary = true});
  graph.output(graph.add("size", linear(2), all), {.loss = mse(), .target = "size", .weight = 2});
  graph.output(graph.add("kind", linear(3), all), {.loss = cross_entropy(), .target = "kind"});
}

class Branches : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"image", "age", "size"})
      std::ranges::copy(random_values(batch.dense(name).size(), random), batch.dense(name).begin());
    std::ranges::copy(std::array{2, 0}, batch.integers("kind").begin());
    std::ranges::copy(std::array{0.5F, 1.5F}, batch.dense("weight").begin());
    weights.resize(total_size(model->spec().tensors));
    model->initialize(weights, random);
  }

  Random random{1};
  Batch batch{{{"image", ColumnType::dense, {2, 3, 3}},
               {"age"},
               {"size", ColumnType::dense, {2}},
               {"kind", ColumnType::integer},
               {"weight"}},
              2};
  std::unique_ptr<Model> model = network(build_branches)();
  std::vector<float> weights;
};

TEST_F(Branches, HaveTheGradientOfTheirLossesWithTheAuxiliaryOneOnlyInTraining) {
  model->check(batch.schema());
  std::vector<double> losses;
  for (const bool training : {true, false}) {
    Pass pass{.weights = weights, .batch = batch, .training = training};
    std::vector<float> gradient(weights.size(), NAN);
    std::vector<float> unused(weights.size());
    losses.push_back(model->gradient(pass, gradient));
    expect_slopes(weights, gradient, [&] { return model->gradient(pass, unused); });
  }
  Pass pass{.weights = weights, .batch = batch};
  EXPECT_GT(losses[0], losses[1]);
  EXPECT_EQ(model->score(pass), losses[1]);
}

TEST_F(Branches, GiveEachSamplesOutputsInOrderAndScoreEachByItsTarget) {
  std::ranges::fill(weights, 0.0F);
  weights.back() = 7;
  const std::vector<float> outputs =
      Predictor(network(build_branches), Weights(model->spec().tensors, weights)).outputs(batch);
  EXPECT_THAT(outputs, ElementsAre(0, 0, 0, 0, 7, 0, 0, 0, 0, 7));
  const std::shared_ptr<const Metric> metric = model->spec().metrics.at(0);
  std::array<double, 2> sums{};
  metric->add(outputs, batch, sums);
  EXPECT_EQ(metric->name(), "kind.accuracy");
  EXPECT_EQ(metric->value(sums), 0.25);
  EXPECT_THAT(refusal([&] { model->check({batch.schema()[0], batch.schema()[1]}); }),
              HasSubstr("needs the column \"kind\""));
}

TEST(FineTuning, FrozenLayersKeepTheirWeightsAndStatisticsAndFreshOnesMayHaveAnotherShape) {
  Job job = network_job();
  const Weights first = run(job).model;
  job.model = frozen(sequential({2, 4, 4},
                                {conv2d({8, 3, 1, 1}), batch_norm(), relu(), max_pool2d({2}), flatten(), dropout(0.2),
                                 linear(40), relu(), linear(5)},
                                cross_entropy()),
                     {"0.*", "1.weight"});
  job.init = with_fresh_tensors(first, job.model, {"8.*"});
  const Result tuned = run(job);
  for (const char* name : {"0.weight", "0.bias", "1.bias", "1.running_mean"})
    EXPECT_EQ(to_vector(tuned.model[name]), to_vector(first[name])) << name;
  EXPECT_EQ(to_vector(job.init["6.weight"]), to_vector(first["6.weight"]));
  EXPECT_NE(to_vector(tuned.model["6.weight"]), to_vector(first["6.weight"]));
  EXPECT_GT(tuned.validation.value()["accuracy"], 0.8);
  EXPECT_THAT(refusal([&] { frozen(job.model, {"fc.*"})(); }), HasSubstr("\"fc.*\" matches no tensor"));
}

TEST(MaxPooling, GivesTheSameWithAReluJustBeforeItAsWithALayerBetween) {
  Random random(1);
  Batch batch({{"input", ColumnType::dense, {2, 6, 6}}, {"target"}}, 4);
  std::ranges::copy(random_values(batch.dense("input").size(), random), batch.dense("input").begin());
  const std::vector<float> weights = random_values(9 + 109, random);
  const auto gradient_and_loss = [&](bool is_apart, bool is_shared) {
    const std::unique_ptr<Model> model = network([&](Network& graph) {
      const Network::Value image = graph.add("conv", conv2d({3, 1}), graph.input("input", {2, 6, 6}));
      const Network::Value active = graph.add("relu", relu(), image);
      Network::Value pooled =
          graph.add("pool", max_pool2d({3, 1, 1}), is_apart ? graph.add("same", dropout(0), active) : active);
      if (is_shared) pooled = graph.sum(pooled, active);
      graph.output(graph.add("out", linear(1), graph.add("flat", flatten(), pooled)), {mse()});
    })();
    Pass pass{.weights = weights, .batch = batch, .training = true};
    std::vector<float> values(weights.size());
    const double loss = model->gradient(pass, values);
    values.push_back(static_cast<float>(loss));
    return values;
  };
  // A convolution that pools adds up its bias's gradient in another order.
  EXPECT_THAT(gradient_and_loss(false, false), near(gradient_and_loss(true, false), 1e-4F));
  EXPECT_EQ(gradient_and_loss(false, true), gradient_and_loss(true, true));
}

TEST(MaxPooling, GivesTheSameChunkByChunkInsideAConvolutionAsApart) {
  Random random(2);
  // In chunks of 8 and 32, each with a remainder.
  Batch batch({{"input", ColumnType::dense, {3, 30, 30}}, {"target"}}, 37);
  std::ranges::copy(random_values(batch.dense("input").size(), random), batch.dense("input").begin());
  const auto gradient_and_loss = [&](const LayerFactory& between, const std::vector<LayerFactory>& pooling,
                                     std::vector<LayerFactory> layers) {
    for (const Conv2dOptions& options : {Conv2dOptions{16, 3, 1, 1}, Conv2dOptions{16, 3, 1, 1, false, 2}}) {
      layers.push_back(conv2d(options));
      if (between) layers.push_back(between);
      layers.insert(layers.end(), pooling.begin(), pooling.end());
    }
    layers.insert(layers.end(), {flatten(), linear(1)});
    const std::unique_ptr<Model> model = sequential({3, 30, 30}, layers, mse())();
    std::vector<float> weights(total_size(model->spec().tensors));
    Random fixed(3);
    model->initialize(weights, fixed);
    Pass pass{.weights = weights, .batch = batch, .training = true};
    std::vector<float> values(weights.size(), NAN);
    const double loss = model->gradient(pass, values);
    values.push_back(static_cast<float>(loss));
    return values;
  };
  for (const auto& pooling : {std::vector{relu(), max_pool2d({2})}, std::vector{max_pool2d({3, 2})}}) {
    // With weights before it, the first convolution must also give its input's gradient.
    for (const auto& before : {std::vector<LayerFactory>{}, std::vector{conv2d({3, 1})}})
      EXPECT_THAT(gradient_and_loss({}, pooling, before), near(gradient_and_loss(dropout(0), pooling, before), 1e-4F));
  }
}

TEST(TopKAccuracy, CountsTargetsAmongTheHighest) {
  Batch batch({{"target", ColumnType::integer}}, 4);
  std::ranges::copy(std::array{0, 1, 2, 0}, batch.integers("target").begin());
  std::array<double, 2> sums{};
  top_k_accuracy(2)->add(std::vector<float>{1, 2, 3, 1, 2, 3, 5, 5, 5, NAN, 0, 0}, batch, sums);
  EXPECT_THAT(sums, ElementsAre(1, 4));
}

TEST(Presets, HaveThePublishedNumbersOfParameters) {
  const std::map<std::string, std::size_t> counts = {
      {"cifar10", 351'946},     {"alexnet", 61'100'840},  {"vgg16", 138'357'544},   {"googlenet", 13'004'888},
      {"resnet18", 11'689'512}, {"resnet50", 25'557'032}, {"resnet152", 60'192'808}};
  for (const auto& [name, expected] : counts) {
    const std::size_t side = name == "cifar10" ? 28 : 224;
    std::vector<Tensor> tensors =
        preset(name, {3, side, side}, side == 28 ? 10 : 1000, cross_entropy())()->spec().tensors;
    std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.trained; });
    EXPECT_EQ(total_size(tensors), expected) << name;
  }
}

}  // namespace
}  // namespace troupe::test
