#pragma once

#include "actors/topologies/local/round_run.hpp"

namespace troupe {

/// The run of `Method::train` for one replica in one round. The model's actor touches it only between calls of
/// `advance`, which are for its trainer's thread.
class ReplicaRun final : public method::Replica {
 public:
  /// What is left of it once it has ended.
  struct Outcome {
    std::map<std::uint64_t, LocalStep> steps{};
    std::uint64_t updates = 0;
    /// Under `keeps_state`.
    method::State state{};
    bool is_finite = true;
    bool has_given_to_reduce = false;
    Shared shared{};
  };

  /// `sums` are those of the trainer's replicas, which it adds its own to. Without a state, it starts from the model.
  ReplicaRun(const RoundRun& round, std::uint32_t index, std::optional<method::State> kept,
             std::vector<PartialSum>& sums)
      : round_(round), index_(index), kept_(std::move(kept)), sums_(sums) {}

  /// Runs the method until it ends, or needs a gradient or another replica's vector.
  void advance();
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  /// Its last batch's step, for errors.
  [[nodiscard]] std::uint64_t step_number() const;
  std::optional<Work> take_work() { return std::exchange(work_, std::nullopt); }
  void provide(Computed computed) { computed_ = std::move(computed); }
  [[nodiscard]] const std::optional<SentKey>& awaited() const { return awaited_; }
  void provide(method::Vector received) { received_ = std::move(received); }
  std::vector<Sent> take_sent() { return std::exchange(sent_, {}); }
  [[nodiscard]] Outcome& outcome() { return outcome_; }

  [[nodiscard]] std::uint32_t index() const override { return index_; }
  [[nodiscard]] const method::Round& round() const override { return round_; }
  [[nodiscard]] method::State& state() override { return state_; }
  [[nodiscard]] std::uint64_t batches_left() const override { return turns().size() - turn_; }
  Task<double> train(std::uint64_t batches) override;
  Task<method::Weighted> gradient() override;
  void step(const method::Vector& gradient) override;
  void send(std::uint32_t to, method::Vector values) override;
  Task<method::Vector> receive(std::uint32_t from) override;
  void give_to_reduce(std::span<const method::Vector> parts, double weight) override;
  void give_to_gather(method::Vector values, double weight) override;

 private:
  [[nodiscard]] const CheckedJob& checked() const { return round_.node().checked; }
  [[nodiscard]] const std::vector<Turn>& turns() const;
  [[nodiscard]] Assignment assignment(std::size_t turn) const;
  void begin();
  void end();
  /// Of the next batch.
  Task<Computed> compute();
  /// Notes a step that the optimizer has taken or refused, and returns the weight of the samples that count.
  double record(LocalStep taken);
  void check_size(std::string_view verb, std::size_t floats) const;
  void check_replica(std::string_view verb, std::uint32_t other) const;

  const RoundRun& round_;
  std::uint32_t index_;
  std::optional<method::State> kept_;
  std::vector<PartialSum>& sums_;

  method::State state_;
  /// The vectors that the optimizer wrote last, which are finite.
  method::State stepped_;
  std::size_t turn_ = 0;
  /// Of its last finite batch.
  std::vector<double> statistics_;
  /// Between `gradient` and `step`: whether there was a batch, with a finite gradient.
  std::optional<bool> has_gradient_;
  /// By the other replica.
  std::map<std::uint32_t, std::uint64_t> sent_counts_;
  std::map<std::uint32_t, std::uint64_t> received_counts_;

  std::optional<Work> work_;
  std::optional<Computed> computed_;
  std::optional<SentKey> awaited_;
  std::optional<method::Vector> received_;
  std::vector<Sent> sent_;
  Outcome outcome_;
  bool has_ended_ = false;
  std::optional<coroutine::Fiber> fiber_;
};

}  // namespace troupe
