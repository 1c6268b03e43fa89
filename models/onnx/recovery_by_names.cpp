// Rules for a file without a signature, such as the older exporter's. Only names and numbers say what a tensor was.

#include <algorithm>

#include "models/onnx/recovery_rules.hpp"

namespace troupe::onnx {

// The older exporter keeps one of several equal tensors, and makes the others Identity nodes.
void Recovery::split_identities() {
  std::erase_if(graph_.nodes, [&](const Node& node) {
    const std::string& name = node.outputs[0];
    if (node.op != "Identity" || !stored_.contains(node.input(0)) || name.empty()) return false;
    StoredTensor& copy = stored_[name] = stored_[node.input(0)];
    copy.name = name;
    if (is_real(copy.type) && !is_anonymous(name, file_)) note_copy(copy);
    return true;
  });
}

std::string Recovery::resolve_named(const Use& use) {
  const StoredTensor& tensor = use.tensor;
  const bool is_layers =
      !use.role.empty() || tensor.name.ends_with("weight") || tensor.name.ends_with("bias") || is_recurrent_weight(use);
  const bool may_be_computed = use.role.empty() || use.node.op == "Gather";
  if ((!is_layers && (tensor.size() == 1 || scales_the_input(use.node))) || (may_be_computed && is_computed(tensor)))
    return fixed(use);
  if (file_.producer == "pytorch" && tensor.name.find("bias") == std::string::npos &&
      tensor.name.find("weight") == std::string::npos)
    remarks_.add("trained, so list them in model.frozen if they are buffers", tensor.name);
  if (use.role.empty() || !is_uniform(tensor)) return as_it_is(use);

  // A simplifier merges equal tensors without a trace. A layer that is really used twice has the same matrix there
  // too.
  const std::optional<std::string> module = module_of(use.node);
  const Node* product = product_before(use.node);
  const std::string& matrix = (product != nullptr ? *product : use.node).input(1);
  const bool has_matrix = use.role == "bias" && stored_.contains(matrix) && !is_uniform(stored_.at(matrix));
  std::string layer = module ? without_call_number(*module) : use.node.outputs[0];
  if (has_matrix && !module) layer = matrix;
  const bool is_the_modules = module && (tensor.name.starts_with(layer) || tensor.name.find('.') == std::string::npos);
  if (first_layers_.try_emplace(tensor.name, layer).first->second == layer || is_the_modules) return as_it_is(use);
  if (module) return add_copy(use, name_in(*module, use.role));
  doubts_.add("several layers have these, whose numbers are all equal, so an optimizer may have merged them",
              tensor.name);
  return as_it_is(use);
}

bool Recovery::scales_the_input(const Node& node) const {
  if (node.op != "Sub" && node.op != "Div") return false;
  const auto before = producers_.find(node.input(0));
  const std::string& first =
      before != producers_.end() && before->second->op == "Sub" ? before->second->input(0) : node.input(0);
  return std::ranges::count(graph_.inputs, first, &Port::name) > 0;
}

std::string Recovery::resolve_anonymous(const Use& use) {
  if (is_recurrent_weight(use)) return add_recurrent(use);
  const std::optional<std::string> module = module_of(use.node);
  if (use.node.op == "MatMul" && use.role == "weight") {
    remarks_.add("the exporter has computed these layers' matrices, which are taken for plain weights",
                 module.value_or("").empty() ? use.tensor.name : *module);
    for (auto [each, end] = consumers_.equal_range(use.node.outputs[0]); each != end; ++each) {
      for (const std::string& name : each->second->op == "Add" ? each->second->inputs : Names()) {
        if (stored_.contains(name) && name.ends_with("bias"))
          return add_matrix(use, name.substr(0, name.size() - 4) + "weight");
      }
    }
    return add_matrix(use, module ? name_in(*module, "weight") : use.tensor.name);
  }
  if (use.node.op == "PRelu" && use.input == 1)
    return tensors_->add(use.tensor, name_in(module.value_or(use.tensor.name), "weight"), use.is_reached);
  if (use.role.empty() && (use.tensor.size() == 1 || is_computed(use.tensor))) return fixed(use);
  if (use.is_reached && use.node.op.starts_with("Conv")) {
    doubts_.add(folded_norms, module.value_or(use.tensor.name));
  } else if (use.is_reached) {
    doubts_.add("the exporter has computed these from parameters or from buffers", use.tensor.name);
  }
  return as_it_is(use);
}

}  // namespace troupe::onnx
