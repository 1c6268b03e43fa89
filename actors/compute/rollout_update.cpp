#include "actors/compute/rollout_update.hpp"

#include <algorithm>
#include <cmath>

#include "actors/compute/optimizer_step.hpp"
#include "core/vector_math.hpp"

namespace troupe {
namespace {

/// The optimizer's updates of a state, in place.
class InPlaceOptimizer {
 public:
  InPlaceOptimizer(const CheckedJob& checked, const UpdateSettings& settings, const ModelState& state)
      : checked_(checked), settings_(settings), state_(state), squares_(checked.blocks.size()) {}

  bool update(Range weights, std::span<const float> gradient, std::uint64_t count, double share) {
    // PPO is not stable without a limit.
    constexpr double usual_norm = 0.5;
    const auto first_from = [this](std::size_t offset) -> std::size_t {
      const auto begin_of = [](const Block& block) { return block.range.begin; };
      return std::ranges::lower_bound(checked_.blocks, offset, {}, begin_of) - checked_.blocks.begin();
    };
    const Range blocks{first_from(weights.begin), first_from(weights.end)};
    const auto part_for = [&](const Block& block) {
      return gradient.subspan(block.range.begin - weights.begin, block.range.size());
    };
    double total = 0;
    for (std::size_t i = blocks.begin; i < blocks.end; ++i)
      total += squares_[i] = sum_of_squares(part_for(checked_.blocks[i]));
    Rates rates = settings_.rates;
    rates.count = count;
    rates.lr *= share;
    const double limit = checked_.job.clip.norm > 0 ? checked_.job.clip.norm : usual_norm;
    const OptimizerStep step{checked_, *rule_, rates, formula::clipped_scale(1, total, limit), {}, state_, state_};
    return std::isfinite(total) && std::ranges::all_of(blocks.of(std::span(checked_.blocks)), [&](const Block& block) {
             return !step.moves(block.tensor) ||
                    step.apply(block.tensor, block.range, {part_for(block).data(), nullptr, block.range.size()});
           });
  }

  [[nodiscard]] bool is_a_hosts() const { return rule_->needs_whole_tensors(); }

  /// Of each tensor's last gradient.
  [[nodiscard]] std::map<std::string, double> norms() const {
    std::map<std::string, double> norms;
    for (std::size_t i = 0; settings_.wants_norms && i < squares_.size(); ++i) {
      const Tensor& tensor = (*checked_.tensors)[checked_.blocks[i].tensor];
      if (tensor.trained) norms[tensor.name] = std::hypot(norms[tensor.name], std::sqrt(squares_[i]));
    }
    return norms;
  }

 private:
  const CheckedJob& checked_;
  const UpdateSettings& settings_;
  const ModelState& state_;
  std::shared_ptr<const Rule> rule_ = checked_.rule_with(settings_.hyperparameters);
  std::vector<double> squares_;
};

}  // namespace

Floats carried_by(const CheckedJob& checked, const ModelState& state) {
  return checked.plays_rollouts() && state.slots.size() > checked.slots ? state.slots.back() : Floats();
}

LearntState RolloutUpdate::learn(const std::stop_token& stop) const {
  const CheckedJob& checked = node_.checked;
  if (!gradient_.training.has_finite_loss()) return {gradient_.round, false};
  ModelState state{.weights = before_.weights, .slots = before_.slots};
  state.slots.resize(checked.slots);
  state = state.with_each([this](const Floats& vector) {
    const Floats copy = vector.empty() ? vector : node_.pool.take(vector.size());
    std::ranges::copy(vector.span(), copy.data());
    return copy;
  });
  InPlaceOptimizer optimizer(checked, settings_, state);
  auto [carried, records, is_finite] =
      checked.rollouts->learn({gradient_.experience, carried_by(checked, before_), state.weights.span(), settings_.step,
                               checked.job.batch, settings_.hyperparameters, stop,
                               std::bind_front(&InPlaceOptimizer::update, &optimizer), optimizer.is_a_hosts()});
  if (!is_finite) return {gradient_.round, false};
  state.slots.push_back(carried);
  return {gradient_.round, true, state.weights, state.slots, std::move(records), optimizer.norms()};
}

void RolloutUpdate::adopt(LearntState learnt) {
  finite_ = learnt.is_finite;
  gradient_.experience.clear();
  if (!finite_) return;
  after_.weights = std::move(learnt.weights);
  after_.slots = std::move(learnt.slots);
  if (!node_.checked.fits(after_)) throw Error("a node sent a state of the wrong size");
  gradient_.training.records.merge(learnt.records);
  norms_ = std::move(learnt.norms);
}

}  // namespace troupe
