#include "actors/topologies/local/round_run.hpp"

#include <cmath>

#include "actors/compute/tree.hpp"
#include "actors/compute/update.hpp"
#include "core/check.hpp"
#include "core/seeds.hpp"
#include "core/tile_pool.hpp"
#include "core/vector_math.hpp"

namespace troupe {

const method::Vector& ConstantVectors::zeros() {
  const std::scoped_lock lock(mutex_);
  if (zeros_.empty()) zeros_ = as_vector(troupe::zeros(node_));
  return zeros_;
}

const method::Vector& ConstantVectors::trained() {
  const std::scoped_lock lock(mutex_);
  if (!trained_.empty()) return trained_;
  const Floats mask = node_.pool.take(node_.checked.size);
  for (const Block& block : node_.checked.blocks)
    std::ranges::fill(block.range.of(mask.span()), (*node_.checked.tensors)[block.tensor].trained ? 1.0F : 0.0F);
  return trained_ = as_vector(mask);
}

// The state's slots are the optimizer's vectors, if the model has any, and then the method's own.
RoundRun::RoundRun(const Node& node, const CheckedMethod& method, ConstantVectors& constants, RoundRequest request,
                   ModelState before)
    : node_(node),
      method_(method),
      constants_(constants),
      request_(std::move(request)),
      hyperparameters_(node.checked.for_passes(request_.changes)),
      before_(std::move(before)),
      first_model_{
          .weights = as_vector(before_.weights), .updates = request_.model_updates, .numbers = request_.numbers} {
  for (std::size_t i = 0; i < before_.slots.size(); ++i) {
    const bool is_own = i + method.spec.model_vectors >= before_.slots.size();
    (is_own ? first_model_.vectors : first_model_.optimizer).push_back(as_vector(before_.slots[i]));
  }
  model_ = first_model_;
}

void RoundRun::advance() {
  if (!fiber_) fiber_.emplace(method_.method->combine(*this));
  if (!fiber_->advance()) return;
  check_sizes(model_, "the model");
  const auto fits = [&](const method::Vector& vector) { return vector.size() == node_.checked.size; };
  require(model_.vectors.size() == method_.spec.model_vectors && std::ranges::all_of(model_.vectors, fits),
          "the model must keep the {} vectors of the spec, each as long as the weights", method_.spec.model_vectors);
  is_finite_ = is_finite_ && is_finite(model_, first_model_);
  note_call("end");
  has_ended_ = true;
}

void RoundRun::report(RoundReport& report) const {
  report.has_overflowed |= !is_finite_;
  report.model_updates = model_.updates;
  report.has_new_weights = model_.weights.data() != first_model_.weights.data();
  report.numbers = model_.numbers;
  report.state = {before_.step, as_floats(model_.weights), {}, before_.best, before_.best_step};
  if (!method_.spec.makes_model_on_demand || batches() == 0) report.state.step = request_.steps.end;
  std::ranges::transform(model_.optimizer, std::back_inserter(report.state.slots), as_floats);
  std::ranges::transform(model_.vectors, std::back_inserter(report.state.slots), as_floats);
}

// What replicas share with it

UpdateSettings RoundRun::update_settings(std::uint64_t step, std::uint64_t updates) const {
  const std::uint64_t position = request_.updates + (step - 1 - request_.steps.begin);
  Rates rates = node_.checked.rates(request_.changes, {position, request_.epoch, request_.total_steps});
  rates.count = updates + 1;
  return {step, rates, request_.changes, request_.wants_norms};
}

void RoundRun::check_sizes(const method::State& state, std::string_view whose) const {
  const std::size_t size = node_.checked.size;
  require(state.weights.size() == size, "{} must have {} weights, not {}", whose, size, state.weights.size());
  const auto fits = [&](const method::Vector& vector) { return vector.size() == size; };
  require(state.optimizer.empty() ||
              (state.optimizer.size() == optimizer_vectors() && std::ranges::all_of(state.optimizer, fits)),
          "{}'s optimizer must have no vectors, or {} that are as long as the weights", whose, optimizer_vectors());
}

bool RoundRun::is_finite(const method::State& state, const method::State& checked) const {
  std::atomic<bool> finite = std::ranges::all_of(state.numbers, [](double number) { return std::isfinite(number); });
  const auto check = [&](std::span<const method::Vector> vectors, std::span<const method::Vector> known) {
    for (std::size_t i = 0; i < vectors.size(); ++i) {
      if (i < known.size() && vectors[i].data() == known[i].data()) continue;
      in_parallel(vectors[i].size(), [&](std::size_t begin, std::size_t end) {
        if (!all_finite({vectors[i].data() + begin, end - begin})) finite = false;
      });
    }
  };
  check({&state.weights, 1}, {&checked.weights, 1});
  check(state.optimizer, checked.optimizer);
  check(state.vectors, checked.vectors);
  return finite;
}

LocalStep RoundRun::step_optimizer(method::State& state, Computed gradient, std::uint64_t step) const {
  if (state.optimizer.empty()) state.optimizer.resize(optimizer_vectors(), zeros());
  LocalState own{{.weights = as_floats(state.weights)}, state.updates};
  std::ranges::transform(state.optimizer, std::back_inserter(own.state.slots), as_floats);
  LocalStep taken = step_alone(node_, std::move(gradient), update_settings(step, state.updates), own);
  state.weights = as_vector(own.state.weights);
  std::ranges::transform(own.state.slots, state.optimizer.begin(), as_vector);
  state.updates = own.updates;
  return taken;
}

Computed RoundRun::as_computed(const method::Vector& gradient, std::vector<double> statistics) const {
  require(gradient.size() == node_.checked.size, "step: the gradient must have {} floats, not {}", node_.checked.size,
          gradient.size());
  PartialSum term{.gradient = as_floats(gradient), .training = {.weight = 1, .sums = std::move(statistics)}};
  for (const std::string& policy : node_.checked.spec.policies) term.training.policy_weights[policy] = 1;
  return {.terms = {std::move(term)}};
}

// The public functions

bool RoundRun::is_fresh(std::uint32_t replica) const {
  return !method_.spec.keeps_state || std::ranges::binary_search(request_.fresh, replica);
}

Random RoundRun::random() const { return random_for(node_.checked.job.seed, Draw::method).fork(steps_before()); }

void RoundRun::in_parallel(std::size_t size, const std::function<void(std::size_t, std::size_t)>& work) const {
  constexpr std::size_t tile_size = 32768;
  for_each_tile((size + tile_size - 1) / tile_size,
                [&](std::size_t tile) { work(tile * tile_size, std::min(size, (tile + 1) * tile_size)); });
}

void RoundRun::note_call(const std::string& name) {
  require(calls_.find(name) == std::string::npos, "combine can {} only once in a round", name);
  calls_ += " " + name;
}

Task<method::Weighted> RoundRun::reduce(std::size_t size) {
  note_call("reduce");
  sum_size_ = size;
  co_await until([&] { return sum_.has_value(); });
  sum_size_.reset();
  Averaged sum = *std::exchange(sum_, std::nullopt);
  require(batches() > 0 || sum.training.weight > 0,
          "reduce: the weights total 0; a round without batches has no samples, so give another weight, such as 1");
  statistics_ = std::move(sum.training.sums);
  const Floats mean = node_.pool.take(size);
  in_parallel(size, [&, total = static_cast<float>(sum.training.weight)](std::size_t begin, std::size_t end) {
    const std::span<float> part = Range{begin, end}.of(mean.span());
    sum_segments(sum.segments, {begin, end}, part);
    for (float& value : part) value /= total;
  });
  co_return {as_vector(mean), sum.training.weight};
}

Task<std::vector<method::Weighted>> RoundRun::gather() {
  note_call("gather");
  co_await until([&] { return shared_.has_value(); });
  std::vector<method::Weighted> all;
  LossSums statistics;
  for (auto& [replica, shared] : *shared_) {
    all.push_back({std::move(shared.values), shared.weight});
    statistics += {.sums = std::move(shared.statistics)};
  }
  statistics_ = std::move(statistics.sums);
  co_return all;
}

void RoundRun::step(const method::Vector& gradient) {
  check_sizes(model_, "the model");
  const LocalStep taken = step_optimizer(model_, as_computed(gradient, {}), steps_before() + 1);
  is_finite_ = is_finite_ && !taken.fault;
  update_untrained();
}

void RoundRun::update_untrained() {
  if (statistics_.empty()) return;
  check_sizes(model_, "the model");
  require(statistics_.size() == node_.checked.spec.statistics, "a node sent statistics of the wrong size");
  const Floats weights = node_.pool.take(node_.checked.size);
  std::ranges::copy(model_.weights, weights.data());
  node_.checked.model->update_state(weights.span(), std::exchange(statistics_, {}));
  model_.weights = as_vector(weights);
}

}  // namespace troupe
