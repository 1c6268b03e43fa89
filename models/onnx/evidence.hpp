#pragma once

// What a file still tells of the model that it was exported from.

#include <optional>
#include <set>

#include "models/onnx/file.hpp"

namespace troupe::onnx {

/// The parameters and buffers that PyTorch's default exporter lists in a file, in the model's order.
struct Signature {
  static std::optional<Signature> of(const Graph& graph);

  [[nodiscard]] bool has_parameter(const std::string& name) const;
  [[nodiscard]] bool has(const std::string& name) const { return order.contains(name); }

  Names parameters;
  Names buffers;
  std::map<std::string, std::size_t> order;
};

/// The name of the PyTorch module that a node came from, which is empty for the root; or nothing if it is not known.
std::optional<std::string> module_of(const Node& node);
/// "MODULE.LEAF"
std::string name_in(const std::string& module, const std::string& leaf);
/// Whether the exporter made the name up, for something that it computed from the model's tensors.
bool is_anonymous(const std::string& name, const File& file);
/// Whether the node is a convolution or a product into which the default exporter has folded a batch norm.
bool has_folded_batch_norm(const Node& node);

/// Whether the node is PyTorch's `detach`, as the default exporter records it.
bool is_detach(const Node& node);
/// The arguments of the PyTorch call that the default exporter made the node from, if it was to that function.
std::optional<Names> arguments_of(const Node& node, const std::string& function);

bool is_uniform(const StoredTensor& tensor);
bool have_same_numbers(const StoredTensor& one, const StoredTensor& other);
/// Whether its numbers are those of a mask or a table of sines, which no training would have left.
bool is_computed(const StoredTensor& tensor);
/// Of a matrix: its one row that is all zeros.
std::optional<std::size_t> zero_row(const StoredTensor& table);

/// The values that the gradient of the first output reaches.
std::set<std::string> reached_by_gradient(const Graph& graph);

}  // namespace troupe::onnx
