#pragma once

#include <mutex>

#include "actors/topologies/local/topology.hpp"

namespace troupe {

/// Vectors that all of a run's rounds share. Each is made when a thread first needs it.
class ConstantVectors {
 public:
  explicit ConstantVectors(const Node& node) : node_(node) {}

  const method::Vector& zeros();
  const method::Vector& trained();

 private:
  const Node& node_;
  std::mutex mutex_;
  method::Vector zeros_;
  method::Vector trained_;
};

/// A round on one node, and the run of `Method::combine`. The model's actor touches it only between calls of
/// `advance`, which are for a trainer's thread.
class RoundRun final : public method::Round {
 public:
  RoundRun(const Node& node, const CheckedMethod& method, ConstantVectors& constants, RoundRequest request,
           ModelState before);

  /// Runs `combine` until it ends or needs the other nodes.
  void advance();
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  /// What it waits for: the size of a sum, or else `gather`.
  [[nodiscard]] std::optional<std::size_t> sum_size() const { return sum_size_; }
  void provide(Averaged sum) { sum_ = std::move(sum); }
  void provide(std::map<std::uint32_t, Shared> shared) { shared_ = std::move(shared); }
  /// See Idle.
  [[nodiscard]] const std::string& calls() const { return calls_; }
  /// Once it has ended: fills in what concerns the model.
  void report(RoundReport& report) const;

  [[nodiscard]] const RoundRequest& request() const { return request_; }
  [[nodiscard]] const Node& node() const { return node_; }
  [[nodiscard]] const CheckedMethod& method() const { return method_; }
  [[nodiscard]] const method::Vector& zeros() const { return constants_.zeros(); }
  [[nodiscard]] UpdateSettings update_settings(std::uint64_t step, std::uint64_t updates) const;
  /// Throws unless the weights and the optimizer fit the model. `whose` is for the message.
  void check_sizes(const method::State& state, std::string_view whose) const;
  /// Whether its vectors are finite, apart from those that it shares with `checked`.
  [[nodiscard]] bool is_finite(const method::State& state, const method::State& checked) const;
  /// Steps the job's optimizer on the state, unless that would not be finite.
  LocalStep step_optimizer(method::State& state, Computed gradient, std::uint64_t step) const;
  /// A mean gradient, as if a trainer had computed it.
  [[nodiscard]] Computed as_computed(const method::Vector& gradient, std::vector<double> statistics) const;

  [[nodiscard]] std::uint32_t replicas() const override { return request_.ends.back(); }
  [[nodiscard]] bool is_fresh(std::uint32_t replica) const override;
  [[nodiscard]] std::uint64_t steps_before() const override { return request_.steps.begin; }
  [[nodiscard]] std::uint64_t batches() const override { return request_.steps.size(); }
  [[nodiscard]] std::uint64_t batch_size() const override { return node_.checked.job.batch; }
  [[nodiscard]] Random random() const override;
  [[nodiscard]] const Hyperparameters& hyperparameters() const override { return hyperparameters_; }
  [[nodiscard]] const std::vector<Tensor>& tensors() const override { return *node_.checked.tensors; }
  [[nodiscard]] const method::Vector& trained() const override { return constants_.trained(); }
  [[nodiscard]] std::size_t optimizer_vectors() const override { return node_.checked.rule->slot_count(); }
  [[nodiscard]] const method::State& model() const override { return model_; }
  [[nodiscard]] method::State& model() override { return model_; }
  [[nodiscard]] std::shared_ptr<float> allocate(std::size_t size) const override {
    return node_.pool.take(size).owner();
  }
  void in_parallel(std::size_t size, const std::function<void(std::size_t, std::size_t)>& work) const override;

  Task<method::Weighted> reduce(std::size_t size) override;
  Task<std::vector<method::Weighted>> gather() override;
  void step(const method::Vector& gradient) override;
  void update_untrained() override;

 private:
  void note_call(const std::string& name);

  const Node& node_;
  const CheckedMethod& method_;
  ConstantVectors& constants_;
  RoundRequest request_;
  Hyperparameters hyperparameters_;
  ModelState before_;
  method::State first_model_;
  method::State model_;

  std::string calls_;
  std::optional<std::size_t> sum_size_;
  std::optional<Averaged> sum_;
  std::optional<std::map<std::uint32_t, Shared>> shared_;
  /// Summed over the replicas' last batches.
  std::vector<double> statistics_;
  bool is_finite_ = true;
  bool has_ended_ = false;
  std::optional<coroutine::Fiber> fiber_;
};

}  // namespace troupe
