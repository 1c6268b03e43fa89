#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "troupe/troupe.hpp"

namespace troupe::test {

using GradientFunction = std::function<double(Pass&, std::span<float>)>;

/// A model with one tensor "w", whose work is a function. That also scores, with `pass.training` false.
ModelFactory model_of(GradientFunction function, std::size_t size = 1);

/// Samples whose "input" is their index, from `first` on.
Data numbered(std::size_t count, std::size_t first = 0);

/// A job whose one weight counts the applied steps. In step n, it is scored as scores[n - 1], or else as 0.
Job counting_job(std::vector<double> scores = {});

/// A small network with every kind of state and randomness, on noisy data that it can learn.
Job network_job();

/// A listener made of functions.
struct Hooks final : Listener {
  [[nodiscard]] ListenerSpec spec() const override { return traits; }
  void on_start(const StartEvent& event, Control& control) override { start(event, control); }
  void on_step(const StepEvent& event, Control& control) override { step(event, control); }
  void on_validation(const ValidationEvent& event, Control& control) override { validation(event, control); }
  void on_epoch(const EpochEvent& event, Control& control) override { epoch(event, control); }
  void on_end(const Result& result, Control& control) override { end(result, control); }

  ListenerSpec traits{.name = "hooks"};
  std::function<void(const StartEvent&, Control&)> start = [](auto&, auto&) {};
  std::function<void(const StepEvent&, Control&)> step = [](auto&, auto&) {};
  std::function<void(const ValidationEvent&, Control&)> validation = [](auto&, auto&) {};
  std::function<void(const EpochEvent&, Control&)> epoch = [](auto&, auto&) {};
  std::function<void(const Result&, Control&)> end = [](auto&, auto&) {};
};

Hooks& add_hooks(Job& job, ListenerMode mode = ListenerMode::decide);

/// Makes the job put its checkpoint of that step in `into`.
void capture_checkpoint(Job& job, std::uint64_t step, std::optional<Checkpoint>& into);

/// What models saw in training, by step, from any thread.
class Sightings {
 public:
  /// A model that records its inputs here.
  ModelFactory model();
  /// The inputs of the steps from `first` to `last`: sorted within each step.
  std::vector<float> of_steps(std::uint64_t first, std::uint64_t last);

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::vector<float>> inputs_;
};

/// How many trainers each node has. Nodes are runtimes in this process that talk over loopback.
using Nodes = std::vector<std::uint32_t>;

class Cluster {
 public:
  explicit Cluster(const Nodes& trainers, const RuntimeOptions& options = {});

  Runtime& operator[](std::size_t node) { return *runtimes_[node]; }
  /// Every node's result.
  std::vector<Result> run(const std::function<Job(std::size_t node)>& job_for);
  /// The coordinator's result, once it has checked that all nodes got the same one.
  Result run(const Job& job);

 private:
  std::vector<std::unique_ptr<Runtime>> runtimes_;
};

inline Result run(const Job& job, const Nodes& trainers = {2}) { return Cluster(trainers).run(job); }

/// Waits, with a generous deadline, for what another thread will bring about.
bool eventually(const std::function<bool()>& condition);

}  // namespace troupe::test
