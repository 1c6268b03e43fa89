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

TEST(Fusion, KeepsAValueThatALossTakes) {
  const Blueprint blueprint = fused_blueprint(network([](Network& net) {
    const auto hidden = net.add("0", linear(3), net.input("input", {4}));
    net.output(net.add("1", relu(), hidden), {mse()});
    net.output(hidden, {mse()});
  }));
  EXPECT_EQ(count_of<formula::Activation>(blueprint), 1);
}

TEST(Blueprint, GoogLeNetsConcatenationsArePartsThatEachFollowTheOneBefore) {
  const Blueprint blueprint = fused_blueprint(preset("googlenet", {3, 64, 64}, 10, cross_entropy()));
  EXPECT_EQ(count_of<operation::Insert>(blueprint), 9 * 4);
  for (std::size_t i = 1; i < blueprint.steps.size(); ++i) {
    const auto* part = std::get_if<operation::Insert>(&blueprint.steps[i].operation);
    if (part == nullptr) continue;
    EXPECT_EQ(blueprint.steps[i].wiring.addend,
              part->channels.begin == 0 ? std::nullopt : std::optional(blueprint.steps[i - 1].output));
  }
  EXPECT_EQ(std::ranges::count_if(blueprint.outputs, &Blueprint::Output::is_auxiliary), 2);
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
