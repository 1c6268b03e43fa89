#include <numeric>

#include "api/modules.hpp"
#include "core/mirror.hpp"
#include "tests/gpu/pretended.hpp"

namespace troupe {

void test::finish_stream(CUstream_st* /*stream*/) {}

namespace {

struct Vector final : CardMemory {
  void copy_to(std::span<float> host) const override { std::ranges::copy(values, host.begin()); }

  std::vector<float> values;
  LossSums tally;
};

class PretendedGpu final : public Gpu {
 public:
  PretendedGpu(std::shared_ptr<const GpuJob> job, std::size_t index) : job_(std::move(job)), index_(index) {}

  void make_current() override {}
  std::shared_ptr<StagedBatch> stage(const Batch& /*batch*/) override { return std::make_shared<StagedBatch>(); }

  void compute_gradient(Pass& pass, StagedBatch& /*batch*/, const Floats& weights, const Floats& gradient) override {
    ++test::pretence.gradients;
    Vector& into = own(gradient);
    pass.weights = own(weights).values;
    pass.statistics = into.tally.sums;
    into.tally.loss = model_->gradient(pass, into.values);
    into.tally.weight = pass.weight;
  }

  double score(Pass& pass, StagedBatch& /*batch*/, const Floats& weights) override {
    pass.weights = own(weights).values;
    return model_->score(pass);
  }

  void add(const Floats& sum, const Floats& gradient) override {
    if (gradient.empty()) return;
    troupe::add(own(sum).values.data(), own(gradient).values.data(), own(sum).values);
    own(sum).tally += own(gradient).tally;
  }

  void download(const Floats& gradient, std::span<float> values, LossSums& tally) override {
    own(gradient).copy_to(values);
    tally.loss = own(gradient).tally.loss;
    tally.sums = own(gradient).tally.sums;
  }

  void upload(std::span<const float> values, const LossSums& tally, const Floats& gradient) override {
    own(gradient).values.assign(values.begin(), values.end());
    own(gradient).tally = tally;
  }

  void all_reduce(const Floats& earlier, const Floats& last, Communicator& group, NumberType /*travels_as*/,
                  const Floats& sum) override {
    Vector& total = own(sum);
    add(sum, earlier);
    add(sum, last);
    for (const Range bucket : job_->buckets)
      group.all_reduce(&total.values[bucket.begin], bucket.size(), NumberType::float32, nullptr);
    group.all_reduce(&total.tally.weight, 1, NumberType::float64, nullptr);
    group.all_reduce(&total.tally.loss, 1, NumberType::float64, nullptr);
    group.all_reduce(total.tally.sums.data(), total.tally.sums.size(), NumberType::float64, nullptr);
  }

  void begin_step(const GpuStep& step) override {
    const Vector& gradient = own(step.gradient);
    outcome_ = {.weight = gradient.tally.weight, .loss = gradient.tally.loss};
    for (const Block& block : job_->blocks) {
      const bool is_trained = job_->spec.tensors[block.tensor].trained;
      outcome_.squares.push_back(is_trained ? sum_of_squares(block.range.of(std::span(gradient.values))) : 0);
    }
    const double total = std::accumulate(outcome_.squares.begin(), outcome_.squares.end(), 0.0);
    const double scale = formula::clipped_scale(formula::mean_scale(outcome_.weight), total, job_->clip.norm);

    std::vector<float>& weights = own(step.after.weights).values = own(step.before.weights).values;
    std::array<std::vector<float>, 2> slots = {weights, weights};
    for (std::size_t i = 0; i < step.before.slots.size(); ++i) slots.at(i) = own(step.before.slots[i]).values;
    const float bound = job_->clip.value > 0 ? static_cast<float>(job_->clip.value) : std::numeric_limits<float>::max();
    FiniteCheck check;
    for (const Block& block : job_->blocks) {
      for (std::size_t i = block.range.begin; i < block.range.end && job_->spec.tensors[block.tensor].trained; ++i) {
        const float mean = formula::mean_gradient(gradient.values[i], static_cast<float>(scale), bound, check);
        std::visit([&](const auto& rule) { rule(weights[i], mean, slots[0][i], slots[1][i]); },
                   step.formulas[job_->group_of[block.tensor]]);
      }
    }
    for (std::size_t i = 0; i < step.after.slots.size(); ++i) own(step.after.slots[i]).values = slots.at(i);
    model_->update_state(weights, gradient.tally.sums);
    outcome_.is_finite = check.passed() && gradient.tally.has_finite_loss() && all_finite(weights) &&
                         all_finite(slots[0]) && all_finite(slots[1]);
  }

  std::optional<GpuOutcome> outcome() override { return outcome_; }
  void close() override {}

 private:
  [[nodiscard]] Vector& own(const Floats& vector) const {
    std::shared_ptr<CardMemory>& memory = vector.mirror()->cards.at(index_);
    if (!memory) {
      const auto made = std::make_shared<Vector>();
      made->values.resize(vector.size());
      made->tally.sums.resize(job_->spec.statistics);
      std::ranges::copy(vector.mirror()->host.span(), made->values.begin());
      memory = made;
    }
    return static_cast<Vector&>(*memory);
  }

  std::shared_ptr<const GpuJob> job_;
  std::size_t index_;
  std::unique_ptr<Model> model_ = job_->model();
  GpuOutcome outcome_;
};

struct PretendedMaker final : GpuMaker {
  [[nodiscard]] std::uint32_t count() const override { return 4; }
  [[nodiscard]] std::shared_ptr<Gpu> make(std::shared_ptr<const GpuJob> job, std::uint32_t ordinal,
                                          std::size_t index) const override {
    const std::scoped_lock lock(test::pretence.mutex);
    test::pretence.cards_made.push_back(ordinal);
    return std::make_shared<PretendedGpu>(std::move(job), index);
  }
};

}  // namespace

const GpuMaker& load_cuda() {
  static const PretendedMaker maker;
  return maker;
}

}  // namespace troupe
