#pragma once

// Turns an ONNX graph's nodes into operations of Troupe's graph.

#include "models/onnx/operators.hpp"

namespace troupe::onnx {

/// The model's flat vector for a file: its initializers, and after each batch norm's running statistics their count.
struct WeightLayout {
  explicit WeightLayout(const Graph& graph);

  std::vector<Tensor> tensors;
  /// By name: a tensor's number, and where it begins.
  std::map<std::string, std::pair<std::size_t, std::size_t>> places;
  /// By the name of a running mean, that of its variance.
  std::map<std::string, std::string> variances;
};

/// A batch norm that trains, as `Layer::update_state` needs to know it.
struct NormSite {
  std::size_t channels;
  double momentum;
  /// Where its running statistics and its sums begin, among the layer's.
  std::size_t running;
  std::size_t sums;
  /// It has one value for each channel of a sample.
  bool has_lone_values;
};

struct ImportOptions {
  bool training = false;
  /// Where the layer's weights and statistics begin in the model's.
  std::size_t weights = 0;
  std::size_t statistics = 0;
  /// The layout's tensors, some of which may be frozen.
  std::span<const Tensor> tensors{};
  /// Tells this layer's dropouts from another's.
  std::size_t key = 0;
  /// May change a node's inputs, or give its result in the operator's place.
  std::function<std::optional<Value>(Call&)> intervene{};
};

class Importer {
 public:
  Importer(const File& file, const WeightLayout& layout, graph::Graph& graph, ImportOptions options);

  /// Takes a value for each of the file's inputs, and returns its first output. Throws InputError, with the node.
  Value convert(const Values& inputs);
  Values convert_subgraph(const Graph& graph);

  [[nodiscard]] Builder& builder() { return builder_; }
  [[nodiscard]] std::int64_t opset() const { return file_.opsets.at(""); }
  /// Of what has been converted so far.
  [[nodiscard]] Value value(const std::string& name) const;
  [[nodiscard]] const std::map<std::string, Value>& values() const { return values_; }
  /// Null for an input or an initializer.
  [[nodiscard]] const Node* producer(const std::string& name) const;
  /// A node that has been converted has its inputs as `intervene` left them.
  Call call_of(const Node& node);

  /// It has no key unless it drops anything.
  op::Dropout dropout_of(Call& call);
  struct RunningStatistics {
    op::BatchNorm operation;
    graph::ValueId id;
  };
  /// Nothing unless the node's mean and variance are tensors of the model.
  std::optional<RunningStatistics> running_statistics(const Call& call, BatchNormOptions options);
  [[nodiscard]] const std::vector<NormSite>& norms() const { return norms_; }

 private:
  void convert_node(const Node& node);

  const File& file_;
  const WeightLayout& layout_;
  ImportOptions options_;
  Builder builder_;
  std::map<std::string, Value> values_;
  std::map<std::string, const Node*> producers_;
  std::map<const Node*, std::vector<std::optional<Value>>> inputs_;
  std::map<const Node*, std::size_t> dropouts_;
  std::vector<NormSite> norms_;
  std::size_t statistics_ = 0;
};

/// Throws InputError, with all that are missing, unless Troupe has each operator that the first output needs.
void check_operators(const File& file);

}  // namespace troupe::onnx
