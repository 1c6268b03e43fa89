#include "actors/topologies/local/replica_run.hpp"

#include <cmath>

#include "actors/compute/tree.hpp"
#include "actors/compute/update.hpp"
#include "core/check.hpp"
#include "core/text.hpp"
#include "core/vector_math.hpp"

namespace troupe {

const std::vector<Turn>& ReplicaRun::turns() const {
  return round_.request().work.at(index_ - round_.request().own.begin).turns;
}

std::uint64_t ReplicaRun::step_number() const {
  return turn_ > 0 ? turns()[turn_ - 1].step : round_.steps_before() + 1;
}

Assignment ReplicaRun::assignment(std::size_t turn) const {
  return {Split::train, turns()[turn].step, round_.request().epoch, turns()[turn].samples, {0, 1}, {0, 1}, 1};
}

void ReplicaRun::advance() {
  if (!fiber_) begin();
  if (fiber_->advance()) end();
}

void ReplicaRun::begin() {
  const method::State& model = round_.model();
  state_ = kept_ ? *std::exchange(kept_, std::nullopt)
                 : method::State{.optimizer = model.optimizer, .updates = model.optimizer.empty() ? 0 : model.updates};
  if (state_.weights.empty()) state_.weights = model.weights;
  if (state_.optimizer.empty()) state_.optimizer.resize(round_.optimizer_vectors(), round_.zeros());
  stepped_ = state_;
  outcome_.shared = {round_.request().round, index_};
  fiber_.emplace(round_.method().method->train(*this));
}

void ReplicaRun::end() {
  require(batches_left() == 0, "replica {} ended with {} of its batches unused; co_await train() takes them all",
          index_, batches_left());
  outcome_.shared.statistics = statistics_;
  if (round_.method().spec.keeps_state) {
    std::size_t floats = state_.weights.size();
    for (const auto* vectors : {&state_.optimizer, &state_.vectors}) {
      for (const method::Vector& vector : *vectors) floats += vector.size();
    }
    check_size("keep", floats);
    outcome_.is_finite = round_.is_finite(state_, stepped_);
    outcome_.state = state_;
  }
  // A trainer's replicas run one after another, and should not all hold their memory.
  fiber_.reset();
  state_ = stepped_ = {};
  has_ended_ = true;
}

// Training

Task<Computed> ReplicaRun::compute() {
  round_.check_sizes(state_, "a replica");
  work_ = {.round = round_.request().round,
           .now = assignment(turn_++),
           .weights = round_.node().device->take(as_floats(state_.weights)),
           .hyperparameters = round_.hyperparameters()};
  if (batches_left() > 0) work_->next.push_back(assignment(turn_));
  co_await until([&] { return computed_.has_value(); });
  co_return *std::exchange(computed_, std::nullopt);
}

double ReplicaRun::record(LocalStep taken) {
  if (!taken.fault) statistics_ = std::move(taken.training.sums);
  taken.training = taken.training.without_sums();
  const LocalStep& recorded = outcome_.steps[step_number()] = std::move(taken);
  return recorded.fault ? 0 : recorded.training.weight;
}

Task<double> ReplicaRun::train(std::uint64_t batches) {
  has_gradient_.reset();
  double total = 0;
  for (; batches > 0 && batches_left() > 0; --batches) {
    Computed computed = co_await compute();
    LocalStep taken = round_.step_optimizer(state_, std::move(computed), step_number());
    if (!taken.fault) stepped_ = {state_.weights, state_.optimizer, 0, stepped_.vectors};
    const double weight = record(std::move(taken));
    if (weight > 0) ++outcome_.updates;
    total += weight;
  }
  co_return total;
}

Task<method::Weighted> ReplicaRun::gradient() {
  has_gradient_ = false;
  if (batches_left() == 0) co_return {round_.zeros()};
  Computed computed = co_await compute();
  download(round_.node(), computed);
  const PartialSum& sum = computed.terms.at(0);
  LocalStep taken{sum.training, round_.update_settings(step_number(), 0).rates.lr};
  if (const char* value = non_finite_part(sum)) {
    taken.fault = {fmt::format("trainer {}", computed.trainer), value};
    record(std::move(taken));
    co_return {round_.zeros()};
  }
  const std::vector<double> policy_scales = checked().policy_scales(sum.training);
  for (const Block& block : checked().blocks) {
    const Tensor& tensor = (*checked().tensors)[block.tensor];
    const auto scale =
        static_cast<float>(formula::mean_scale(sum.training.weight) * scale_of(policy_scales, block.tensor));
    const std::span<float> values = block.range.of(sum.gradient.span());
    for (float& value : values) value = tensor.trained ? scale * value : 0;
    if (tensor.trained && round_.request().wants_norms) taken.norms[tensor.name] += sum_of_squares(values);
  }
  for (auto& [name, norm] : taken.norms) norm = std::sqrt(norm);
  has_gradient_ = true;
  const double weight = record(std::move(taken));
  co_return {as_vector(sum.gradient), weight};
}

void ReplicaRun::step(const method::Vector& gradient) {
  require(has_gradient_.has_value(), "a replica can step only once after each gradient()");
  if (std::exchange(has_gradient_, std::nullopt) == false) return;
  round_.check_sizes(state_, "a replica");
  const LocalStep taken = round_.step_optimizer(state_, round_.as_computed(gradient, statistics_), step_number());
  if (taken.fault) outcome_.steps.at(step_number()).fault = {round_.method().spec.name, "update"};
  if (!taken.fault) ++outcome_.updates;
}

// Other replicas

void ReplicaRun::check_size(std::string_view verb, std::size_t floats) const {
  require(floats <= round_.method().most_floats, "a replica can {} at most {} floats with this model, not {}", verb,
          round_.method().most_floats, floats);
}

void ReplicaRun::check_replica(std::string_view verb, std::uint32_t other) const {
  require(other < round_.replicas(), "{}: there is no replica {}; the round has {}", verb, other, round_.replicas());
}

void ReplicaRun::send(std::uint32_t to, method::Vector values) {
  check_replica("send", to);
  check_size("send", values.size());
  sent_.push_back({round_.request().round, {index_, to, sent_counts_[to]++}, std::move(values)});
}

Task<method::Vector> ReplicaRun::receive(std::uint32_t from) {
  check_replica("receive", from);
  awaited_ = {from, index_, received_counts_[from]++};
  co_await until([&] { return received_.has_value(); });
  awaited_.reset();
  co_return *std::exchange(received_, std::nullopt);
}

void ReplicaRun::give_to_reduce(std::span<const method::Vector> parts, double weight) {
  require(!std::exchange(outcome_.has_given_to_reduce, true), "a replica can give to reduce only once in a round");
  require(weight >= 0 && std::isfinite(weight), "give_to_reduce: the weight must be finite and at least 0, not {}",
          weight);
  std::size_t size = 0;
  for (const method::Vector& part : parts) size += part.size();
  check_size("give", size);
  const auto share = static_cast<float>(weight);
  PartialSum term{{index_, index_ + 1}, round_.node().pool.take(size), {.weight = share, .sums = statistics_}};
  for (float* out = term.gradient.data(); const method::Vector& part : parts) {
    round_.in_parallel(part.size(), [&](std::size_t begin, std::size_t end) {
      // What has no weight must not spoil the mean, even if it is NaN.
      if (share == 0) return std::fill(out + begin, out + end, 0.0F);
      std::transform(part.data() + begin, part.data() + end, out + begin,
                     [share](float value) { return share * value; });
    });
    out += part.size();
  }
  for (const PartialSum& other : sums_)
    require(other.gradient.size() == size, "replicas gave {} and {} floats to reduce", other.gradient.size(), size);
  push_and_merge(sums_, std::move(term), round_.replicas());
}

void ReplicaRun::give_to_gather(method::Vector values, double weight) {
  require(outcome_.shared.values.empty(), "a replica can give to gather only once in a round");
  check_size("give", values.size());
  outcome_.shared.values = std::move(values);
  outcome_.shared.weight = weight;
}

}  // namespace troupe
