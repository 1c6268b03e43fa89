#pragma once

#include <set>

#include "models/onnx/file.hpp"

namespace troupe::onnx {

/// Collects a model's tensors, and the nodes that make of them what a file had stored. Each call returns the name under
/// which a node finds the stored tensor's numbers.
class ModelTensors {
 public:
  explicit ModelTensors(const Graph& graph);

  /// One that is there already, with the same name and numbers, is shared. It is trained if any use says so.
  std::string add(StoredTensor tensor, const std::string& name, bool is_trained);
  /// For what the model does not learn. A large one stays a tensor, so that it does not swell the description.
  std::string add_fixed(const StoredTensor& tensor, bool must_be_known);
  /// For one that cannot be renamed: a trained tensor, or else a constant.
  void add_under_own_name(const StoredTensor& tensor, bool is_trained);
  /// The stored tensor is the transpose of the one that has that name here.
  std::string add_transpose_of(const std::string& name);
  /// Splits input 1, 2 or 3 of a recurrent node into the tensors of PyTorch's layer number `layer`.
  std::string add_recurrent(const StoredTensor& packed, const Node& node, std::size_t input, const std::string& module,
                            std::size_t layer, bool is_trained);

  /// Null if there is none.
  [[nodiscard]] const StoredTensor* find(const std::string& name) const;
  [[nodiscard]] const std::vector<StoredTensor>& all() const { return tensors_; }
  /// Replaces the graph's initializers.
  void move_into(Graph& graph);

 private:
  /// One that no node's output, input of the graph or tensor here has.
  std::string unused_name(const std::string& wanted);
  std::string add_node(Node node);
  std::string add_integers(const Integers& numbers);

  std::vector<StoredTensor> tensors_;
  std::map<std::string, std::size_t> numbers_;
  std::vector<Node> nodes_;
  std::set<std::string> names_;
  std::map<std::string, std::string> constants_;
  std::map<std::string, std::string> transposes_;
};

StoredTensor transposed(const StoredTensor& matrix);

}  // namespace troupe::onnx
