#pragma once

#include <map>
#include <memory>
#include <utility>
#include <variant>

#include "models/graph/executable.hpp"
#include "models/graph/graph.hpp"

namespace troupe {

/// A layer's type and keys, as a job file has them.
struct LayerSettings {
  const char* type;
  std::vector<std::pair<const char*, std::variant<bool, std::size_t, double, std::string>>> keys{};
};

/// Where a layer stands in a graph.
struct LayerSite {
  graph::Graph& graph;
  graph::ValueId input = 0;
  /// As in a LayerPass.
  bool training = false;
  bool is_frozen = false;
  /// Where its own begin, among the model's.
  std::size_t weights = 0;
  std::size_t statistics = 0;
  /// For a dropout: what it forks a pass's random numbers by, the order in which it draws them, and the
  /// hyperparameter that changes it.
  std::optional<std::size_t> key{};
  Layout layout = Layout::channels_first;
  std::string setting{};
  /// The inputs after the first.
  std::vector<graph::ValueId> others{};
  /// The layer's own, as the model has them, for one whose tensors are frozen one by one. It may be empty.
  std::span<const Tensor> tensors{};

  [[nodiscard]] Shape shape() const { return graph.values[input].shape; }
  /// The next of the layer's tensors.
  graph::ValueId parameter(Shape shape, bool trained = true) {
    const std::size_t offset = std::exchange(weights, weights + element_count(shape));
    return graph.parameter(std::move(shape), offset, trained && !is_frozen);
  }
  /// Adds an operation on the input and on those other values. Its first output becomes the input of the next.
  void apply(graph::Operation operation, std::vector<graph::ValueId> operands = {}) {
    operands.insert(operands.begin(), input);
    input = graph.add(std::move(operation), std::move(operands))[0];
  }
};

/// A layer that is a few operations of a graph.
class BuiltInLayer : public Layer {
 public:
  /// Checks the input, and gives all of the spec but its output, which follows from the operations.
  virtual LayerSpec declare(const Shape& input) = 0;
  /// After `build`. They are what a saved model builds the layer again from.
  [[nodiscard]] virtual LayerSettings settings() const = 0;
  /// After `build`.
  virtual void add_to(LayerSite& site) const = 0;
  /// The usual value of a setting "p" that may change between steps, if it has one.
  [[nodiscard]] virtual std::optional<double> tunable() const { return std::nullopt; }

  [[nodiscard]] virtual std::size_t most_inputs() const { return 1; }
  /// Whether it is for sequences, so that a network with it may take another length than it was built for.
  [[nodiscard]] virtual bool takes_any_length() const { return false; }

  LayerSpec build(const Shape& input) final { return build_for(input, {}); }
  LayerSpec build_for(const Shape& input, std::vector<Shape> others);
  // Networks do not call these two. They serve a host's layer that is made of built-in ones.
  void forward(const LayerPass& pass) final;
  void backward(const LayerPass& pass, const LayerGradients& gradients) final;

 protected:
  /// The shapes of the inputs after the first.
  [[nodiscard]] const std::vector<Shape>& other_inputs() const { return others_; }

 private:
  enum class Direction : std::uint8_t { forward, to_weights, to_input_and_weights };

  /// Of this layer alone. Its inputs are the layer's input, its output and the output's gradient.
  [[nodiscard]] graph::Graph graph_alone(Direction direction, bool training) const;
  const graph::Executable& run_alone(Direction direction, const LayerPass& pass, const LayerGradients& gradients);

  Shape input_;
  std::vector<Shape> others_;
  LayerSpec spec_;
  std::map<std::pair<Direction, bool>, std::unique_ptr<graph::Executable>> alone_;
};

/// What `tied` makes. A network takes the layer out of it.
struct TiedLayer final : Layer {
  TiedLayer(std::string name, std::unique_ptr<Layer> own) : earlier(std::move(name)), layer(std::move(own)) {}

  LayerSpec build(const Shape& input) override;
  void forward(const LayerPass& pass) override { layer->forward(pass); }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override { layer->backward(pass, gradients); }

  std::string earlier;
  std::unique_ptr<Layer> layer;
};

}  // namespace troupe
