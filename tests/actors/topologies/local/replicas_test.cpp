// Local SGD, mixing, gossip and threshold sharing.

#include <cmath>
#include <numeric>

#include "actors/topologies/local/topology.hpp"
#include "core/archive.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/methods.hpp"

namespace troupe::test {
namespace {

/// Each step adds the mean of its samples, which are 0, 1, 2 and so on, to the one weight.
Job summing_job(Topology topology, std::size_t samples, std::uint64_t batch = 1) {
  const auto sum = [](Pass& pass, std::span<float> gradient) {
    for (const float input : pass.batch.dense("input")) gradient[0] -= input;
    return 0.0;
  };
  return {.model = model_of(sum),
          .train = numbered(samples),
          .epochs = 1,
          .batch = batch,
          .shuffle = false,
          .optimizer = Sgd{.lr = 1},
          .topology = std::move(topology)};
}

float weight_after(const Job& job) { return run(job, {1, 2}).model["w"][0]; }

TEST(LocalSgd, AveragesTheRemainder) {
  // The even and the odd numbers below 20 sum to 90 and 100. Then come 20 and 21.
  EXPECT_FLOAT_EQ(weight_after(summing_job(LocalSgd{2, 10}, 22)), 95 + 20.5F);
}

TEST(LocalSgd, GivesAnIdleReplicaNoWeight) {
  EXPECT_FLOAT_EQ(weight_after(summing_job(LocalSgd{4, 10}, 3)), (0 + 1 + 2) / 3.0F);
}

TEST(LocalSgd, WeighsReplicasByTheirSamples) {
  EXPECT_FLOAT_EQ(weight_after(summing_job(LocalSgd{2, 10}, 5, 4)), ((4 * 1.5F) + (1 * 4)) / 5);
}

TEST(LocalSgd, LeavesOutOnlyTheStepThatWasNotFinite) {
  Job job = summing_job(LocalSgd{2, 10}, 4);
  job.train = arrays({{"input", {std::vector<float>{1, NAN, 2, 8}}}});
  const Result result = run(job);
  EXPECT_EQ(result.stop.detail, "trainer 1 gave a non-finite gradient in step 2");
  EXPECT_EQ(result.steps, 4);
  EXPECT_EQ(result.skipped_steps, 1);
  EXPECT_FLOAT_EQ(result.model["w"][0], ((2 * 3) + (1 * 8)) / 3.0F);
}

TEST(LocalSgd, AnOuterOptimizerTakesTheMeanChangeForItsGradient) {
  // The rounds' mean changes are 0.5 and 2.5.
  const float first = 0.7F * (0.5F + (0.9F * 0.5F));
  const float second = 0.7F * (2.5F + (0.9F * ((0.9F * 0.5F) + 2.5F)));
  EXPECT_FLOAT_EQ(weight_after(summing_job(LocalSgd{2, 1, true, OuterOptimizer{}}, 4)), first + second);
}

TEST(LocalSgd, SendsOnceARound) {
  Job job = counting_job();
  job.model = model_of([](auto&, auto) { return 0.0; }, 1600);
  job.optimizer = Adam{};
  job.epochs = 3;
  for (const bool with_state : {true, false}) {
    job.topology = LocalSgd{2, 5, with_state};
    EXPECT_EQ(run(job, {1, 1}).bytes_sent, sizeof(float) * 3 * (with_state ? 3 : 1) * 1600);
  }
}

std::vector<Result> run_federated(const Job& job, const std::vector<Data>& data) {
  return Cluster(Nodes(data.size(), 1)).run([&](std::size_t node) {
    Job own = job;
    own.train = local(data[node]);
    return own;
  });
}

TEST(Federated, WeighsNodesByTheirSamples) {
  // One node moves by 0 + 1 + 2 + 3 + 4 + 5, and the other by 100 + 101.
  const Result result = run_federated(summing_job(LocalSgd{.period = 10}, 1), {numbered(6), numbered(2, 100)})[1];
  EXPECT_FLOAT_EQ(result.model["w"][0], ((6 * 15) + (2 * 201)) / 8.0F);
  EXPECT_EQ(result.samples, 8);
}

TEST(Federated, NodesRunOutOfDataTogether) {
  // In each round, the first node takes three batches and the second one.
  const Result result = run_federated(summing_job(LocalSgd{.period = 3}, 1), {numbered(6), numbered(2, 100)})[0];
  EXPECT_FLOAT_EQ(result.model["w"][0], (((3 * 3) + 100) / 4.0F) + (((3 * 12) + 101) / 4.0F));
}

TEST(Federated, EveryMethodResumesToTheSameBits) {
  for (const Topology& topology :
       std::vector<Topology>{LocalSgd{.period = 2}, Mixing{}, Gossip{.probability = 0.5}, ThresholdSharing{}}) {
    Job job = summing_job(topology, 1, 2);
    job.epochs = 3;
    job.shuffle = true;
    const std::vector data = {numbered(11), numbered(3, 20), numbered(8, 30)};
    std::optional<Checkpoint> middle;
    Job saving = job;
    capture_checkpoint(saving, 15, middle);
    const Result whole = run_federated(saving, data)[0];
    EXPECT_EQ(whole.samples, 3 * 22);
    EXPECT_EQ(whole.steps, 3 * (6 + 2 + 4));
    job.resume = middle.value();
    EXPECT_EQ(run_federated(job, data)[0].model["w"][0], whole.model["w"][0]);
  }
}

TEST(Mixing, GivesEachPartOneRunOfTheEpoch) {
  Job job = summing_job(Mixing{3}, 8);
  // The parts are 0 to 2, 3 to 5, and 6 and 7.
  EXPECT_FLOAT_EQ(weight_after(job), ((3 * 3) + (3 * 12) + (2 * 13)) / 8.0F);
}

TEST(Mixing, TheModelIsTheMeanOfThePassesButTrainingGoesOnFromTheLast) {
  Job job = summing_job(Mixing{.parts = 2, .average_passes = true}, 4);
  job.epochs = 3;
  EXPECT_FLOAT_EQ(weight_after(job), (3 + 6 + 9) / 3.0F);
}

struct SavedRun : SavedMethod {
  ModelState state;
};

SavedRun checkpoint_at_the_end(Job job, const Nodes& nodes = {1, 2}) {
  std::optional<Checkpoint> last;
  add_hooks(job).end = [&](auto&, Control& control) { control.save([&](const Checkpoint& saved) { last = saved; }); };
  const Result result = run(job, nodes);
  EXPECT_EQ(to_vector(last.value().weights().values()), to_vector(result.model.values()));
  const CheckpointContents& contents = CheckpointContents::of(last.value());
  SavedMethod saved;
  unpack(contents.sections.at(SavedMethod::section).payload, saved);
  return {saved, contents.state};
}

TEST(Gossip, TheModelIsTheMeanByShares) {
  const SavedRun saved = checkpoint_at_the_end(summing_job(Gossip{4, 0.2}, 80));
  const std::vector<double>& shares = saved.numbers;
  double mean = 0;
  for (const auto& [replica, state] : saved.replicas) mean += shares.at(replica) * state.weights[0];
  EXPECT_EQ(saved.replicas.size(), 4);
  EXPECT_NEAR(std::accumulate(shares.begin(), shares.end(), 0.0), 1, 1e-12);
  EXPECT_NE(std::ranges::min(shares), std::ranges::max(shares));
  EXPECT_NEAR(saved.state.weights.data()[0], mean, 1e-3);
}

TEST(Gossip, AGiftMovesTheReceiverByItsShare) {
  // After 0 and 1, both give a quarter and keep a quarter, so both go on from 0.5.
  const SavedRun saved = checkpoint_at_the_end(summing_job(Gossip{2, 1}, 4));
  EXPECT_EQ(saved.replicas.at(0).weights[0], 2.5F);
  EXPECT_EQ(saved.replicas.at(1).weights[0], 3.5F);
}

TEST(Gossip, ReplicasTakeTurnsWhenRoundsAreShorterThanTheirNumber) {
  Job job = summing_job(Gossip{3, 0}, 4);
  job.validation = job.train;
  job.validate_every = 1;
  const SavedRun saved = checkpoint_at_the_end(job);
  EXPECT_EQ(saved.replicas.at(0).weights[0], 0 + 3);
  EXPECT_EQ(saved.replicas.at(1).weights[0], 1);
  EXPECT_EQ(saved.replicas.at(2).weights[0], 2);
}

TEST(Gossip, ACancelledRunEndsWithTheMeanOfItsLastRound) {
  Job job = summing_job(Gossip{2, 0}, 1000);
  add_hooks(job).step = [](auto&, Control& control) { control.stop({StopReason::cancelled}); };
  // A round has 100 steps of each.
  EXPECT_FLOAT_EQ(weight_after(job), 199 * 200 / 4.0F);
}

TEST(ThresholdSharing, SendsTheThresholdAndKeepsTheRestInCheckpoints) {
  Job job = summing_job(ThresholdSharing{2, 1}, 2);
  job.train = arrays({{"input", {std::vector<float>{0.25F, -2.5F}}}});
  const SavedRun saved = checkpoint_at_the_end(job);
  EXPECT_EQ(saved.state.weights.data()[0], -1);
  EXPECT_EQ(saved.replicas.at(0).vectors.at(0)[0], 0.25F);
  EXPECT_EQ(saved.replicas.at(1).vectors.at(0)[0], -1.5F);
  EXPECT_NEAR(saved.replicas.at(0).numbers.at(0), std::pow(0.5F, 0.05F), 1e-6);
  EXPECT_NEAR(saved.replicas.at(1).numbers.at(0), std::pow(2.0F, 0.05F), 1e-6);
}

TEST(Replicas, RefuseWhatTheyCannotDo) {
  Job job = summing_job(LocalSgd{0}, 4);
  EXPECT_THAT(refusal([&] { describe(job); }), HasSubstr("topology.replicas must be from 1"));
  job.topology = LocalSgd{4000, 4000};
  EXPECT_THAT(refusal([&] { describe(job); }), HasSubstr("lower the period"));
  job.topology = Gossip{2, 1.5};
  EXPECT_THAT(refusal([&] { describe(job); }), HasSubstr("topology.probability"));
  job.topology = Mixing{};
  job.train = nullptr;
  job.epochs.reset();
  EXPECT_THAT(refusal([&] { describe(job); }), HasSubstr("mixing needs training data"));
}

class EveryAveraging : public testing::TestWithParam<std::pair<const char*, Topology>> {
 protected:
  EveryAveraging() {
    job.topology = GetParam().second;
    job.batch = 10;
    job.epochs = 6;
  }

  Job job = network_job();
};

TEST_P(EveryAveraging, LearnsAndEndsInTheSameBitsOnAnyPlacement) {
  const Result alone = run(job, {1});
  EXPECT_EQ(alone.samples, 6 * 203);
  EXPECT_GT(alone.validation.value()["accuracy"], 0.75);
  for (const Nodes& nodes : {Nodes{3}, Nodes{1, 1}, Nodes{0, 2, 1, 3}})
    EXPECT_EQ(to_vector(run(job, nodes).model.values()), to_vector(alone.model.values()));
}

TEST_P(EveryAveraging, ResumesFromAFileToTheSameBits) {
  const Scratch scratch;
  std::optional<Checkpoint> middle;
  Job saving = job;
  capture_checkpoint(saving, 27, middle);
  const Result whole = run(saving, {1, 2});
  middle.value().save(scratch / "middle");
  job.resume = Checkpoint::load(scratch / "middle");
  EXPECT_EQ(to_vector(run(job, {1, 1, 1}).model.values()), to_vector(whole.model.values()));
}

TEST_P(EveryAveraging, ACancelledRunSavesWhatItCanGoOnFrom) {
  std::optional<Checkpoint> last;
  Job cancelled = job;
  Hooks& hooks = add_hooks(cancelled);
  hooks.step = [](const StepEvent& event, Control& control) {
    if (event.step == 26) control.stop({StopReason::cancelled});
  };
  hooks.end = [&](auto&, Control& control) { control.save([&](const Checkpoint& saved) { last = saved; }); };
  const Result stopped = run(cancelled, {1, 2});
  EXPECT_EQ(stopped.steps, last.value().step());
  const Result whole = run(job);
  job.resume = last;
  EXPECT_EQ(to_vector(run(job).model.values()), to_vector(whole.model.values()));
}

const std::vector<std::pair<const char*, Topology>> topologies = {
    {"fp16", Sync{5, Compression::fp16}},
    {"bf16", Sync{5, Compression::bf16}},
    {"local_sgd", LocalSgd{3, 2}},
    {"outer", LocalSgd{3, 2, false, OuterOptimizer{}}},
    {"mixing", Mixing{.parts = 3, .average_passes = true}},
    {"gossip", Gossip{3, 0.3}},
    {"ring", ring_method(3)},
    {"gradients", gradient_method(2)},
    {"threshold", ThresholdSharing{3, 0.01}}};

INSTANTIATE_TEST_SUITE_P(Averaging, EveryAveraging, testing::ValuesIn(topologies),
                         [](const auto& each) { return each.param.first; });

}  // namespace
}  // namespace troupe::test
