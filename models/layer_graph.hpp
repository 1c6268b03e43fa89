#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/blueprint.hpp"

namespace troupe {

/// The model behind `sequential` and the presets: layers that each take earlier values, and a loss on the last.
class LayerGraph : public Model {
 public:
  /// What a layer gave.
  struct Value {
    std::size_t index = 0;
    Shape shape{};
    Layout layout = Layout::channels_first;
  };

  LayerGraph(const Shape& input, std::shared_ptr<const Loss> loss);

  [[nodiscard]] Value input() const { return {.shape = input_}; }
  /// The name goes before those of the layer's tensors.
  Value add(const std::string& name, const LayerFactory& make_layer, Value input);
  Value sum(const Value& left, Value right);
  /// Comes last, with the last value.
  void finish(Value output);

  /// Throws InputError if a layer or the loss is the host's own.
  [[nodiscard]] Blueprint blueprint() const;
  /// The layers' settings that a pass's hyperparameters can override.
  [[nodiscard]] Hyperparameters tunables() const;
  /// Summed over the batch.
  double loss_of(std::span<const float> outputs, const Batch& batch);

  [[nodiscard]] ModelSpec spec() const override { return spec_; }
  void check(const Schema& schema) const override;
  void initialize(std::span<float> weights, Random& random) const override;
  void update_state(std::span<float> weights, std::span<const double> statistics) const override;
  void predict(Pass& pass) override;
  double score(Pass& pass) override;
  double gradient(Pass& pass, std::span<float> gradient) override;

 protected:
  // For a model that makes the layers' input itself.

  /// Comes before any layer is added.
  void want_input_gradient() { needs_gradient_[0] = true; }
  virtual void check_input(const Batch& batch) const;
  virtual std::span<const float> input_of(const Pass& pass) { return pass.batch.dense("input"); }
  /// After `gradient`. It may be longer than the input.
  [[nodiscard]] std::span<const float> input_gradient() const { return gradients_[0]; }

 private:
  struct Stage {
    std::string name;
    /// Null for a sum.
    std::unique_ptr<Layer> layer;
    Wiring wiring;
    std::vector<float> output{};
    LayerPass pass{};
  };

  struct Tunable {
    std::string name;
    double* value;
    double usual;
  };

  Value add_stage(const std::string& name, std::unique_ptr<Layer> layer, const LayerSpec& built, const Value& input);
  Value in_layout(Value value, Layout wanted);
  std::span<const float> forward(const Pass& pass);
  double apply_loss(std::span<const float> outputs, const Batch& batch, std::span<float> gradient);
  std::vector<float> spare_buffer(std::size_t size);
  void add_to_gradient(std::size_t value, std::vector<float> part, std::size_t size);

  Shape input_;
  Shape output_;
  std::shared_ptr<const Loss> loss_;
  ModelSpec spec_;
  std::vector<Stage> stages_;
  std::vector<Tunable> tunables_;
  /// For each value, whether any weights come before it.
  std::vector<bool> needs_gradient_ = {false};
  std::vector<float> losses_;
  /// By value, during a backward pass.
  std::vector<std::vector<float>> gradients_;
  std::vector<std::vector<float>> spare_buffers_;
};

}  // namespace troupe
