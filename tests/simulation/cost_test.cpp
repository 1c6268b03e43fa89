// The cost model of docs/scaling.md, against what the production actors send.

#include <cmath>

#include "tests/simulation/storms.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

constexpr std::size_t weight_count = 8192;
constexpr double model_bytes = weight_count * sizeof(float);

struct Cost {
  double messages = 0;
  double models = 0;
  /// Besides tensors.
  double coordinator_bytes = 0;
  double coordinator_messages = 0;
  double seconds = 0;
};

Cost cost_so_far(const World& world) {
  Cost cost{.coordinator_bytes = world.sent_by(world.leader()).other_bytes,
            .coordinator_messages = world.sent_by(world.leader()).messages,
            .seconds = Seconds(world.now().time_since_epoch()).count()};
  for (const NodeId node : world.running()) {
    cost.messages += world.sent_by(node).messages;
    cost.models += world.sent_by(node).tensor_bytes / model_bytes;
  }
  return cost;
}

/// What is sent from the end of step `steps` to that of step 2 * `steps`, by nodes with a trainer each.
Cost cost_of(std::uint64_t steps, const Topology& topology, std::uint32_t nodes, std::uint32_t shards = 0,
             bool takeover = false) {
  World world(nodes);
  Job job{.model = model_of([](auto&, auto) { return 0.0; }, weight_count),
          .steps = 3 * steps,
          .batch = nodes,
          .topology = topology};
  std::vector<Cost> costs;
  add_hooks(job).step = [&](const StepEvent& event, Control& /*control*/) {
    if (event.step % steps == 0 && event.member.value_or(0) == 0) costs.push_back(cost_so_far(world));
  };
  world.add_node(job, {.nodes = nodes, .takeover = takeover, .shards = shards}, true);
  for (std::uint32_t i = 1; i < nodes; ++i) world.add_node(job, {.takeover = takeover}, false);
  world.run();
  return {costs.at(1).messages - costs.at(0).messages, costs.at(1).models - costs.at(0).models,
          costs.at(1).coordinator_bytes - costs.at(0).coordinator_bytes,
          costs.at(1).coordinator_messages - costs.at(0).coordinator_messages,
          costs.at(1).seconds - costs.at(0).seconds};
}

class CostSimulation : public testing::TestWithParam<std::uint32_t> {
 protected:
  const std::uint32_t nodes = GetParam();
  const double others = nodes - 1;
  const double pairs = nodes * others;
  /// The work, the report and the commit.
  const double orders = 3 * others;
  const double hops = nodes == 2 ? 1 : 2;
};

/// TROUPE_MOST_NODES=1024 takes a few minutes.
std::uint32_t most_nodes() {
  return static_cast<std::uint32_t>(std::stoul(process_environment("TROUPE_MOST_NODES").value_or("256")));
}
INSTANTIATE_TEST_SUITE_P(Nodes, CostSimulation, testing::Values(2, 8, 32, most_nodes()));

TEST_P(CostSimulation, ASyncStepSendsAboutTwoModelsFromEachNode) {
  const Cost cost = cost_of(1, Sync{nodes}, nodes);
  EXPECT_EQ(cost.messages, (hops * pairs) + orders);
  EXPECT_EQ(cost.models, 2 * others);
  EXPECT_LE(cost.coordinator_bytes, 600 * others);
}

TEST_P(CostSimulation, TakeoverAddsOneRecordForEachNode) {
  const Cost cost = cost_of(1, Sync{nodes}, nodes, 0, true);
  const double records = nodes > 2 ? 1 : 0;
  const double pings = records * std::ceil(8 * cost.seconds / World::failure_timeout.count());
  EXPECT_GE(cost.coordinator_messages / others, hops + 2 + records);
  EXPECT_LE(cost.coordinator_messages / others, hops + 2 + records + pings);
  EXPECT_LE(cost.coordinator_bytes / others, 1100 + (30 * pings));
  RecordProperty("coordinator_bytes", std::to_string(cost.coordinator_bytes));
}

TEST_P(CostSimulation, ARoundOfLocalSgdCostsOneSyncStep) {
  const Cost cost = cost_of(5ULL * nodes, LocalSgd{nodes, 5, false}, nodes);
  EXPECT_EQ(cost.messages, (hops * pairs) + orders);
  EXPECT_EQ(cost.models, 2 * others);
  EXPECT_LE(cost.coordinator_bytes, 800 * others);
}

TEST_P(CostSimulation, GossipSendsOneModelForEachDraw) {
  const Cost cost = cost_of(nodes, Gossip{nodes, 1}, nodes);
  EXPECT_EQ(cost.messages, nodes + orders);
  EXPECT_EQ(cost.models, nodes);
}

TEST_P(CostSimulation, ThresholdSharingSendsFromEachNodeToAll) {
  const Cost cost = cost_of(nodes, ThresholdSharing{nodes}, nodes);
  EXPECT_EQ(cost.messages, pairs + orders);
  EXPECT_EQ(cost.models, 0);
}

TEST_P(CostSimulation, APushCostsByTheShardsAndNotByTheTrainers) {
  constexpr std::uint32_t shards = 4;
  constexpr std::uint64_t pushes = 1000;
  const Cost cost = cost_of(pushes, ParameterServer{}, nodes, shards);
  EXPECT_LE(cost.messages / pushes, (6 * shards) + 2);
  EXPECT_LE(cost.models / pushes, 2.5);
}

TEST_P(CostSimulation, APopulationsRoundMovesTwoStatesForEachMemberAndOneForEachNode) {
  constexpr double models_in_a_state = 3;
  const Cost cost = cost_of(2, Population{.members = nodes, .interval = 2}, nodes);
  EXPECT_LE(cost.models / models_in_a_state, (2 * nodes) + others);
  EXPECT_LE(cost.messages, 17 * nodes);
}

}  // namespace
}  // namespace troupe::test
