// A step whose result overflows on one shard counts on none.

#include <cmath>

#include "tests/simulation/storms.hpp"
#include "tests/support/tables.hpp"

namespace troupe::test {
namespace {

using Mode = ParameterServer::Mode;

constexpr std::size_t vector_length = 6;
constexpr std::array<std::uint64_t, vector_length> table_keys = {0, 1, 2, 3, 4, 5};

/// The gradient of weight i in a step. The rows of a table follow the dense weights.
using Gradients = std::function<float(std::uint64_t step, std::size_t i)>;

class Scripted final : public Model {
 public:
  Scripted(Gradients gradients, bool has_table) : gradients_(std::move(gradients)), has_table_(has_table) {}

  [[nodiscard]] ModelSpec spec() const override {
    return {.tensors = {{"w", {vector_length}}},
            .tables = has_table_ ? std::vector<Table>{{"t"}} : std::vector<Table>{}};
  }
  void name_keys(const Batch& /*batch*/, std::span<std::vector<std::uint64_t>> named) const override {
    named[0].assign(table_keys.begin(), table_keys.end());
  }
  double gradient(Pass& pass, std::span<float> gradient) override {
    for (std::size_t i = 0; i < vector_length; ++i) {
      gradient[i] = gradients_(pass.step, i);
      if (has_table_) pass.rows[0].gradient(i)[0] = gradients_(pass.step, vector_length + i);
    }
    return 0;
  }

 private:
  Gradients gradients_;
  bool has_table_;
};

Job scripted_job(const Gradients& gradients, bool has_table, Mode mode, std::uint64_t steps) {
  return {.model = [=] { return std::make_unique<Scripted>(gradients, has_table); },
          .train = numbered(100),
          .steps = steps,
          .batch = 1,
          .optimizer = Adam{.lr = 1},
          .topology = ParameterServer{.mode = mode, .portions = 1, .period = 1},
          .listeners = {nan_stop({.skip = NanStopOptions::all})}};
}

Result simulate(const Job& job, std::uint32_t shards, std::uint32_t trainers = 1) {
  World world(shards);
  world.add_node(job, {.trainers = trainers, .shards = shards}, true);
  world.run();
  return world.result_of(world.leader()).value();
}

std::vector<float> numbers_in(const Weights& weights) {
  std::vector<float> numbers = to_vector(weights.values());
  if (weights.tables()) std::ranges::copy(weights.tables()->look_up("t", table_keys), std::back_inserter(numbers));
  return numbers;
}

TEST(OverflowSimulation, ASkippedStepChangesNoShardInAnyMode) {
  for (const Mode mode : {Mode::async, Mode::bounded, Mode::sync, Mode::geo}) {
    for (const std::size_t bad : {std::size_t{0}, vector_length - 1, vector_length, (2 * vector_length) - 1}) {
      SCOPED_TRACE(testing::Message() << "mode " << static_cast<int>(mode) << ", weight " << bad);
      const auto gradients = [bad](std::uint64_t step, std::size_t i) { return step == 4 && i == bad ? 1e25F : -1; };
      const std::uint32_t trainers = mode == Mode::async || mode == Mode::bounded ? 3 : 1;
      const Result result = simulate(scripted_job(gradients, true, mode, 9), 3, trainers);
      EXPECT_EQ(result.skipped_steps, 1);
      // Adam moves by its rate on a constant gradient.
      EXPECT_THAT(numbers_in(result.model), near(std::vector<float>(2 * vector_length, 8), 1e-4F));
    }
  }
}

TEST(OverflowSimulation, ACustomOptimizersOverflowChangesNoShard) {
  struct Squaring final : UpdateRule {
    void apply(const Update& update) const override {
      for (std::size_t i = 0; i < update.weights.size(); ++i)
        update.weights[i] += update.gradient[i] * update.gradient[i];
    }
  };
  const auto gradients = [](std::uint64_t step, std::size_t i) { return step == 2 && i == 0 ? 1e25F : -1; };
  Job job = scripted_job(gradients, true, Mode::async, 5);
  job.optimizer = CustomOptimizer{std::make_shared<Squaring>()};
  job.tables["t"].optimizer = Sgd{.lr = 1};
  const Result result = simulate(job, 3, 2);
  EXPECT_EQ(result.skipped_steps, 1);
  EXPECT_THAT(numbers_in(result.model), testing::Each(4));
}

// Sync averaging has no shards and no bounds, so it is an independent answer for the dense weights.
TEST(OverflowSimulation, WildSettingsSkipTheSameStepsOnAnyNumberOfShards) {
  std::uint64_t skipped = 0;
  const std::uint64_t tried = for_each_seed(300, [&](std::uint64_t seed) {
    Random random(seed);
    const auto power_of_ten = [&](float low, float high) { return std::pow(10.0, random.uniform(low, high)); };
    const double lr = power_of_ten(-6, seed % 3 == 0 ? 30 : 3);
    const double decay = seed % 4 == 0 ? 0 : power_of_ten(-6, 6);
    const double eps = power_of_ten(-40, 1);
    const float top = random.uniform(0, 38.5F);
    const auto gradients = [=](std::uint64_t step, std::size_t i) {
      Random own = Random(seed).fork(step).fork(i);
      return own.below(3) == 0 ? 0 : own.uniform(-1, 1) * std::pow(10.0F, own.uniform(-25, top));
    };
    const bool has_table = seed % 2 == 0;
    Job job = scripted_job(gradients, has_table, Mode::sync, 20);
    const std::array<Optimizer, 5> optimizers = {
        Sgd{.lr = lr, .weight_decay = decay}, Sgd{lr, 0.99, true, decay}, Adam{lr, 0.9, 0.5, eps, decay},
        AdamW{.lr = lr, .eps = eps, .weight_decay = decay}, AdaGrad{lr, eps, decay}};
    job.optimizer = optimizers.at(random.below(optimizers.size()));
    if (seed % 6 == 0) job.tables["t"].optimizer = RowAdaGrad{.lr = power_of_ten(-3, 30), .weight_decay = decay};
    const Result sharded = simulate(job, 3);
    if (!has_table) job.topology = Sync{1};
    const Result whole = simulate(job, 1);
    ASSERT_EQ(sharded.steps, 20) << sharded.stop.detail;
    EXPECT_EQ(sharded.skipped_steps, whole.skipped_steps);
    EXPECT_EQ(numbers_in(sharded.model), numbers_in(whole.model));
    skipped += sharded.skipped_steps;
  });
  EXPECT_GT(skipped, tried);
}

}  // namespace
}  // namespace troupe::test
