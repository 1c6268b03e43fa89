// A host of version 0.1, with what it saved in stored/. Later releases must build it as it is, and go on from its
// files. Usage: compatibility_host save|check FOLDER

#include <algorithm>
#include <cmath>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t saved_step = 8;
constexpr std::uint64_t last_step = 16;
constexpr std::uint64_t users = 5;

/// y = slope * x + offset, and the user's own row if it has a table.
class Line final : public troupe::Model {
 public:
  explicit Line(bool has_table) : has_table_(has_table) {}

  [[nodiscard]] troupe::ModelSpec spec() const override {
    troupe::ModelSpec spec{.tensors = {{"slope", {1}}, {"offset", {1}}}};
    if (has_table_) spec.tables = {{"users", 1, 0.5F}};
    return spec;
  }
  void name_keys(const troupe::Batch& batch, std::span<std::vector<std::uint64_t>> keys) const override {
    keys[0].assign(batch.integers("user").begin(), batch.integers("user").end());
  }
  double gradient(troupe::Pass& pass, std::span<float> gradient) override {
    double loss = 0;
    for (std::size_t i = 0; i < pass.batch.size(); ++i) {
      const float x = pass.batch.dense("input")[i];
      const float own = has_table_ ? pass.rows[0][i][0] : 0;
      const float error = (pass.weights[0] * x) + pass.weights[1] + own - pass.batch.dense("target")[i];
      gradient[0] += error * x;
      gradient[1] += error;
      if (has_table_ && pass.training) pass.rows[0].gradient(i)[0] += error;
      loss += error * error / 2;
    }
    return loss;
  }

 private:
  bool has_table_;
};

troupe::Job job_with(const troupe::Topology& topology) {
  std::vector<float> x;
  std::vector<float> y;
  std::vector<int> user;
  for (std::uint64_t i = 0; i < 32; ++i) {
    y.push_back((3 * x.emplace_back(static_cast<float>(i) / 16)) - 2);
    user.push_back(static_cast<int>(i % users));
  }
  const troupe::Data data = troupe::arrays({{"input", {x, {1}}}, {"target", {y}}, {"user", {user}}});
  const bool has_table = std::holds_alternative<troupe::ParameterServer>(topology);
  return {.model = [has_table] { return std::make_unique<Line>(has_table); },
          .train = data,
          .validation = data,
          .steps = last_step,
          .batch = 4,
          .optimizer = troupe::Adam{.lr = 0.1},
          .topology = topology,
          .listeners = {troupe::early_stopping({.patience = 5})}};
}

std::vector<float> numbers_in(const troupe::Weights& weights) {
  std::vector<float> numbers(weights.values().begin(), weights.values().end());
  for (std::uint64_t user = 0; weights.tables() && user < users; ++user)
    numbers.push_back(weights.tables()->look_up("users", {&user, 1}).at(0));
  return numbers;
}

troupe::Weights train(const troupe::Job& job) {
  troupe::Runtime runtime({.trainers = 2});
  const troupe::Result result = runtime.start(job).wait();
  if (!result.ok() || result.steps != last_step) throw troupe::Error(result.stop.detail);
  return result.model;
}

void save(troupe::Job job, const fs::path& folder) {
  job.listeners.push_back(troupe::checkpoints({.folder = folder, .every_steps = saved_step, .best = ""}));
  job.model_file = folder / "model.safetensors";
  train(job);
}

/// From the checkpoint in the middle, the run must reach the model that was saved at the end.
void check(troupe::Job job, const fs::path& folder) {
  job.resume = troupe::Checkpoint::load(folder / "step-00000008.ckpt");
  const std::vector<float> saved = numbers_in(troupe::load_weights(folder / "model.safetensors"));
  const auto is_near = [](float one, float other) { return std::abs(one - other) < 1e-5F; };
  if (job.resume->step() != saved_step || saved.at(0) == 0 ||
      !std::ranges::equal(numbers_in(train(job)), saved, is_near))
    throw troupe::Error(folder.string() + " leads to another model");
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) throw troupe::Error("usage: compatibility_host save|check FOLDER");
  const std::map<std::string, troupe::Topology> topologies = {
      {"sync", troupe::Sync{.portions = 2}},
      {"local_sgd", troupe::LocalSgd{.period = 2, .outer = troupe::OuterOptimizer{}}},
      {"mixing", troupe::Mixing{.parts = 2, .average_passes = true}},
      {"gossip", troupe::Gossip{.probability = 0.5}},
      {"threshold", troupe::ThresholdSharing{.threshold = 0.1}},
      {"parameter_server", troupe::ParameterServer{.mode = troupe::ParameterServer::Mode::sync}},
      {"population", troupe::Population{.members = 4, .interval = 4}}};
  for (const auto& [name, topology] : topologies)
    (arguments[1] == std::string("save") ? save : check)(job_with(topology), fs::path(arguments[2]) / name);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
