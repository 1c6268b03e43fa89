#include <algorithm>
#include <mutex>

#include "actors/compute/update.hpp"
#include "core/check.hpp"
#include "core/vector_math.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

class CpuModel final : public DeviceModel {
 public:
  explicit CpuModel(const Node& node) : node_(node) {}

  double score(Pass& pass, const Operands& operands) override {
    pass.weights = operands.weights.span();
    return own_model()->score(pass);
  }

  void compute_gradient(Pass& pass, const Operands& operands, PartialSum& term) override {
    const std::shared_ptr<Model> model = own_model();
    pass.weights = operands.weights.span();
    if (auto* player = dynamic_cast<RolloutModel*>(model.get())) {
      const auto [experience, moves, loss] =
          player->play(pass, operands.carried, term.portions.begin, node_.checked.portions);
      term.experience.push_back(experience);
      term.training = {.samples = moves, .loss = loss};
      return;
    }
    term.gradient = node_.pool.take(node_.checked.size);
    const std::span<float> gradient = term.gradient.span();
    if (!node_.checked.spec.overwrites_gradient) std::ranges::fill(gradient, 0.0F);
    term.training.sums.resize(node_.checked.spec.statistics);
    pass.statistics = term.training.sums;
    if (operands.portions.size() > 1) {
      term.training.loss = dynamic_cast<LayerGraph&>(*model).gradient_of_portions(
          pass, operands.portions, operands.random.data(), gradient, operands.complete);
    } else {
      term.training.loss = operands.complete != nullptr ? model->gradient_in_stages(pass, gradient, *operands.complete)
                                                        : model->gradient(pass, gradient);
    }
  }

  void forget_model() override { replace_model(nullptr); }
  void close() override { forget_model(); }

 private:
  /// Made on first use. The caller's copy keeps it alive if the run ends without the call.
  std::shared_ptr<Model> own_model() {
    if (const std::scoped_lock lock(mutex_); model_) return model_;
    std::shared_ptr<Model> model = node_.checked.job.model();
    require(model != nullptr, "the job's model factory returned nothing");
    replace_model(model);
    return model;
  }

  /// Returns the one before, so that the host's destructor runs outside the lock.
  std::shared_ptr<Model> replace_model(std::shared_ptr<Model> model) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(model_, std::move(model));
  }

  const Node& node_;
  /// A call that overran may still be running when the runner is closed on the thread that replaced it.
  std::mutex mutex_;
  std::shared_ptr<Model> model_;
};

class CpuDevice final : public Device {
 public:
  [[nodiscard]] Traits traits() const override { return {}; }

  [[nodiscard]] std::uint64_t portions_at_once(const Node& node, std::uint64_t samples) const override {
    const auto* network = dynamic_cast<const LayerGraph*>(node.checked.model.get());
    return network == nullptr || node.checked.job.precision == Precision::bf16 ? 1 : network->portions_at_once(samples);
  }

  [[nodiscard]] std::unique_ptr<DeviceModel> make_model(const Node& node, std::uint32_t /*trainer*/) const override {
    return std::make_unique<CpuModel>(node);
  }

  [[nodiscard]] std::shared_ptr<PendingUpdate> make_update(const Node& node, UpdateSettings settings, Averaged gradient,
                                                           ModelState before) const override {
    return std::make_shared<HostUpdate>(node, std::move(settings), std::move(gradient), std::move(before));
  }

  [[nodiscard]] Floats take(const Floats& vector) const override { return vector; }
  [[nodiscard]] std::shared_ptr<StagedBatch> stage(std::uint32_t /*trainer*/, const Batch& /*batch*/) const override {
    return nullptr;
  }
  void add(std::uint32_t /*trainer*/, const Floats& sum, const Floats& gradient) const override {
    troupe::add(sum.data(), gradient.data(), sum.span());
  }
  void download(const Node& /*node*/, std::uint32_t /*trainer*/, PartialSum& /*term*/) const override {}
};

}  // namespace

std::shared_ptr<const Device> cpu_device() { return std::make_shared<CpuDevice>(); }

}  // namespace troupe
