#pragma once

#include <map>

#include "models/graph/graph.hpp"
#include "models/layer_graph.hpp"

namespace troupe {

/// A chain of layers from observations to outputs, for one thread at a time. With memory, an LSTM reads the last
/// layer's input, and adds to its output. Every call takes the network's own weights.
class PolicyNetwork {
 public:
  /// How a network with memory is to read the rows: as sequences, one after another.
  struct Sequences {
    /// Empty if each has one row.
    std::span<const std::size_t> lengths;
    /// What each starts from.
    std::span<float> states;
  };
  /// Writes the gradients of a loss.
  using Grads = std::function<void(std::span<const float> outputs, std::span<float> grads)>;

  PolicyNetwork(const std::string& name, const Shape& input, std::span<const LayerFactory> layers, std::size_t memory);

  [[nodiscard]] const ModelSpec& spec() const { return spec_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t inputs() const { return inputs_; }
  [[nodiscard]] std::size_t outputs() const { return outputs_; }
  [[nodiscard]] std::size_t state_size() const { return 2 * memory_; }
  [[nodiscard]] bool has_host_layers() const { return layers_->has_host_layers(); }
  [[nodiscard]] bool ends_in_linear() const { return last_matrix_.size() > 0; }
  [[nodiscard]] bool ends_in_bias() const { return last_bias_.size() > 0; }

  void initialize(std::span<float> weights, Random& random) const;
  /// Changes the last layer so that each output y becomes y * factor + shift.
  void rescale_outputs(std::span<float> weights, float factor, float shift) const;

  /// The outputs are valid until the next call. Each sequence's state moves on to its end.
  std::span<const float> forward(const float* weights, std::span<const float> inputs, Sequences sequences = {});
  /// Writes all of the gradient, and leaves the states as they are.
  void backward(const float* weights, std::span<const float> inputs, Sequences sequences, const Grads& grads,
                float* gradient);
  /// Appends one move's computation to a graph, in whose flat vector the weights begin at `offset`. Returns the
  /// outputs. `state` becomes the next one.
  graph::ValueId add_to(graph::Graph& graph, std::size_t offset, graph::ValueId input, graph::ValueId& state) const;

 private:
  /// What the call in progress has for the losses inside its graphs.
  struct Call {
    const float* weights = nullptr;
    float* gradient = nullptr;
    Sequences sequences{};
    const Grads* grads = nullptr;
    std::size_t count = 0;
    std::size_t length = 1;
  };

  /// Returns the outputs and the last state. The features are [length, width].
  std::pair<graph::ValueId, graph::ValueId> add_memory(graph::Graph& graph, std::size_t offset,
                                                       std::array<graph::ValueId, 3> features_state_activity) const;
  void run(graph::Executable& executable, std::size_t samples, std::span<const void* const> inputs) const;
  const graph::Executable& run_memory(std::span<const float> features);
  void loss_of_features(std::span<const float> features, std::span<float> grads);
  void loss_of_padded_outputs(std::span<const float> padded, std::span<float> grads);
  /// Between rows that follow one another, and sequences of the call's length.
  void pad(std::span<const float> rows, std::size_t width, std::span<float> padded) const;
  void unpad(const float* padded, std::size_t width, std::span<float> rows) const;

  std::unique_ptr<LayerGraph> layers_;
  /// With memory, it stops before the last layer.
  graph::Graph body_;
  ModelSpec spec_;
  std::size_t size_ = 0;
  std::size_t inputs_;
  std::size_t outputs_ = 0;
  std::size_t memory_;
  std::size_t features_ = 0;
  Range last_matrix_;
  Range last_bias_;

  Call call_;
  Batch no_columns_;
  std::unique_ptr<graph::Executable> forward_;
  std::unique_ptr<graph::Executable> backward_;
  /// By the sequences' length, and whether it has a backward pass.
  std::map<std::pair<std::size_t, bool>, std::unique_ptr<graph::Executable>> memories_;
  std::vector<float> padded_;
  std::vector<float> activity_;
  std::vector<float> rows_;
  std::vector<float> row_grads_;
};

}  // namespace troupe
