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
  std::vector<std::pair<const char*, std::variant<bool, std::size_t, double>>> keys{};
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

  /// The next of the layer's tensors.
  graph::ValueId parameter(const Shape& shape, bool trained = true) {
    return graph.parameter(shape, std::exchange(weights, weights + element_count(shape)), trained && !is_frozen);
  }
  /// Adds an operation on the input and on those other values. Its first output becomes the input of the next.
  void apply(graph::Operation operation, std::vector<graph::ValueId> others = {}) {
    others.insert(others.begin(), input);
    input = graph.add(std::move(operation), std::move(others))[0];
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

  LayerSpec build(const Shape& input) final;
  // Networks do not call these two. They serve a host's layer that is made of built-in ones.
  void forward(const LayerPass& pass) final;
  void backward(const LayerPass& pass, const LayerGradients& gradients) final;

 private:
  enum class Direction : std::uint8_t { forward, to_weights, to_input_and_weights };

  /// Of this layer alone. Its inputs are the layer's input, its output and the output's slope.
  [[nodiscard]] graph::Graph graph_alone(Direction direction, bool training) const;
  const graph::Executable& run_alone(Direction direction, const LayerPass& pass, const LayerGradients& gradients);

  Shape input_;
  LayerSpec spec_;
  std::map<std::pair<Direction, bool>, std::unique_ptr<graph::Executable>> alone_;
};

class BuiltInLoss : public Loss {
 public:
  [[nodiscard]] virtual formula::Loss formula() const = 0;
  /// Throws InputError if a value in that column is out of range, which a kernel could not report.
  virtual void check_targets(const Batch& /*batch*/, std::string_view /*column*/,
                             std::size_t /*outputs_per_sample*/) const {}

  void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
               std::span<float> gradient) const final;
};

}  // namespace troupe
