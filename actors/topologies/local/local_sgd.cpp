// Local SGD and mixing: replicas start each round from the model, which then moves by the mean of their changes.
// Sending the change, and not the weights, keeps a weight exact that no replica moved.

#include <cmath>

#include "actors/topologies/local/methods.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

class Averaging final : public Method {
 public:
  struct Options {
    bool averages_optimizer = true;
    /// At most one of these two is set. It keeps one vector: the momentum, or the weights that training goes on from.
    std::optional<OuterOptimizer> outer{};
    bool averages_passes = false;
  };

  Averaging(MethodSpec spec, const Options& options) : spec_(std::move(spec)), options_(options) {
    spec_.settings["average_optimizer_state"] = fmt::to_string(options.averages_optimizer);
    spec_.model_vectors = options.outer || options.averages_passes ? 1 : 0;
  }

  [[nodiscard]] MethodSpec spec() const override { return spec_; }

  Task train(Replica& replica) const override {
    const Round& round = replica.round();
    State& state = replica.state();
    const Vector first = state.weights = training_weights(round.model());
    // The weights total about 1, so that their sum cannot overflow where the replicas have not.
    double share = 0;
    while (replica.batches_left() > 0) {
      const double weight = co_await replica.train(1);
      share += weight / static_cast<double>(round.batch_size() * round.batches());
    }
    std::vector<Vector> parts = {round.make(first.size(), [&](std::size_t i) { return state.weights[i] - first[i]; })};
    if (options_.averages_optimizer) std::ranges::copy(state.optimizer, std::back_inserter(parts));
    replica.give_to_reduce(parts, share);
  }

  Task combine(Round& round) const override {
    State& model = round.model();
    const std::size_t size = model.weights.size();
    const std::size_t averaged = options_.averages_optimizer ? round.optimizer_vectors() : 0;
    const Weighted mean = co_await round.reduce(size * (1 + averaged));
    // Every step was skipped.
    if (mean.weight == 0) co_return;
    model.optimizer.clear();
    for (std::size_t i = 1; i <= averaged; ++i) model.optimizer.push_back(mean.values.slice(i * size, size));
    if (options_.outer) co_return step_outer_optimizer(round, mean.values);

    const Vector before = training_weights(model);
    const Vector after = round.make(size, [&](std::size_t i) { return before[i] + mean.values[i]; });
    if (options_.averages_passes) co_return add_pass(round, after);
    model.weights = after;
  }

 private:
  static double passes(const State& model) { return model.numbers.empty() ? 0 : model.numbers[0]; }

  [[nodiscard]] const Vector& training_weights(const State& model) const {
    return options_.averages_passes && passes(model) > 0 ? model.vectors[0] : model.weights;
  }

  /// The model is the running mean of the weights after each pass.
  static void add_pass(Round& round, const Vector& latest) {
    State& model = round.model();
    model.numbers = std::vector(1, passes(model) + 1);
    model.vectors[0] = latest;
    model.weights = round.make(latest.size(), [&, count = static_cast<float>(passes(model))](std::size_t i) {
      return model.weights[i] + ((latest[i] - model.weights[i]) / count);
    });
  }

  /// SGD with Nesterov momentum, whose gradient is minus the mean change. Untrained tensors only take the change.
  void step_outer_optimizer(Round& round, const Vector& change) const {
    State& model = round.model();
    const auto lr = static_cast<float>(options_.outer->lr);
    const auto momentum = static_cast<float>(options_.outer->momentum);
    const Vector& trained = round.trained();
    Vector& velocity = model.vectors[0];
    velocity = round.make(trained.size(), [&](std::size_t i) {
      return trained[i] != 0 ? (momentum * velocity[i]) - change[i] : velocity[i];
    });
    model.weights = round.make(trained.size(), [&](std::size_t i) {
      return trained[i] != 0 ? model.weights[i] - (lr * ((momentum * velocity[i]) - change[i]))
                             : model.weights[i] + change[i];
    });
  }

  MethodSpec spec_;
  Options options_;
};

}  // namespace

std::shared_ptr<const Method> method_for(const LocalSgd& options) {
  require(options.period > 0, "topology.period must be above 0");
  MethodSpec spec{
      .name = "local_sgd",
      .settings = {{"replicas", fmt::to_string(options.replicas)}, {"period", fmt::to_string(options.period)}},
      .replicas = options.replicas,
      .period = options.period};
  if (const std::optional<OuterOptimizer>& outer = options.outer) {
    require(outer->lr >= 0 && std::isfinite(outer->lr), "topology.outer.lr must be finite and at least 0, not {}",
            outer->lr);
    require(outer->momentum >= 0 && outer->momentum < 1, "topology.outer.momentum must be at least 0 and below 1");
    spec.settings["outer"] = fmt::format("lr {} with momentum {}", outer->lr, outer->momentum);
  }
  return std::make_shared<Averaging>(spec, Averaging::Options{options.average_optimizer_state, options.outer});
}

std::shared_ptr<const Method> method_for(const Mixing& options) {
  const MethodSpec spec{.name = "mixing",
                        .settings = {{"parts", fmt::to_string(options.parts)},
                                     {"average_passes", fmt::to_string(options.average_passes)}},
                        .replicas = options.parts,
                        .period = 0,
                        .order = MethodSpec::Order::runs};
  return std::make_shared<Averaging>(
      spec, Averaging::Options{options.average_optimizer_state, std::nullopt, options.average_passes});
}

}  // namespace troupe
