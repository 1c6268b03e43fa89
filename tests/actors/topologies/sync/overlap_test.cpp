// Sending gradients while the backward pass is still running.

#include <atomic>
#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

constexpr std::size_t half = 300'001;

/// Once its second tensor is complete, it waits until an averager has set to work on that.
class Lingering final : public Model {
 public:
  explicit Lingering(const std::atomic<int>& adders) : adders_(adders) {}

  [[nodiscard]] ModelSpec spec() const override { return {.tensors = {{"first", {half}}, {"second", {half}}}}; }
  double gradient(Pass& /*pass*/, std::span<float> /*gradient*/) override { return NAN; }

  double gradient_in_stages(Pass& /*pass*/, std::span<float> result,
                            const std::function<void(std::size_t)>& complete) override {
    std::ranges::fill(result.last(half), -1.0F);
    complete(half);
    EXPECT_TRUE(eventually([&] { return adders_ == 3; }));
    std::ranges::fill(result.first(half), -2.0F);
    return 0;
  }

 private:
  const std::atomic<int>& adders_;
};

// Each node has one portion, so it has nothing to add until the others' contributions have come.
TEST(Overlap, ABucketTravelsBeforeThePassEnds) {
  std::atomic<int> adders = 0;
  Cluster cluster({1, 1, 1}, {.on_thread_start = [&](ThreadRole role, std::uint32_t index) {
                    adders += role == ThreadRole::network && index == 1 ? 1 : 0;
                  }});
  const Result result = cluster.run({.model = [&] { return std::make_unique<Lingering>(adders); },
                                     .steps = 1,
                                     .batch = 3,
                                     .optimizer = Sgd{.lr = 1},
                                     .topology = Sync{3}});
  EXPECT_EQ(std::ranges::count(result.model["first"], 2.0F), half);
  EXPECT_EQ(std::ranges::count(result.model["second"], 1.0F), half);
}

TEST(Overlap, ChangesNoBitOfANetworkWithSeveralBuckets) {
  Job job = network_job();
  job.model =
      sequential({2, 4, 4}, {flatten(), linear(601), relu(), linear(555), relu(), linear(503), relu(), linear(3)},
                 cross_entropy());
  job.steps = 4;
  for (const Compression compression : {Compression::none, Compression::fp16, Compression::bf16}) {
    job.topology = Sync{5, compression};
    const Result alone = run(job, {1});
    for (const Nodes& nodes : {Nodes{1, 1}, Nodes{2, 0, 1}})
      EXPECT_TRUE(std::ranges::equal(run(job, nodes).model.values(), alone.model.values()));
  }
}

TEST(Compression, HalvesTheBytesAndRoundsEveryLeafAndSum) {
  // In bf16, 257 is 256 and 261 is 260. Their sum of 516 is exact, and 516 + 3 is 520.
  const auto copy = [](Pass& pass, std::span<float> gradient) {
    std::ranges::fill(gradient, -pass.batch.dense("input")[0]);
    return 0.0;
  };
  const Job job{.model = model_of(copy, 64),
                .train = arrays({{"input", {std::vector<float>{257, 261, 1, 2}}}}),
                .epochs = 1,
                .batch = 4,
                .shuffle = false,
                .optimizer = Sgd{.lr = 4},
                .topology = Sync{4, Compression::bf16}};
  EXPECT_EQ(run(job, {1}).model["w"][0], 520);
  const Result result = run(job, {1, 1});
  EXPECT_EQ(result.model["w"][63], 520);
  EXPECT_EQ(result.bytes_sent, 64 * 2);
}

}  // namespace
}  // namespace troupe::test
