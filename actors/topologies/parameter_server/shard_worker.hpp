#pragma once

#include <mutex>

#include "actors/compute/model_runner.hpp"
#include "actors/topologies/parameter_server/trainer_copy.hpp"

namespace troupe {

/// The arithmetic of a trainer under the parameter server. It is used only on the trainer's thread.
class ShardWorker {
 public:
  /// A ticket, with all that has been fetched for it.
  struct Inputs {
    ModelRunner& model;
    const Ticket& ticket;
    std::span<const FetchedBatch> batches;
    const Needs& needs;
    const std::stop_token& stop;
  };

  struct Outcome {
    std::vector<Attempt> steps{};
    /// Nothing if the gradient was not finite.
    std::optional<Parameters> push{};
    /// The largest magnitude in it.
    float largest = 0;
  };

  ShardWorker(const Node& node, const ParameterServer& options)
      : node_(node), options_(options), copy_(node, options.mode) {}

  /// Under geo the push is the change of the trainer's copy, and under elastic it is that copy.
  Outcome learn(const Inputs& inputs, const Parameters& pulled);
  /// Under elastic: moves the trainer's copy towards what the shards have at the end of the period.
  void approach(const Needs& needs, const Parameters& centre);
  /// See TrainerCopy. There is none while a call that has overrun may still be changing it.
  [[nodiscard]] TrainerState state_after(std::uint64_t ticket);

  /// Scores the portions from `first` on, one for each batch.
  static void score(const Work& work, std::uint64_t first, const Inputs& inputs, const Parameters& pulled,
                    std::vector<PartialSum>& terms);

 private:
  /// The push is the gradient, in which untrained tensors have their new values.
  Outcome attempt(const Inputs& inputs, std::size_t step, const Needs& needs, const Parameters& weights);
  /// Returns the largest magnitude of the weights with that state.
  [[nodiscard]] float put_untrained_state(const Floats& weights, const PartialSum& term) const;
  Attempt step_locally(const Inputs& inputs, std::size_t step);

  const Node& node_;
  ParameterServer options_;
  TrainerCopy copy_;
  std::mutex copy_in_use_;
};

}  // namespace troupe
