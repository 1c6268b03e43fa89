#include <algorithm>
#include <thread>

#include "actors/compute/update.hpp"
#include "core/threads.hpp"
#include "models/gpu.hpp"

namespace troupe {
namespace {

using Cards = std::vector<std::shared_ptr<Gpu>>;

class GpuModel final : public DeviceModel {
 public:
  GpuModel(Gpu& card, std::size_t size, std::size_t cards) : card_(card), size_(size), cards_(cards) {}

  double score(Pass& pass, const Operands& operands) override {
    return card_.score(pass, *operands.fed.staged, operands.weights);
  }

  void compute_gradient(Pass& pass, const Operands& operands, PartialSum& term) override {
    term.gradient = Floats::on_cards(size_, cards_);
    card_.compute_gradient(pass, *operands.fed.staged, operands.weights, term.gradient);
  }

  void close() override { card_.close(); }

 private:
  Gpu& card_;
  std::size_t size_;
  std::size_t cards_;
};

/// Each of the node's GPUs applies all of it, to its own copy.
class GpuUpdate final : public PendingUpdate {
 public:
  GpuUpdate(const Node& node, const Cards& cards, UpdateSettings settings, Averaged gradient, ModelState before)
      : PendingUpdate(node, std::move(settings), std::move(gradient), std::move(before)),
        cards_(cards),
        on_cards_{.gradient = gradient_.segments[0].terms[0].gradient, .before = before_, .measures = needs_norms()},
        outcomes_(cards.size()) {
    const auto new_vector = [&] { return Floats::on_cards(node.checked.size, cards.size()); };
    make_room(new_vector);
    on_cards_.after = after_;
    if (on_cards_.gradient.is_on_host()) {
      staged_ = node.pool.take(node.checked.size);
      on_cards_.gradient = new_vector();
    }
    const auto rule = std::dynamic_pointer_cast<const BuiltInRule>(node.checked.rule_with(settings_.hyperparameters));
    for (const ParameterGroup& group : node.checked.groups) {
      on_cards_.formulas.push_back(rule->formula(settings_.rates.lr * group.lr_scale,
                                                 group.weight_decay.value_or(settings_.rates.weight_decay),
                                                 settings_.rates.count));
    }
  }

  std::optional<UpdateTask> next_task(const std::stop_token& stop) override {
    if (!staged_.empty() && !std::exchange(has_added_up_, true))
      return UpdateTask{.on_parts = [this](Range range) { sum(range, range.of(staged_.span())); }};
    if (!began_at_) {
      began_at_ = Clock::now();
      return UpdateTask{.on_trainers = [this](std::uint32_t card) { begin(card); }, .queues_the_step = true};
    }
    if (std::ranges::all_of(outcomes_, &std::optional<GpuOutcome>::has_value)) return std::nullopt;
    return UpdateTask{.on_trainers = [this, stop](std::uint32_t card) { poll(card, stop); }, .is_polling = true};
  }

 private:
  void begin(std::uint32_t card) {
    if (!staged_.empty()) cards_[card]->upload(staged_.span(), gradient_.training, on_cards_.gradient);
    cards_[card]->begin_step(on_cards_);
  }

  // It polls, because a GPU that waits for a lost peer would never wake a thread that sleeps on it. At first it soon
  // gives the thread back, which has the next gradient to launch. Later it stays, so that the callback timeout holds.
  // Throws ExchangeError if the GPU's gradient cannot be trusted.
  void poll(std::uint32_t card, const std::stop_token& stop) {
    using namespace std::chrono_literals;
    if (outcomes_[card]) return;
    for (const Time entered = Clock::now(); !outcomes_[card];) {
      if (stop.stop_requested()) return;
      if (Clock::now() - *began_at_ > 1ms) std::this_thread::sleep_for(50us);
      outcomes_[card] = cards_[card]->outcome();
      if (!gradient_.group.empty()) gradient_.group[card]->check();
      if (!outcomes_[card] && Clock::now() - entered > 50us && entered - *began_at_ < 1s) return;
    }
    const GpuOutcome& outcome = *outcomes_[card];
    if (card == 0) {
      gradient_.training.weight = outcome.weight;
      gradient_.training.loss = outcome.loss;
      note_norms(outcome.squares);
    }
    if (outcome.is_finite) return;
    finite_ = false;
    for (Computed& part : gradient_.parts) {
      if (part.local_trainer == card) download(node_, part);
    }
  }

  const Cards& cards_;
  GpuStep on_cards_;
  /// The gradient, if it is in the host's memory.
  Floats staged_;
  bool has_added_up_ = false;
  std::optional<Time> began_at_;
  std::vector<std::optional<GpuOutcome>> outcomes_;
};

class GpuDevice final : public Device {
 public:
  GpuDevice(Cards cards, bool runs_ahead) : cards_(std::move(cards)), runs_ahead_(runs_ahead) {}

  [[nodiscard]] Traits traits() const override { return {.only_queues_work = true, .runs_ahead = runs_ahead_}; }
  // cuBLAS and cuDNN would sum several portions in another order.
  [[nodiscard]] std::uint64_t portions_at_once(const Node& /*node*/, std::uint64_t /*samples*/) const override {
    return 1;
  }

  [[nodiscard]] std::unique_ptr<DeviceModel> make_model(const Node& node, std::uint32_t trainer) const override {
    return std::make_unique<GpuModel>(*cards_[trainer], node.checked.size, cards_.size());
  }

  [[nodiscard]] std::shared_ptr<PendingUpdate> make_update(const Node& node, UpdateSettings settings, Averaged gradient,
                                                           ModelState before) const override {
    return std::make_shared<GpuUpdate>(node, cards_, std::move(settings), std::move(gradient), std::move(before));
  }

  [[nodiscard]] Floats take(const Floats& vector) const override { return vector.mirrored(cards_.size()); }
  [[nodiscard]] std::shared_ptr<StagedBatch> stage(std::uint32_t trainer, const Batch& batch) const override {
    return cards_[trainer]->stage(batch);
  }
  void add(std::uint32_t trainer, const Floats& sum, const Floats& gradient) const override {
    cards_[trainer]->add(sum, gradient);
  }

  void download(const Node& node, std::uint32_t trainer, PartialSum& term) const override {
    if (term.gradient.is_on_host()) return;
    const Floats on_card = std::exchange(term.gradient, node.pool.take(node.checked.size));
    cards_[trainer]->download(on_card, term.gradient.span(), term.training);
  }

 private:
  Cards cards_;
  bool runs_ahead_;
};

}  // namespace

std::shared_ptr<const Device> gpu_device(std::vector<std::shared_ptr<Gpu>> cards, bool runs_ahead) {
  return std::make_shared<GpuDevice>(std::move(cards), runs_ahead);
}

}  // namespace troupe
