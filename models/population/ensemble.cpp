#include "models/population/ensemble.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "models/class_outputs.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

std::string prefix_of(std::size_t member) { return fmt::format("ensemble.{}.", member); }

void append_tensors(const std::vector<Tensor>& own, std::size_t member, std::vector<Tensor>& all) {
  for (const Tensor& tensor : own) all.push_back({prefix_of(member) + tensor.name, tensor.shape, tensor.trained});
}

void add_softmax(std::span<const float> logits, ScoresAt own, std::size_t classes, std::span<double> sums) {
  double top = logits[own[0]];
  for (std::size_t i = 1; i < classes; ++i) top = std::max<double>(top, logits[own[i]]);
  double total = 0;
  for (std::size_t i = 0; i < classes; ++i) total += std::exp(logits[own[i]] - top);
  for (std::size_t i = 0; i < classes; ++i) sums[own[i]] += std::exp(logits[own[i]] - top) / total;
}

class Ensemble final : public Model {
 public:
  Ensemble(std::shared_ptr<Model> model, std::size_t size)
      : model_(std::move(model)),
        size_(size),
        loss_(model_->spec().settings["loss"]),
        layout_(model_->spec().class_outputs) {}

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec = model_->spec();
    const std::vector<Tensor> own = std::exchange(spec.tensors, {});
    for (std::size_t member = 0; member < size_; ++member) append_tensors(own, member, spec.tensors);
    spec.policies.clear();
    return spec;
  }

  void check(const Schema& schema) const override { model_->check(schema); }
  double gradient(Pass& /*pass*/, std::span<float> /*gradient*/) override {
    reject("an ensemble cannot be trained further");
  }
  void predict(Pass& pass) override {
    combine(pass, [&] { model_->predict(pass); });
  }

  // Only a built-in network can say what loss other outputs have.
  double score(Pass& pass) override {
    double total = 0;
    combine(pass, [&] { total += model_->score(pass); });
    auto* network = dynamic_cast<LayerGraph*>(model_.get());
    return network != nullptr ? network->loss_of(pass.outputs, pass.batch) : total / static_cast<double>(size_);
  }

 private:
  void combine(Pass& pass, const std::function<void()>& compute) const {
    const std::span<const float> all = pass.weights;
    std::vector<double> sums;
    for (std::size_t member = 0; member < size_; ++member) {
      pass.weights = Range{0, all.size()}.part(member, size_).of(all);
      pass.outputs.clear();
      compute();
      sums.resize(pass.outputs.size());
      add_outputs(pass, sums);
    }
    pass.weights = all;
    const auto log = [](double value) { return std::log(std::max(value, std::numeric_limits<double>::min())); };
    for (std::size_t i = 0; i < sums.size(); ++i) {
      double mean = sums[i] / static_cast<double>(size_);
      if (loss_ == "cross_entropy") mean = log(mean);
      if (loss_ == "logistic") mean = log(mean) - log(1 - mean);
      pass.outputs[i] = static_cast<float>(mean);
    }
  }

  void add_outputs(const Pass& pass, std::span<double> sums) const {
    if (loss_ == "cross_entropy" && !sums.empty()) {
      const ClassOutputs layout = layout_.value_or(ClassOutputs{sums.size() / pass.batch.size()});
      const std::size_t rows = sums.size() / layout.classes;
      for (std::size_t row = 0; row < rows; ++row)
        add_softmax(pass.outputs, scores_at(layout, rows / pass.batch.size(), row), layout.classes, sums);
    }
    for (std::size_t i = 0; loss_ != "cross_entropy" && i < sums.size(); ++i)
      sums[i] += loss_ == "logistic" ? 1 / (1 + std::exp(-double{pass.outputs[i]})) : pass.outputs[i];
  }

  std::shared_ptr<Model> model_;
  std::size_t size_;
  std::string loss_;
  std::optional<ClassOutputs> layout_;
};

}  // namespace

Weights join_ensemble(std::span<const Weights> members) {
  std::vector<Tensor> tensors;
  std::vector<float> values;
  for (std::size_t member = 0; member < members.size(); ++member) {
    append_tensors(members[member].tensors(), member, tensors);
    values.insert(values.end(), members[member].values().begin(), members[member].values().end());
  }
  if (members.empty()) return {};
  return Weights(std::move(tensors), std::move(values), members[0].step()).with_notes_of(members[0]);
}

std::size_t ensemble_size(const Weights& weights) {
  const auto is_within = [](const Tensor& tensor) { return tensor.name.starts_with("ensemble."); };
  std::size_t size = 0;
  if (!std::ranges::all_of(weights.tensors(), is_within)) return size;
  while (std::ranges::any_of(
      weights.tensors(), [prefix = prefix_of(size)](const Tensor& tensor) { return tensor.name.starts_with(prefix); }))
    ++size;
  return size;
}

std::unique_ptr<Model> ensemble_of(std::shared_ptr<Model> model, std::size_t size) {
  require(model != nullptr, "the job's model factory returned nothing");
  return std::make_unique<Ensemble>(std::move(model), size);
}

}  // namespace troupe
