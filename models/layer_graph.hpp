#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/architecture.hpp"
#include "models/graph/executable.hpp"
#include "models/heads.hpp"

namespace troupe {

namespace graph {
struct Graph;
}

/// What a network's graph is to compute, and so what its results are.
struct GraphPurpose {
  enum class Results : std::uint8_t {
    /// Those that are not auxiliary.
    outputs,
    /// The same, and then each one's losses.
    scores,
    /// Each output's losses. Its backward pass writes the gradient.
    losses,
  };

  Results results = Results::outputs;
  /// As `Pass::training`.
  bool training = false;

  bool operator==(const GraphPurpose&) const = default;
};

/// The model behind `sequential`, `network` and the presets: stages that each take earlier values, and losses on some.
/// layer_graph.cpp builds it, and layer_passes.cpp turns it into graphs and runs those on the CPU.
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
  /// The forward graph, whose inputs are columns of such batches.
  [[nodiscard]] graph::Graph graph_for(GraphPurpose purpose, const Schema& schema) const;
  /// Throws InputError if a target is out of range, which a kernel could not report.
  void check_targets(const Batch& batch, bool training) const;
  /// The layers' settings that a pass's hyperparameters can override.
  [[nodiscard]] Hyperparameters tunables() const { return tunables_; }
  /// Of what `predict` gave, summed over the batch.
  [[nodiscard]] double loss_of(std::span<const float> outputs, const Batch& batch) const;

  /// How many portions of that size are best computed in one call: a power of two. Each call reads all weights and
  /// writes a whole gradient, which takes longer than a small portion's own arithmetic.
  [[nodiscard]] std::size_t portions_at_once(std::size_t samples) const;
  /// For the portions under one node of the summation tree, whose samples make up the batch. It gives the bits that a
  /// call for each would add up to. `complete` may be null.
  double gradient_of_portions(Pass& pass, std::span<const Range> portions, const Random* random,
                              std::span<float> gradient, const std::function<void(std::size_t)>* complete);

  /// The name of the layer with the most outputs for a sample, and their number.
  [[nodiscard]] std::pair<std::string, std::size_t> widest_layer() const;
  /// Whether any layer or loss is not a built-in one.
  [[nodiscard]] bool has_host_parts() const;
  /// Throws InputError, with its name, if one is not.
  void require_built_in_parts() const;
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
  void want_input_gradient() { wants_input_gradient_ = true; }
  virtual void check_input(const Batch& batch) const;
  virtual std::span<const float> input_of(const Pass& pass) { return pass.batch.dense(inputs_[0].name); }
  /// After `gradient`.
  [[nodiscard]] const float* input_gradient() const { return input_gradient_; }

 private:
  /// Value 0 is the first input, and value i + 1 the output of stage i.
  struct Stage {
    enum class Kind : std::uint8_t {
      layer,
      sum,
      concat,
      /// A further column.
      input,
      /// Where the layout changes. It adds nothing to a graph, but it has a number, and the stages' numbers are part
      /// of checkpoints and of a dropout's draws.
      relayout,
    };

    Kind kind;
    std::string name;
    std::vector<std::size_t> sources{};
    std::unique_ptr<Layer> layer{};
    /// Of one sample.
    std::size_t input_size = 0;
    Shape output{};
    Layout layout = Layout::channels_first;
    Range weights{};
    Range statistics{};
    Range tensors{};
    bool is_frozen = false;
    /// No output but an auxiliary one depends on it.
    bool is_auxiliary = true;
  };

  struct Compiled {
    GraphPurpose purpose;
    Precision precision;
    Schema schema;
    /// The graph's inputs.
    std::vector<std::string> columns;
    std::unique_ptr<graph::Executable> executable;
  };

  Value add_stage(Stage stage, const LayerSpec& built, Layout of_input);
  Value in_layout(Value value, Layout wanted);
  /// Returns its value in the graph.
  std::size_t add_to_graph(std::size_t stage, bool training, std::vector<std::size_t> sources,
                           graph::Graph& graph) const;

  Compiled& compiled_for(GraphPurpose purpose, const Pass& pass);
  const graph::Executable& run(GraphPurpose::Results results, Pass& pass, graph::Bindings bindings);
  /// Returns the number of the outputs.
  std::size_t copy_outputs(const graph::Executable& ran, Pass& pass) const;

  Schema inputs_;
  std::shared_ptr<const Loss> loss_;
  ModelSpec spec_;
  ArchitectureWriter architecture_;
  std::vector<Stage> stages_;
  std::vector<Head> heads_;
  std::size_t output_width_ = 0;
  Hyperparameters tunables_;
  bool wants_input_gradient_ = false;

  std::vector<Compiled> compiled_;
  std::vector<const void*> columns_;
  /// Of each portion.
  std::vector<double> statistics_;
  const float* input_gradient_ = nullptr;
};

}  // namespace troupe
