#pragma once

#include "actors/server/shard.hpp"
#include "actors/workbench.hpp"

namespace troupe {

/// The arithmetic of a trainer under the parameter server. It is used only on the trainer's thread.
class Learner {
 public:
  /// A ticket, with all that has been fetched for it.
  struct Lesson {
    const Ticket& ticket;
    std::span<const Fed> batches;
    const Needs& needs;
    const std::stop_token& stop;
  };

  struct Outcome {
    std::vector<Attempt> steps{};
    /// Nothing if the gradient was not finite.
    std::optional<Parameters> push{};
  };

  Learner(const Node& node, std::uint32_t trainer) : node_(node), bench_(node, trainer) {}

  /// Under geo the push is the change of the trainer's copy, and under elastic it is that copy.
  Outcome learn(const Lesson& lesson, const Parameters& pulled);
  /// Under elastic: moves the trainer's copy towards what the shards have at the end of the period.
  void approach(const Needs& needs, const Parameters& centre);
  /// The trainer's copy may hold steps that were given up.
  void forget() { copy_.reset(); }

  /// Scores the portions from `first` on, one for each batch.
  void score(const Work& work, std::uint64_t first, const Lesson& lesson, const Parameters& pulled,
             std::vector<Term>& terms);
  void close() { bench_.close(); }

 private:
  /// Returns the gradient, in which untrained tensors have their new values.
  std::optional<Parameters> attempt(const Lesson& lesson, std::size_t step, const Needs& needs,
                                    const Parameters& weights, Attempt& result);
  [[nodiscard]] bool put_untrained_state(const Floats& weights, const Term& term) const;
  void begin_period(const Needs& needs, const Parameters& pulled);
  Attempt step_locally(const Lesson& lesson, std::size_t step);
  [[nodiscard]] Parameters own(const Needs& needs) const;
  void blend(const Push& push, double share);

  const Node& node_;
  Workbench bench_;
  std::optional<Shard> copy_;
  std::uint64_t local_updates_ = 0;
};

}  // namespace troupe
