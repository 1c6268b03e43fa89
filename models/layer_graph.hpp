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
namespace cpu {
class FixedWeights;
struct Scratch;
}  // namespace cpu
class OnnxLayer;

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
  using Network::add;
  Value add(const std::string& name, const LayerFactory& make_layer, Value input, std::vector<Value> others) final;
  Value sum(const Value& left, Value right) final;
  Value concat(std::vector<Value> parts) final;
  void output(Value value, OutputOptions options) final;
  void finish(Value value) { output(std::move(value), {loss_}); }
  /// After the outputs.
  void freeze(const std::function<bool(const Tensor&)>& matches);

  [[nodiscard]] bool has_output() const { return output_width_ > 0; }
  /// The forward graph, whose inputs are columns of such batches.
  [[nodiscard]] graph::Graph graph_for(GraphPurpose purpose, const Schema& schema) const;
  /// Throws InputError if a target or an integer input is out of range, which a kernel could not report.
  void check_numbers(const Batch& batch, bool training) const;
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

  [[nodiscard]] const Schema& inputs() const { return inputs_; }
  /// Those that an ONNX file takes as integers. A batch may also give them as floats.
  [[nodiscard]] const std::vector<std::string>& integer_inputs() const { return whole_inputs_; }
  /// How many outputs each sample of the batch has.
  std::size_t output_width(const Pass& pass);
  /// As `predict`, for weights that never change. It takes at most `samples_to_serve` samples at a time, so that its
  /// memory stays as it is after a call on so many.
  void serve(Pass& pass, cpu::FixedWeights& weights, cpu::Scratch& scratch, std::span<float> outputs);
  [[nodiscard]] std::size_t samples_to_serve() const;

  /// The layers that come from ONNX files.
  [[nodiscard]] std::vector<const OnnxLayer*> imported_layers() const;
  /// Throws InputError if training one of them might train another model than was exported.
  void check_imports() const;
  /// Whether its output is one of them, which must then go on answering in the units that it has.
  [[nodiscard]] bool ends_in_an_import() const;
  [[nodiscard]] bool is_one_layer() const { return stages_.size() == inputs_.size(); }
  /// For a model of sequences, how many rows of a sample each weight of its products serves. Otherwise 1.
  [[nodiscard]] std::size_t positions() const;
  /// The name of the layer with the most outputs for a sample, and their number.
  [[nodiscard]] std::pair<std::string, std::size_t> widest_layer() const;
  /// Whether any layer or loss is not a built-in one.
  [[nodiscard]] bool has_host_parts() const;
  [[nodiscard]] bool has_host_layers() const;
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
    /// Its weights are an earlier stage's.
    bool is_tied = false;
  };

  struct Compiled {
    GraphPurpose purpose;
    Precision precision;
    bool has_weights;
    /// The graph's inputs, as the batch had them. One that the model makes itself may have no name.
    Schema columns;
    /// For one sample.
    std::vector<std::size_t> result_sizes;
    std::unique_ptr<graph::Executable> executable;
  };

  Value add_stage(Stage stage, const LayerSpec& built, Layout of_input);
  Value in_layout(Value value, Layout wanted);
  /// Takes the tensors out of `built`, and returns the earlier stage that has them.
  const Stage& tie(const std::string& earlier, const Layer& layer, LayerSpec& built) const;
  void note_import(const OnnxLayer& layer, const Stage& stage);
  [[nodiscard]] const OnnxLayer* import_at(std::size_t value) const;
  /// Whether a batch's sequences or images may have another size than the network was built for.
  [[nodiscard]] bool takes_any_length() const;
  std::size_t add_input(const Column& declared, const Schema& schema, graph::Graph& graph) const;
  void check_whole_numbers(const Batch& batch) const;
  /// Returns its value in the graph.
  std::size_t add_to_graph(std::size_t stage, bool training, std::vector<std::size_t> sources, const Schema& schema,
                           graph::Graph& graph) const;

  Compiled& compiled_for(GraphPurpose purpose, const Pass& pass);
  /// On the samples from `first` on.
  const Compiled& run(GraphPurpose::Results results, Pass& pass, graph::Bindings bindings, std::size_t first = 0);
  /// Of the outputs that are not auxiliary, which are the first results.
  [[nodiscard]] std::size_t width_of(const Compiled& compiled) const;
  void copy_outputs(const Compiled& ran, std::span<float> outputs) const;
  /// Of some results, which are losses, over some samples.
  static double sum_of_losses(const Compiled& ran, Range results, Range samples);

  Schema inputs_;
  std::shared_ptr<const Loss> loss_;
  ModelSpec spec_;
  ArchitectureWriter architecture_;
  std::vector<Stage> stages_;
  std::vector<Head> heads_;
  /// Of the heads that are not auxiliary.
  std::size_t outputs_ = 0;
  std::size_t output_width_ = 0;
  /// Of each sample: the numbers that a forward pass takes and computes.
  std::size_t activations_ = 0;
  /// The inputs that an ONNX file takes as integers.
  std::vector<std::string> whole_inputs_;
  Hyperparameters tunables_;
  bool wants_input_gradient_ = false;

  std::vector<Compiled> compiled_;
  std::vector<const void*> columns_;
  /// Of each portion.
  std::vector<double> statistics_;
  const float* input_gradient_ = nullptr;
};

}  // namespace troupe
