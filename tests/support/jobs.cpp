#include "tests/support/jobs.hpp"

#include <algorithm>
#include <numeric>
#include <thread>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

class FunctionModel final : public Model {
 public:
  FunctionModel(GradientFunction function, std::size_t size) : function_(std::move(function)), size_(size) {}
  [[nodiscard]] ModelSpec spec() const override { return {.tensors = {{"w", {size_}}}}; }
  double gradient(Pass& pass, std::span<float> gradient) override { return function_(pass, gradient); }

 private:
  GradientFunction function_;
  std::size_t size_;
};

Data images(std::size_t count, Random random) {
  constexpr std::size_t pixels = 32;
  std::vector<float> inputs = random_values(count * pixels, random);
  std::vector<int> classes;
  for (std::size_t i = 0; i < count; ++i) {
    classes.push_back(static_cast<int>(random.below(3)));
    inputs[(i * pixels) + (classes.back() * std::size_t{5})] += 4;
  }
  return arrays({inputs, {2, 4, 4}}, {classes});
}

}  // namespace

ModelFactory model_of(GradientFunction function, std::size_t size) {
  return [function = std::move(function), size] { return std::make_unique<FunctionModel>(function, size); };
}

Data numbered(std::size_t count, std::size_t first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), static_cast<float>(first));
  return arrays({{"input", {values}}});
}

Job counting_job(std::vector<double> scores) {
  const auto count = [scores = std::move(scores)](Pass& pass, std::span<float> gradient) {
    gradient[0] = -static_cast<float>(pass.weight);
    const bool is_scripted = !pass.training && pass.step > 0 && pass.step <= scores.size();
    return is_scripted ? scores[pass.step - 1] * pass.weight : 0;
  };
  return {.model = model_of(count),
          .train = numbered(80),
          .validation = numbered(4),
          .batch = 8,
          .optimizer = Sgd{.lr = 1},
          .topology = Sync{.portions = 4}};
}

Job network_job() {
  return {.model = sequential({2, 4, 4},
                              {conv2d({.out = 8, .kernel = 3, .padding = 1}), batch_norm(), relu(), max_pool2d({2}),
                               flatten(), dropout(0.2), linear(40), relu(), linear(3)},
                              cross_entropy()),
          .train = images(203, Random(1)),
          .validation = images(77, Random(2)),
          .epochs = 3,
          .batch = 40,
          .optimizer = AdamW{.lr = 0.01},
          .clip = {.norm = 1},
          .schedule = InverseTime{0.05},
          .topology = Sync{.portions = 5}};
}

Hooks& add_hooks(Job& job, ListenerMode mode) {
  const auto hooks = std::make_shared<Hooks>();
  hooks->traits.mode = mode;
  job.listeners.push_back(hooks);
  return *hooks;
}

void capture_checkpoint(Job& job, std::uint64_t step, std::optional<Checkpoint>& into) {
  add_hooks(job).step = [step, &into](const StepEvent& event, Control& control) {
    if (event.step == step) control.save([&into](const Checkpoint& checkpoint) { into = checkpoint; });
  };
}

ModelFactory Sightings::model() {
  return model_of([this](Pass& pass, std::span<float> gradient) {
    const std::span<const float> inputs = pass.batch.dense("input");
    gradient[0] = -std::accumulate(inputs.begin(), inputs.end(), 0.0F);
    const std::scoped_lock lock(mutex_);
    if (pass.training) std::ranges::copy(inputs, std::back_inserter(inputs_[pass.step]));
    return -gradient[0];
  });
}

std::vector<float> Sightings::of_steps(std::uint64_t first, std::uint64_t last) {
  const std::scoped_lock lock(mutex_);
  std::vector<float> all;
  for (std::uint64_t step = first; step <= last; ++step) {
    std::ranges::sort(inputs_[step]);
    std::ranges::copy(inputs_[step], std::back_inserter(all));
  }
  return all;
}

Cluster::Cluster(const Nodes& trainers, const RuntimeOptions& options) {
  for (const std::uint32_t count : trainers) {
    RuntimeOptions own = options;
    own.trainers = count;
    if (!runtimes_.empty()) {
      own.join = runtimes_[0]->address();
    } else if (trainers.size() > 1) {
      own.listen = "127.0.0.1:0";
      own.nodes = static_cast<std::uint32_t>(trainers.size());
    }
    runtimes_.push_back(std::make_unique<Runtime>(own));
  }
}

std::vector<Result> Cluster::run(const std::function<Job(std::size_t)>& job_for) {
  std::vector<Run> runs;
  runs.reserve(runtimes_.size());
  for (const auto& runtime : runtimes_) runs.push_back(runtime->start(job_for(runs.size())));
  std::vector<Result> results;
  std::ranges::transform(runs, std::back_inserter(results), &Run::wait);
  return results;
}

Result Cluster::run(const Job& job) {
  const std::vector<Result> results = run([&](std::size_t) { return job; });
  for (const Result& result : results) {
    EXPECT_EQ(to_json(result), to_json(results[0]));
    EXPECT_EQ(to_vector(result.model.values()), to_vector(results[0].model.values()));
  }
  return results[0];
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace troupe::test
