// What the passes make of graphs, and what must not depend on how a batch is computed.

#include <algorithm>

#include "actors/compute/tree.hpp"
#include "core/tensors.hpp"
#include "models/cpu/backend.hpp"
#include "models/layer_graph.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

graph::Graph lowered(const ModelFactory& model, GraphPurpose::Results results, graph::Lowering lowering = {}) {
  lowering.differentiates = results == GraphPurpose::Results::losses;
  return graph::lower(dynamic_cast<LayerGraph&>(*model()).graph_for({results, lowering.differentiates}, {{"target"}}),
                      lowering);
}

template <class Op>
std::ptrdiff_t count_of(const graph::Graph& graph) {
  return std::ranges::count_if(graph.nodes, &graph::Node::is<Op>);
}

double bytes_for_a_sample(const graph::Graph& graph) {
  double bytes = 0;
  for (const graph::Buffer& buffer : graph.buffers) bytes += buffer.per_sample ? static_cast<double>(buffer.bytes) : 0;
  return bytes;
}

const ModelFactory resnet50 = preset("resnet50", {3, 64, 64}, 10, cross_entropy());

TEST(Passes, LeaveAResNetNoSumsOrActivationsAndOneChangeOfLayout) {
  const graph::Graph graph = lowered(resnet50, GraphPurpose::Results::outputs);
  EXPECT_EQ(count_of<op::BatchNorm>(graph), 53);
  EXPECT_EQ(count_of<op::Add>(graph) + count_of<op::Activation>(graph), 0);
  EXPECT_EQ(count_of<op::Transpose>(graph), 1);
}

TEST(Passes, UseBuffersAgain) {
  for (const auto& [results, share] :
       {std::pair{GraphPurpose::Results::outputs, 0.15}, {GraphPurpose::Results::losses, 0.4}})
    EXPECT_LT(bytes_for_a_sample(lowered(resnet50, results)),
              share * bytes_for_a_sample(lowered(resnet50, results, {.optimizes = false})));
}

TEST(Passes, KeepActivationsInBf16BetweenLayers) {
  const auto all_but_the_loss = [](const graph::Graph&, const graph::Node& node) {
    return node.is<op::Loss>() ? graph::Bf16::never : graph::Bf16::always;
  };
  // The input, the last matrix, the logits and their slope.
  EXPECT_EQ(count_of<op::Convert>(lowered(resnet50, GraphPurpose::Results::losses, {.bf16 = all_but_the_loss})), 4);
}

TEST(Passes, ComputeNoGradientOfFrozenLayers) {
  const graph::Graph graph = lowered(frozen(resnet50, {"conv1.*", "bn1.*", "layer*"}), GraphPurpose::Results::losses);
  EXPECT_EQ(count_of<op::ConvolutionInputGradient>(graph) + count_of<op::ConvolutionFilterGradient>(graph), 0);
  EXPECT_EQ(count_of<op::OuterProducts>(graph), 1);
}

TEST(Passes, RefuseShapesThatDoNotFit) {
  graph::Graph graph;
  const graph::ValueId x = graph.input("x", {{4}});
  EXPECT_THAT(refusal([&] { graph.add(op::Product{}, {x, graph.parameter({3, 5}, 0)}); }),
              HasSubstr("product: it needs the shape [3, 4], not [3, 5]"));
}

class OneBatch : public testing::Test {
 protected:
  void SetUp() override {
    std::ranges::copy(random_values(batch.dense("input").size(), random), batch.dense("input").begin());
    for (float& target : batch.dense("target")) target = static_cast<float>(random.below(3));
    model->initialize(weights, random);
  }

  /// Its gradient, and its loss and statistics.
  PartialSum term_of(const Batch& samples, std::span<const Range> portions, const Random* draws) {
    PartialSum term{.gradient = Floats::allocate(weights.size()),
                    .training = {.sums = std::vector<double>(model->spec().statistics)}};
    Pass pass{.weights = weights, .batch = samples, .training = true, .statistics = term.training.sums};
    term.training.loss =
        dynamic_cast<LayerGraph&>(*model).gradient_of_portions(pass, portions, draws, term.gradient.span(), nullptr);
    return term;
  }

  Random random{1};
  Batch batch{{{"input", ColumnType::dense, {2, 6, 6}}, {"target"}}, 150};
  std::unique_ptr<Model> model =
      sequential({2, 6, 6},
                 {conv2d({16, 3, 1, 1}), batch_norm(), relu(), conv2d({16, 3, 1, 1}), max_pool2d({2}), flatten(),
                  dropout(0.3), linear(300), relu(), linear(140), tanh(), linear(3)},
                 cross_entropy())();
  std::vector<float> weights = std::vector<float>(total_size(model->spec().tensors));
};

TEST_F(OneBatch, GivesTheSameBitsForPortionsTogetherAsApart) {
  for (const std::size_t count : {2, 3, 7, 16}) {
    std::vector<Range> portions;
    std::vector<Random> draws;
    std::vector<PartialSum> stack;
    for (std::size_t i = 0; i < count; ++i) {
      const Range own = portions.emplace_back(Range{0, batch.size()}.part(i, count));
      Batch part(batch.schema(), own.size());
      for (std::size_t sample = 0; sample < own.size(); ++sample) part.copy_sample(sample, batch, own.begin + sample);
      PartialSum term = term_of(part, std::array{Range{0, own.size()}}, &draws.emplace_back(i));
      term.portions = {i, i + 1};
      push_and_merge(stack, std::move(term), count);
    }
    const PartialSum together = term_of(batch, portions, draws.data());
    ASSERT_EQ(stack.size(), 1);
    EXPECT_EQ(together.training.loss, stack[0].training.loss) << count;
    EXPECT_EQ(together.training.sums, stack[0].training.sums) << count;
    EXPECT_TRUE(std::ranges::equal(together.gradient.span(), stack[0].gradient.span())) << count;
  }
}

TEST_F(OneBatch, SaysThatAPartOfTheGradientIsCompleteOnlyOnceItIs) {
  std::vector<float> gradient(weights.size(), NAN);
  std::map<std::size_t, std::vector<float>> announced;
  Pass pass{.weights = weights, .batch = batch, .training = true};
  model->gradient_in_stages(
      pass, gradient, [&](std::size_t offset) { announced[offset] = to_vector(std::span(gradient).subspan(offset)); });
  EXPECT_GE(announced.size(), 6);
  EXPECT_TRUE(announced.contains(0));
  for (const auto& [offset, then] : announced)
    EXPECT_TRUE(std::ranges::equal(then, std::span(gradient).subspan(offset))) << offset;
}

TEST(Tiles, GiveABatchOf12TheSameBitsOnAnyNumberOfThreadsAndNodes) {
  Random random(1);
  const Shape image = {3, 32, 32};
  const Job job{.model = preset("resnet18", image, 2, cross_entropy()),
                .train = arrays({random_values(12 * element_count(image), random), image},
                                {std::vector{0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 0, 0}}),
                .steps = 3,
                .batch = 12};
  const Result alone = run(job, {1});
  ASSERT_TRUE(alone.ok()) << alone.stop.detail;
  for (const Nodes& nodes : {Nodes{2}, Nodes{3}, Nodes{1, 2}})
    EXPECT_TRUE(std::ranges::equal(run(job, nodes).model.values(), alone.model.values())) << nodes.size() << " nodes";
}

TEST(Portions, TreatAnInfiniteActivationAlikeTogetherAndApart) {
  const std::unique_ptr<Model> model = sequential({256}, {linear(256, false), relu()}, mse())();
  // A sample's outputs are all above zero or, if its input is negative, all zero. Only the second portion has such.
  const std::vector<float> weights(total_size(model->spec().tensors), 1);
  const auto gradient_of = [&](Range samples, std::span<const Range> portions) {
    Batch batch({{"input", ColumnType::dense, {256}}, {"target", ColumnType::dense, {256}}}, samples.size());
    std::ranges::fill(batch.dense("target"), 0.0F);
    for (std::size_t i = 0; i < samples.size(); ++i)
      std::ranges::fill(batch.dense("input").subspan(i * 256, 256), samples.begin + i < 96 ? 1 : -INFINITY);
    std::vector<float> gradient(weights.size());
    Pass pass{.weights = weights, .batch = batch, .training = true};
    dynamic_cast<LayerGraph&>(*model).gradient_of_portions(
        pass, portions, std::array<Random, 2>{Random(), Random()}.data(), gradient, nullptr);
    return gradient[0];
  };
  const float apart = gradient_of({0, 96}, std::array{Range{0, 96}}) + gradient_of({96, 128}, std::array{Range{0, 32}});
  EXPECT_EQ(gradient_of({0, 128}, std::array{Range{0, 96}, Range{96, 128}}), apart);
}

TEST(ALayerAlone, MayApplyItsActivationInPlace) {
  const std::unique_ptr<Layer> layer = tanh()();
  layer->build({1});
  std::array value = {2.0F};
  const LayerPass pass{.samples = 1, .input = value, .output = value};
  std::array<float, 1> slope{};
  layer->forward(pass);
  layer->backward(pass, {std::array{1.0F}, slope});
  EXPECT_NEAR(slope[0], 1 / std::pow(std::cosh(2), 2), 1e-6);
}

TEST(ALayerAlone, DropsOutByThePassesOwnRandomNumbers) {
  const std::unique_ptr<Layer> layer = dropout(0.5)();
  layer->build({12});
  std::vector<float> values(12, 1);
  layer->forward({.samples = 1, .training = true, .input = values, .output = values, .random = Random(1)});
  Random random(1);
  for (const float value : values) EXPECT_EQ(value, random.uniform() < 0.5F ? 0 : 2);
}

TEST(MaxPooling, GivesTheGradientToTheFirstOfEqualsOrToANan) {
  const auto gradient_of = [](std::array<float, 4> square) {
    const std::unique_ptr<Layer> layer = max_pool2d({2})();
    layer->build({1, 2, 2});
    std::array<float, 4> gradient{};
    layer->backward({.samples = 1, .input = square}, {std::array{5.0F}, gradient});
    return gradient;
  };
  EXPECT_THAT(gradient_of({1, 3, 3, 2}), ElementsAre(0, 5, 0, 0));
  EXPECT_THAT(gradient_of({5, NAN, 7, NAN}), ElementsAre(0, 5, 0, 0));
}

}  // namespace
}  // namespace troupe::test
