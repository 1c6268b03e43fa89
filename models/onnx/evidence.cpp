#include "models/onnx/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "models/onnx/operators.hpp"
#include "models/onnx/recovery.hpp"

namespace troupe::onnx {
namespace {

Names split_at(const std::string& text, char separator) {
  Names parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// The modules from the root inwards, and last the operation. The file has them as a list in Python's notation.
Names scopes_of(const Node& node) {
  const auto listed = node.metadata.find("pkg.torch.onnx.name_scopes");
  const Names parts = listed == node.metadata.end() ? Names() : split_at(listed->second, '\'');
  Names scopes;
  for (std::size_t i = 1; i < parts.size(); i += 2) scopes.push_back(parts[i]);
  return scopes;
}

bool is_mask(const StoredTensor& tensor) {
  bool has_zeros = false;
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    const double number = tensor.at(i);
    if (!std::isfinite(number)) return true;
    if (number != 0 && number != 1 && number > -1e4) return false;
    has_zeros |= number == 0;
  }
  return has_zeros && tensor.shape.size() >= 2 && !is_uniform(tensor);
}

/// Each sine has its cosine beside it, or half a row further on.
bool has_sines_and_cosines(const StoredTensor& tensor) {
  const std::size_t width = tensor.shape.empty() ? 1 : tensor.shape.back();
  const auto pairs_at = [&](std::size_t distance) {
    for (std::size_t i = 0; i < tensor.size(); ++i) {
      if (i / distance % 2 == 0 && std::abs(std::hypot(tensor.at(i), tensor.at(i + distance)) - 1) > 1e-3) return false;
    }
    return true;
  };
  return width % 2 == 0 && tensor.size() >= 16 && !is_uniform(tensor) && (pairs_at(1) || pairs_at(width / 2));
}

}  // namespace

std::optional<Signature> Signature::of(const Graph& graph) {
  const auto text = graph.metadata.find("pkg.torch.export.ExportedProgram.graph_signature");
  if (text == graph.metadata.end()) return std::nullopt;
  // It has "p_fc_weight: PARAMETER target='fc.weight'", or in older versions "PARAMETER: 2>, ..., target='fc.weight'".
  Signature signature;
  const Names parts = split_at(text->second, '\'');
  std::string before;
  for (std::size_t i = 0; i + 1 < parts.size(); i += 2) {
    before += parts[i];
    if (!before.ends_with("target=")) continue;
    const bool is_parameter = before.find("PARAMETER") != std::string::npos;
    const bool is_buffer = before.find("BUFFER") != std::string::npos;
    if ((is_parameter || is_buffer) && signature.order.try_emplace(parts[i + 1], signature.order.size()).second)
      (is_parameter ? signature.parameters : signature.buffers).push_back(parts[i + 1]);
    before.clear();
  }
  return signature;
}

bool Signature::has_parameter(const std::string& name) const { return std::ranges::count(parameters, name) > 0; }

std::optional<std::string> module_of(const Node& node) {
  if (const Names scopes = scopes_of(node); scopes.size() >= 2) return scopes[scopes.size() - 2];
  if (!node.name.starts_with('/')) return std::nullopt;
  // The older exporter has "/layer1/layer1.0/conv1/Conv", and marks a module's later calls as in "conv1_1".
  const Names parts = split_at(node.name, '/');
  std::string module;
  for (std::size_t i = 1; i + 1 < parts.size(); ++i) {
    if (!parts[i + 1].starts_with(parts[i] + ".")) module = name_in(module, parts[i]);
  }
  return module;
}

std::string name_in(const std::string& module, const std::string& leaf) {
  return module.empty() ? leaf : module + "." + leaf;
}

bool is_anonymous(const std::string& name, const File& file) {
  return name.starts_with("onnx::") ||
         (file.producer == "pytorch" && name.find_first_not_of("0123456789") == std::string::npos);
}

bool has_folded_batch_norm(const Node& node) {
  const Names scopes = scopes_of(node);
  return (node.op.starts_with("Conv") || node.op == "Gemm") && !scopes.empty() &&
         scopes.back().find("batch_norm") != std::string::npos;
}

std::optional<Names> arguments_of(const Node& node, const std::string& function) {
  // It has "... call_function[target=torch.ops.aten.embedding.default](args = (%weight, %x, 0), kwargs = {})".
  const auto call = node.metadata.find("pkg.torch.onnx.fx_node");
  const std::string opening = "torch.ops.aten." + function + ".default](args = (";
  const std::size_t found = call == node.metadata.end() ? std::string::npos : call->second.find(opening);
  if (found == std::string::npos) return std::nullopt;
  std::string arguments = split_at(call->second.substr(found + opening.size()) + ")", ')')[0];
  std::erase(arguments, ' ');
  return split_at(arguments, ',');
}

bool is_detach(const Node& node) {
  return node.op == "Identity" &&
         (node.metadata.contains(detach_key) || arguments_of(node, "detach") || arguments_of(node, "detach_"));
}

bool is_uniform(const StoredTensor& tensor) {
  const std::string_view bytes = tensor.bytes.view;
  return bytes.empty() || bytes.starts_with(bytes.substr(bytes_of(tensor.type)));
}

bool have_same_numbers(const StoredTensor& one, const StoredTensor& other) {
  return one.type == other.type && one.shape == other.shape && one.bytes.view == other.bytes.view;
}

bool is_computed(const StoredTensor& tensor) { return is_mask(tensor) || has_sines_and_cosines(tensor); }

std::optional<std::size_t> zero_row(const StoredTensor& table) {
  Shape rows;
  for (std::size_t row = 0; row < table.shape[0] && rows.size() < 2; ++row) {
    std::size_t zeros = 0;
    while (zeros < table.shape[1] && table.at((row * table.shape[1]) + zeros) == 0) ++zeros;
    if (zeros == table.shape[1]) rows.push_back(row);
  }
  return rows.size() == 1 && table.shape[0] > 1 ? std::optional(rows[0]) : std::nullopt;
}

std::set<std::string> reached_by_gradient(const Graph& graph) {
  std::set reached = {graph.outputs[0].name};
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    const Operator* known = operator_of(node);
    if (known == nullptr || is_detach(node) ||
        std::ranges::none_of(node.outputs, [&](const std::string& each) { return reached.contains(each); }))
      continue;
    const Names inputs = node.op == "If" ? node.all_inputs() : node.inputs;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      if (!inputs[k].empty() && ((known->differentiable >> std::min<std::size_t>(k, 31)) & 1U) != 0)
        reached.insert(inputs[k]);
    }
  }
  return reached;
}

}  // namespace troupe::onnx
