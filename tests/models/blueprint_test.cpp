// What a GPU is told about a network.

#include "models/blocks.hpp"
#include "models/layer_graph.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

Blueprint fused_blueprint(const ModelFactory& model) { return fused(dynamic_cast<LayerGraph&>(*model()).blueprint()); }

template <class Kind>
std::ptrdiff_t count_of(const Blueprint& blueprint) {
  return std::ranges::count_if(blueprint.steps,
                               [](const auto& step) { return std::holds_alternative<Kind>(step.operation); });
}

TEST(Fusion, FoldsEverySumAndReluOfAResNetIntoABatchNorm) {
  const Blueprint blueprint = fused_blueprint(preset("resnet50", {3, 32, 32}, 10, cross_entropy()));
  EXPECT_EQ(count_of<operation::BatchNorm>(blueprint), 53);
  EXPECT_EQ(count_of<operation::Sum>(blueprint) + count_of<formula::Activation>(blueprint), 0);
  EXPECT_EQ(std::ranges::count_if(blueprint.steps, [](const auto& step) { return step.wiring.addend.has_value(); }),
            16);
}

TEST(Fusion, LeavesWhatNoKernelCombines) {
  const Blueprint blueprint =
      fused_blueprint(sequential({4}, {relu(), linear(3), tanh(), relu(), batch_norm(), sigmoid()}, mse()));
  std::vector<std::size_t> outputs;
  std::ranges::transform(blueprint.steps, std::back_inserter(outputs), &Blueprint::Step::output);
  EXPECT_THAT(outputs, ElementsAre(1, 3, 4, 5, 6));
  EXPECT_FALSE(blueprint.values[1].needs_gradient);
  EXPECT_TRUE(blueprint.values[3].needs_gradient);
}

TEST(Buckets, AreWholeTensorsFromTheLastToTheFirst) {
  const std::vector<Tensor> tensors = {{"a", {0}}, {"b", {3}}, {"c", {50}}, {"d", {4}}, {"e", {8}}, {"f", {2}}};
  EXPECT_THAT(buckets_of(tensors, 10), ElementsAre(Range{57, 67}, Range{3, 57}, Range{0, 3}));
  EXPECT_THAT(buckets_of(tensors, 1000), ElementsAre(Range{0, 67}));
}

TEST(Buckets, EachSetsOffOnceAndOnlyWhenAllOfItIsComplete) {
  const std::vector<Range> buckets = {{57, 67}, {3, 57}, {0, 3}};
  BucketProgress progress(buckets);
  EXPECT_EQ(progress.reach(58).size(), 0);
  EXPECT_EQ(progress.reach(57), (Range{0, 1}));
  EXPECT_EQ(progress.reach(60).size(), 0);
  EXPECT_EQ(progress.reach(0), (Range{1, 3}));
  EXPECT_EQ(progress.reach(0).size(), 0);
}

}  // namespace
}  // namespace troupe::test
