#include <cuda_runtime_api.h>

#include <atomic>
#include <thread>

#include "tests/gpu/support.hpp"

namespace troupe::test {
namespace {

/// Its gradient is the portion's first input, and it counts how often the host is asked for that.
class FirstInput final : public CudaModel {
 public:
  FirstInput(bool replayable, std::atomic<int>& calls) : replayable_(replayable), calls_(calls) {}

  [[nodiscard]] ModelSpec spec() const override { return {.tensors = {{"w", {2}}}}; }
  [[nodiscard]] bool is_replayable() const override { return replayable_; }
  void cuda_score(CudaPass& /*pass*/) override {}
  void cuda_gradient(CudaPass& pass, std::span<float> gradient) override {
    ++calls_;
    cudaMemcpyAsync(gradient.data(), pass.dense.at("input").data(), sizeof(float), cudaMemcpyDefault, pass.stream);
  }

 private:
  bool replayable_;
  std::atomic<int>& calls_;
};

Job summing_job(bool replayable, std::atomic<int>& calls) {
  return {.model = [replayable, &calls] { return std::make_unique<FirstInput>(replayable, calls); },
          .train = numbered(1000),
          .epochs = 1,
          .batch = 1,
          .optimizer = Sgd{.lr = 1}};
}

using OwnCudaModel = WithGpu;

TEST_F(OwnCudaModel, IsCalledForEachPortionOrReplayedWithEachBatch) {
  for (const bool replayable : {false, true}) {
    std::atomic<int> calls = 0;
    const Result result = run_on_gpu(summing_job(replayable, calls));
    ASSERT_TRUE(result.ok()) << result.stop.detail;
    EXPECT_THAT(to_vector(result.model["w"]), ElementsAre(-999 * 1000 / 2, 0));
    EXPECT_TRUE(replayable ? calls < 30 : calls == 1000) << calls;
  }
}

/// Calls `extra` in each gradient, with the number of the call.
class WithExtra final : public CudaModel {
 public:
  explicit WithExtra(std::function<void(int)> extra) : extra_(std::move(extra)) {}

  [[nodiscard]] ModelSpec spec() const override { return {.tensors = {{"w", {2}}}}; }
  [[nodiscard]] bool is_replayable() const override { return true; }
  void cuda_score(CudaPass& /*pass*/) override {}
  void cuda_gradient(CudaPass& pass, std::span<float> gradient) override {
    cudaMemcpyAsync(gradient.data(), pass.dense.at("input").data(), sizeof(float), cudaMemcpyDefault, pass.stream);
    extra_(++calls_);
  }

 private:
  std::function<void(int)> extra_;
  int calls_ = 0;
};

Result run_with_extra(const std::function<void(int)>& extra) {
  return run_on_gpu({.model = [&] { return std::make_unique<WithExtra>(extra); },
                     .train = numbered(100),
                     .epochs = 1,
                     .batch = 1,
                     .optimizer = Sgd{.lr = 1}});
}

TEST_F(OwnCudaModel, FailsTheRunWithItsOwnCudaError) {
  EXPECT_THAT(run_with_extra([](int) { cudaSetDevice(99); }).stop.detail,
              HasSubstr("the model's kernels: invalid device ordinal"));
}

TEST_F(OwnCudaModel, GoesOnWhenAnotherThreadSpoilsARecording) {
  const Result result = run_with_extra([](int call) {
    if (call == 2) std::thread(cudaDeviceSynchronize).join();
  });
  ASSERT_TRUE(result.ok()) << result.stop.detail;
  EXPECT_THAT(to_vector(result.model["w"]), ElementsAre(-99 * 100 / 2, 0));
}

TEST_F(OwnCudaModel, LeavesTheCardsMemoryAsItWas) {
  const auto free_bytes = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    return static_cast<double>(free);
  };
  std::vector results = {run_on_gpu(network_job())};
  const double before = free_bytes();
  while (results.size() < 10) results.push_back(run_on_gpu(network_job()));
  EXPECT_NEAR(free_bytes(), before, 8 << 20);
}

TEST_F(OwnCudaModel, IsNeededForAModelThatIsNotBuiltIn) {
  EXPECT_THAT(refusal([] { run_on_gpu(counting_job()); }), HasSubstr("derive it from CudaModel"));
}

TEST(CudaOnlyModel, SaysSoOnTheCpu) {
  std::atomic<int> calls = 0;
  EXPECT_THAT(run(summing_job(false, calls)).stop.detail, HasSubstr("runs only on a GPU"));
}

}  // namespace
}  // namespace troupe::test
