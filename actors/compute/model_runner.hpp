#pragma once

#include <memory>
#include <stop_token>

#include "actors/compute/node.hpp"
#include "actors/compute/work.hpp"

namespace troupe {

/// Of so many portions from `index` on.
Portion portion_of(const Assignment& work, std::uint64_t index, std::uint64_t count = 1);

/// A run of the node's portions for each trainer that gets any.
std::vector<Work> share_among_trainers(const Work& whole, std::uint32_t trainers, std::uint32_t first_trainer);

/// The node as a member with a job of its own sees it. It is not for a handler.
std::shared_ptr<const Node> node_for(const Node& node, CheckedJob variant);

/// As long as the weights, in the host's memory.
Floats zeros(const Node& node);
std::vector<Floats> zeroed_slots(const Node& node, std::size_t count);

/// What a run starts from: its checkpoint's state, the job's first weights, or the model's own. It is not for a
/// handler.
ModelState first_state(const Node& node);
/// The job's first weights, or the model's own from that seed.
ModelState fresh_state(const Node& node, std::uint64_t seed);

/// A trainer's model, on any device. It is used only on the trainer's thread.
class ModelRunner {
 public:
  struct Inputs {
    const Assignment& work;
    std::uint64_t portion;
    const FetchedBatch& fed;
    const Floats& weights;
    const Hyperparameters& hyperparameters;
    const std::stop_token& stop;
    std::span<const Rows> rows{};
    /// What `rows` point into. They must be zeroed.
    std::span<const Floats> row_gradients{};
    /// Hears that a term's gradient is complete from an offset on.
    std::function<void(const PartialSum&, std::size_t)> advanced{};
    /// The portions in the batch, from `portion` on: as many as `portions_at_once` allows.
    std::uint64_t count = 1;
    const GradientEstimator* estimator = nullptr;
    Floats carried{};
  };

  ModelRunner(const Node& node, std::uint32_t trainer)
      : node_(node), trainer_(trainer), model_(node.device->make_model(node, trainer)) {}

  /// How many of the assignment's portions from `first` on to compute in one call. They are a subtree.
  [[nodiscard]] std::uint64_t portions_at_once(const Assignment& work, std::uint64_t first) const;
  /// Scores the portion, or computes its gradient, or both for a stream. What a member of a population throws, apart
  /// from InputError, comes back in the training sums.
  PartialSum compute(const Inputs& inputs);
  /// Brings a term into the host's memory. It waits.
  void download(PartialSum& term) const { node_.device->download(node_, trainer_, term); }
  void close() { model_->close(); }

 private:
  PartialSum compute_with(const Inputs& inputs, const Floats& weights, std::uint64_t random_key);
  PartialSum contain(const Inputs& inputs, const Floats& weights, std::uint64_t random_key);
  [[nodiscard]] LossSums sum_scores(const Pass& pass, double loss) const;

  const Node& node_;
  std::uint32_t trainer_;
  std::unique_ptr<DeviceModel> model_;
};

/// Which of a term's values is not finite, in the words of `NonFinite`; null if all are.
const char* non_finite_part(const PartialSum& term);

/// Whether the exception that is being handled stops only one member of a population. Wrong input and the machine's
/// failures, such as a lack of memory, fail the run: they must not pick its winner.
bool is_members_own_failure();

}  // namespace troupe
