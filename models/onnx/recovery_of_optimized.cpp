// Rules that undo what the default exporter's optimizer has done, by the signature's list of the model's tensors.

#include <algorithm>

#include "models/onnx/operators.hpp"
#include "models/onnx/recovery_rules.hpp"

namespace troupe::onnx {
namespace {

std::string bias_beside(const std::string& weight) {
  return weight.ends_with("weight") ? weight.substr(0, weight.size() - 6) + "bias" : "";
}

}  // namespace

std::string Recovery::weight_of(const Node& node) const {
  const std::string module = module_of(node).value_or("");
  const auto stored = stored_.find(node.input(1));
  const bool packs_three = stored != stored_.end() && stored->second.shape.size() == 2 &&
                           stored->second.shape[1] == 3 * stored->second.shape[0];
  for (const char* leaf : {"weight", node.op == "Gemm" ? "out_proj.weight" : "",
                           node.op == "MatMul" && packs_three ? "in_proj_weight" : ""}) {
    if (signature_->has_parameter(name_in(module, leaf))) return name_in(module, leaf);
  }
  return "";
}

std::string Recovery::listed_name(const Use& use) const {
  const Node* product = product_before(use.node);
  std::string name = name_in(module_of(use.node).value_or(""), use.role);
  if (use.role == "weight") name = weight_of(use.node);
  if (use.role == "bias") name = bias_beside(weight_of(product != nullptr ? *product : use.node));
  return signature_->has(name) && !use.role.empty() ? name : "";
}

std::string Recovery::resolve_optimized(const Use& use) {
  const StoredTensor& tensor = use.tensor;
  const std::string module = module_of(use.node).value_or("");
  const bool is_listed = signature_->has(tensor.name);
  if (has_folded_batch_norm(use.node)) {
    doubts_.add(folded_norms, module);
    return as_it_is(use);
  }
  if (is_recurrent_weight(use) && !is_listed) return add_recurrent(use);
  std::string name = listed_name(use);
  // As for a gain that each block has.
  if (name.empty() && is_listed) name = name_in(module, tensor.name.substr(tensor.name.rfind('.') + 1));
  if (use.node.op == "MatMul" && use.role == "weight" && !is_listed && (!name.empty() || has_transpose(tensor)))
    return add_matrix(use, name);
  if (!is_listed) {
    has_folded_tensors_ = true;
    if (use.is_reached && !use.role.empty() && !is_uniform(tensor) && !is_computed(tensor))
      doubts_.add("the exporter has computed these from parameters or from buffers", tensor.name);
    return fixed(use);
  }
  if (name == tensor.name || !signature_->has(name)) {
    const bool is_a_constant = name != tensor.name && is_uniform(tensor) && !tensor.name.starts_with(module);
    if (use.role.starts_with("running")) return tensors_->add(tensor, tensor.name, false);
    return signature_->has_parameter(tensor.name) && !is_a_constant ? as_it_is(use) : fixed(use);
  }
  // Of merged tensors the first name is kept, and of tied ones the last. Only small ones are merged.
  constexpr std::size_t most_merged = 1024;
  if (is_uniform(tensor) ||
      (signature_->order.at(tensor.name) < signature_->order.at(name) && tensor.size() <= most_merged))
    return signature_->has_parameter(name) || use.role.starts_with("running") ? add_copy(use, name) : fixed(use);
  found_.insert(name);
  return as_it_is(use);
}

bool Recovery::has_transpose(const StoredTensor& tensor) const {
  const StoredTensor matrix = transposed(tensor);
  return !is_uniform(matrix) && std::ranges::any_of(stored_, [&](const auto& other) {
    return signature_->has_parameter(other.first) && have_same_numbers(other.second, matrix);
  });
}

void Recovery::restore_bias(const Node& given, bool is_reached, Node& node) {
  const auto weights = stored_.find(given.input(1));
  const std::string name = bias_beside(weight_of(given));
  if ((given.op != "Gemm" && !given.op.starts_with("Conv")) || !given.input(2).empty() || weights == stored_.end() ||
      weights->second.shape.size() < 2 || !signature_->has_parameter(name) || has_folded_batch_norm(given))
    return;
  const auto attribute = [&](const char* key, std::int64_t fallback) {
    const auto found = given.attributes.find(key);
    return found == given.attributes.end() || found->second.integers.empty() ? fallback : found->second.integers[0];
  };
  const Shape& shape = weights->second.shape;
  const bool has_outputs_first = given.op == "Conv" || attribute("transB", 0) != 0;
  const std::size_t out = foldable(has_outputs_first ? shape[0] : shape[1] * shape_from({attribute("group", 1)})[0]);
  node.inputs.resize(3);
  node.inputs[2] =
      tensors_->add(StoredTensor::of(name, {out}, std::vector<float>(out), weights->second.type), name, is_reached);
  remarks_.add("put back as zeros, which the exporter had dropped", name);
}

void Recovery::find_lost_parameters() {
  if (!doubts_.text().empty()) return;
  std::set<std::string> modules;
  for (const Node& node : nodes_) modules.insert(module_of(node).value_or(""));
  const auto module_in = [](const std::string& name) {
    return name.find('.') == std::string::npos ? "" : name.substr(0, name.rfind('.'));
  };
  const auto is_lost = [&](const std::string& name) {
    return tensors_->find(name) == nullptr && !found_.contains(name);
  };
  for (const std::string& name : signature_->parameters) {
    if (is_lost(name) && (has_folded_tensors_ || modules.contains(module_in(name))))
      doubts_.add("the exporter has folded these parameters into constants, or the model does not use them", name);
  }
  // As with a mask over a layer's matrix.
  for (const std::string& name : signature_->buffers) {
    const std::string matrix = name_in(module_in(name), "weight");
    if (is_lost(name) && !stored_.contains(name) && tensors_->find(matrix) != nullptr &&
        tensors_->find(matrix)->shape.size() > 1)
      doubts_.add("the exporter may have folded these buffers into their layers' weights", name);
  }
}

}  // namespace troupe::onnx
