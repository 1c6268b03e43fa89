#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/aligned.hpp"
#include "models/architecture.hpp"
#include "models/blueprint.hpp"
#include "models/heads.hpp"

namespace troupe {

/// The model behind `sequential`, `network` and the presets: stages that each take earlier values, and losses on some.
/// layer_graph.cpp builds it, layer_passes.cpp runs it, and blueprint.cpp describes it to a GPU.
class LayerGraph : public Model, public Network {
 public:
  LayerGraph() { spec_.overwrites_gradient = true; }
  /// With the one input "input", and the loss for `finish`.
  LayerGraph(const Shape& shape, std::shared_ptr<const Loss> loss);

  [[nodiscard]] Value input() const { return {.shape = inputs_.at(0).shape}; }
  Value input(const std::string& column, const Shape& shape) final;
  Value add(const std::string& name, const LayerFactory& make_layer, Value input) final;
  Value sum(const Value& left, Value right) final;
  Value concat(std::vector<Value> parts) final;
  void output(Value value, OutputOptions options) final;
  void finish(Value value) { output(std::move(value), {loss_}); }
  /// After the outputs.
  void freeze(const std::function<bool(const Tensor&)>& matches);

  [[nodiscard]] bool has_output() const { return output_width_ > 0; }
  /// Throws InputError if any part has no GPU path.
  [[nodiscard]] Blueprint blueprint() const;
  /// The layers' settings that a pass's hyperparameters can override.
  [[nodiscard]] Hyperparameters tunables() const;
  /// Of what `predict` gave, summed over the batch.
  double loss_of(std::span<const float> outputs, const Batch& batch);

  /// The name of the layer with the most outputs for a sample, and their number.
  [[nodiscard]] std::pair<std::string, std::size_t> widest_layer() const;
  /// Whether any layer or loss is not a built-in one.
  [[nodiscard]] bool has_host_parts() const;
  /// For each layer and loss of a host's own, by key, sums of what it makes of fixed random numbers. They tell one
  /// whose settings have changed, which nothing else would. The losses get `batch`. It is in host_probes.cpp.
  [[nodiscard]] std::map<std::string, std::vector<double>> probe_host_parts(const Batch& batch);

  [[nodiscard]] ModelSpec spec() const override;
  void check(const Schema& schema) const override;
  void initialize(std::span<float> weights, Random& random) const override;
  void update_state(std::span<float> weights, std::span<const double> statistics) const override;
  void predict(Pass& pass) override;
  double score(Pass& pass) override;
  double gradient(Pass& pass, std::span<float> gradient) override;
  double gradient_in_stages(Pass& pass, std::span<float> gradient,
                            const std::function<void(std::size_t)>& complete) override;

 protected:
  // For a model that makes the layers' input itself.

  /// Comes before any layer is added.
  void want_input_gradient() { needs_gradient_[0] = true; }
  virtual void check_input(const Batch& batch) const;
  virtual std::span<const float> input_of(const Pass& pass) { return pass.batch.dense(inputs_[0].name); }
  /// After `gradient`. It may be longer than the input.
  [[nodiscard]] std::span<const float> input_gradient() const { return gradients_[0]; }

 private:
  /// A value in a concatenation, and the channels that it becomes.
  struct Part {
    std::size_t value = 0;
    Range channels{};
  };

  /// A layer, a sum, a concatenation or a further input.
  struct Stage {
    std::string name;
    std::unique_ptr<Layer> layer;
    Wiring wiring;
    std::vector<Part> parts{};
    std::string column{};
    Range tensors{};
    /// Of a layer, for one sample.
    std::size_t input_size = 0;
    bool is_frozen = false;
    /// No output but an auxiliary one depends on it.
    bool is_auxiliary = true;
    /// Another layer does its work, so that its own value is its input.
    bool is_absorbed = false;
    /// Of a sample's output, if the layer does the work of the pooling after it.
    std::optional<std::size_t> pooled_size{};
    AlignedFloats output{};
    LayerPass pass{};

    [[nodiscard]] std::vector<std::size_t> sources() const;
  };

  struct Tunable {
    std::string name;
    double* value;
    double usual;
  };

  Value add_stage(Stage stage, const LayerSpec& built, const Value& input);
  Value in_layout(Value value, Layout wanted);
  [[nodiscard]] bool has_gradient(const Stage& stage) const;
  /// For each value, how many stages and outputs take it.
  [[nodiscard]] std::vector<std::size_t> uses() const;
  void add_steps(std::size_t layer, Blueprint& plan) const;

  void fuse_layers();
  void forward(const Pass& pass);
  void forward(Stage& stage, const Pass& pass);
  void backward(const Stage& stage, AlignedFloats by_output, std::span<float> gradient);
  [[nodiscard]] std::span<const float> values_of(std::size_t value) const;
  AlignedFloats spare_buffer(std::size_t size);
  void add_to_gradient(std::size_t value, AlignedFloats part, std::size_t size);

  Schema inputs_;
  std::shared_ptr<const Loss> loss_;
  ModelSpec spec_;
  ArchitectureWriter architecture_;
  std::vector<Stage> stages_;
  std::vector<Head> heads_;
  std::size_t output_width_ = 0;
  std::vector<Tunable> tunables_;
  /// For each value, whether any trained weights come before it.
  std::vector<bool> needs_gradient_ = {false};

  bool has_run_ = false;
  std::span<const float> first_input_;
  /// By value, during a backward pass.
  std::vector<AlignedFloats> gradients_;
  std::vector<AlignedFloats> spare_buffers_;
};

}  // namespace troupe
