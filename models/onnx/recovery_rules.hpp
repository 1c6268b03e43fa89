#pragma once

// What `recovered` works with. The rules for each kind of file have a source of their own.

#include <set>

#include "models/onnx/evidence.hpp"
#include "models/onnx/model_tensors.hpp"

namespace troupe::onnx {

/// Lines that each name some tensors.
class Findings {
 public:
  void add(const std::string& finding, const std::string& name) { names_[finding].insert(name); }
  [[nodiscard]] std::string text() const;

 private:
  std::map<std::string, std::set<std::string>> names_;
};

/// One input of a node that is an initializer.
struct Use {
  const Node& node;
  std::size_t input;
  const StoredTensor& tensor;
  /// "weight", "bias", "running_mean" or "running_var", if the node is a layer that has such a tensor.
  std::string role;
  bool is_reached;
};

bool is_recurrent_weight(const Use& use);
/// The older exporter calls a module's second use "NAME_1".
std::string without_call_number(const std::string& module);

/// Each `resolve` and `add` returns the name that the node is to use for the tensor.
class Recovery {
 public:
  Recovery(File file, Names trained);
  File finish();

 private:
  void note_copy(const StoredTensor& copy);
  /// For a tensor that a subgraph or the file's outputs name.
  void keep_name(const std::string& name);
  void recover(const Node& given, bool is_needed, Node& node);
  [[nodiscard]] const Node* product_before(const Node& sum) const;
  [[nodiscard]] std::string role_of(const Node& node, std::size_t input, const StoredTensor& tensor) const;
  std::string resolve(const Use& use, bool is_needed);
  [[nodiscard]] bool is_listed_as_trained(const StoredTensor& tensor) const;
  std::string as_it_is(const Use& use);
  std::string fixed(const Use& use);
  std::string add_copy(const Use& use, const std::string& name);
  /// The stored tensor is the transpose of a linear layer's matrix, which may be tied to another tensor.
  std::string add_matrix(const Use& use, std::string name);
  std::string add_recurrent(const Use& use);
  void mark_padding(const Use& use, Node& node);

  // For files without a signature.
  void split_identities();
  /// A file that does not say which of its tensors are buffers.
  std::string resolve_named(const Use& use);
  /// Whether the node subtracts a mean from one of the file's inputs, or divides it by a deviation.
  [[nodiscard]] bool scales_the_input(const Node& node) const;
  /// What the older exporter has computed from the model's tensors.
  std::string resolve_anonymous(const Use& use);

  // For files that the default exporter has optimized.
  /// The name that the model had for a layer's weight, if the signature lists it.
  [[nodiscard]] std::string weight_of(const Node& node) const;
  [[nodiscard]] std::string listed_name(const Use& use) const;
  /// The default exporter's optimizer folds, merges and drops tensors. Each node's module says whose they were.
  std::string resolve_optimized(const Use& use);
  [[nodiscard]] bool has_transpose(const StoredTensor& tensor) const;
  void restore_bias(const Node& given, bool is_reached, Node& node);
  void find_lost_parameters();

  static constexpr const char* folded_norms =
      "the exporter has folded batch norms or weight norms into the layers' weights";

  File file_;
  Graph& graph_;
  std::optional<Signature> signature_;
  Names trained_;
  bool is_optimized_ = false;
  std::map<std::string, StoredTensor> stored_;
  /// As the file has them.
  std::vector<Node> nodes_;
  std::map<std::string, const Node*> producers_;
  std::multimap<std::string, const Node*> consumers_;
  std::set<std::string> reached_;

  std::optional<ModelTensors> tensors_;
  Findings remarks_;
  Findings doubts_;
  /// Parameters that are another tensor's second name.
  std::set<std::string> found_;
  std::set<std::string> running_;
  std::map<std::string, std::string> first_layers_;
  std::map<std::string, std::vector<const StoredTensor*>> recurrent_layers_;
  Names equal_matrices_;
  /// Some layers began as copies of others, as those of PyTorch's TransformerEncoder do.
  bool has_copies_ = false;
  bool has_folded_tensors_ = false;
};

}  // namespace troupe::onnx
