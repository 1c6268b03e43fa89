#pragma once

// What a Predictor computes with.

#include <atomic>

#include "core/append_only.hpp"
#include "core/labels.hpp"
#include "models/cpu/serving.hpp"
#include "troupe/model.hpp"

namespace troupe {

class LayerGraph;

/// Instances of one model, each lent to one call at a time, without a lock.
class ModelPool {
 public:
  struct Instance {
    std::atomic<bool> is_lent = true;
    std::unique_ptr<Model> model;
    /// The same, if it is a network of built-in layers without tables.
    LayerGraph* network = nullptr;
    cpu::Scratch scratch;
  };
  /// Gives the instance back at its end.
  using Loan = std::unique_ptr<Instance, void (*)(Instance*)>;

  ModelPool(ModelFactory factory, Notes notes);

  [[nodiscard]] const ModelSpec& spec() const { return spec_; }
  [[nodiscard]] const Notes& notes() const { return notes_; }
  /// Of a network.
  [[nodiscard]] const Schema& columns() const { return columns_; }
  [[nodiscard]] std::unique_ptr<Model> make() const;
  /// It makes another only if all are lent.
  Loan borrow();
  /// One that no call ever gets, for one thread at a time.
  Instance& spare();

 private:
  void fill(Instance& instance) const;

  ModelFactory factory_;
  Notes notes_;
  ModelSpec spec_;
  Schema columns_;
  AppendOnly<Instance> instances_;
  Instance spare_;
};

/// One version of a model's weights, ready to answer.
class ServedModel {
 public:
  /// Throws InputError if the weights do not fit. It warms so many of the pool's instances or, with 0, only itself.
  ServedModel(std::shared_ptr<ModelPool> models, const Weights& weights, std::size_t instances);

  [[nodiscard]] const std::shared_ptr<ModelPool>& models() const { return models_; }
  /// In the model's order.
  [[nodiscard]] const Weights& weights() const { return weights_; }

  [[nodiscard]] std::vector<float> outputs(const Batch& batch) const;
  void outputs(const Batch& batch, std::span<float> into) const;
  [[nodiscard]] std::vector<std::string> answers(const Batch& batch) const;

 private:
  [[nodiscard]] Pass pass_for(const Batch& batch) const;
  [[nodiscard]] bool serves_directly(const ModelPool::Instance& instance) const {
    return instance.network != nullptr && members_ == 0;
  }
  /// Runs the smallest and the largest batch, so that no later one needs more memory.
  void warm(ModelPool::Instance& instance) const;
  std::vector<float> predict(ModelPool::Instance& instance, const Batch& batch) const;

  std::shared_ptr<ModelPool> models_;
  /// 0 for a single model.
  std::size_t members_;
  Weights weights_;
  Labels labels_;
  mutable cpu::FixedWeights copies_;
};

}  // namespace troupe
