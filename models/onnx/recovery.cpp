#include "models/onnx/recovery.hpp"

#include <algorithm>
#include <charconv>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "models/onnx/operators.hpp"
#include "models/onnx/recovery_rules.hpp"

namespace troupe::onnx {

std::string Findings::text() const {
  constexpr std::size_t most_named = 8;
  std::string lines;
  for (const auto& [finding, names] : names_) {
    const std::size_t named = std::min(names.size(), most_named);
    lines += fmt::format("{}: {}{}\n", finding,
                         fmt::join(names.begin(), std::next(names.begin(), static_cast<std::ptrdiff_t>(named)), ", "),
                         named < names.size() ? fmt::format(" and {} more", names.size() - named) : "");
  }
  return lines;
}

bool is_recurrent_weight(const Use& use) {
  return (use.node.op == "LSTM" || use.node.op == "GRU" || use.node.op == "RNN") && use.input >= 1 && use.input <= 3;
}

std::string without_call_number(const std::string& module) {
  const std::size_t last = module.find_last_not_of("0123456789");
  return last != std::string::npos && last + 1 < module.size() && module[last] == '_' ? module.substr(0, last) : module;
}

Recovery::Recovery(File file, Names trained)
    : file_(std::move(file)), graph_(file_.graph), signature_(Signature::of(graph_)), trained_(std::move(trained)) {
  for (const StoredTensor& tensor : graph_.initializers) stored_[tensor.name] = tensor;
  is_optimized_ = signature_ && std::ranges::count(graph_.nodes, "Constant", &Node::op) == 0;
  if (!signature_ && file_.producer != own_producer) split_identities();
  nodes_ = graph_.nodes;
  reached_ = reached_by_gradient(graph_);
  for (const Node& node : nodes_) {
    producers_[node.outputs[0]] = &node;
    for (const std::string& input : node.inputs) consumers_.emplace(input, &node);
  }
  tensors_.emplace(graph_);
}

File Recovery::finish() {
  for (const std::string& pattern : trained_) {
    require(std::ranges::any_of(stored_, [&](const auto& each) { return matches_pattern(pattern, each.first); }),
            "model.trained: it has no tensor that matches \"{}\"", pattern);
  }
  const std::vector<bool> needed = graph_.needed_nodes();
  for (std::size_t i = 0; i < nodes_.size(); ++i) recover(nodes_[i], needed[i], graph_.nodes[i]);
  for (const Port& output : graph_.outputs) keep_name(output.name);
  if (is_optimized_) find_lost_parameters();
  for (const std::string& name : has_copies_ ? Names() : equal_matrices_)
    doubts_.add("these equal another layer's matrix, and may be tied to it or a copy", name);
  for (const StoredTensor& tensor : tensors_->all()) {
    if (!tensor.is_trained && !running_.contains(tensor.name)) remarks_.add("not trained", tensor.name);
  }
  tensors_->move_into(graph_);
  graph_.metadata.clear();
  file_.metadata[remarks_key] = remarks_.text();
  file_.metadata[doubts_key] = doubts_.text();
  return std::move(file_);
}

void Recovery::note_copy(const StoredTensor& copy) {
  has_copies_ |= !is_uniform(copy);
  remarks_.add("split from an equal tensor, with which the exporter had merged them", copy.name);
}

void Recovery::keep_name(const std::string& name) {
  const auto found = stored_.find(name);
  if (found == stored_.end()) return;
  const StoredTensor& tensor = found->second;
  const bool is_weight = is_real(tensor.type) && tensor.size() > 1 && (!signature_ || signature_->has_parameter(name));
  tensors_->add_under_own_name(tensor, is_weight && reached_.contains(name));
}

void Recovery::recover(const Node& given, bool is_needed, Node& node) {
  const Operator* known = operator_of(given);
  const bool is_reached =
      std::ranges::any_of(given.outputs, [&](const std::string& each) { return reached_.contains(each); });
  node.metadata.clear();
  if (is_detach(given)) node.metadata[detach_key] = "true";
  if (const auto row = given.metadata.find(padding_row_key); row != given.metadata.end()) node.metadata.insert(*row);
  for (std::size_t i = 0; i < given.inputs.size(); ++i) {
    const auto stored = stored_.find(given.inputs[i]);
    if (stored == stored_.end()) continue;
    const bool has_gradient = is_reached && known != nullptr && !is_detach(given) &&
                              ((known->differentiable >> std::min<std::size_t>(i, 31)) & 1U) != 0;
    const Use use{given, i, stored->second, role_of(given, i, stored->second), has_gradient};
    node.inputs[i] = resolve(use, is_needed);
    if (use.role.starts_with("running")) running_.insert(node.inputs[i]);
    if (given.op == "Gather" && use.role == "weight" && has_gradient) mark_padding(use, node);
  }
  for (const std::string& name : given.attributes.contains("then_branch") ? given.all_inputs() : Names())
    keep_name(name);
  if (is_optimized_) restore_bias(given, is_reached, node);
}

const Node* Recovery::product_before(const Node& sum) const {
  for (const std::string& input : sum.op == "Add" ? sum.inputs : Names()) {
    const auto producer = producers_.find(input);
    if (producer != producers_.end() && producer->second->op == "MatMul") return producer->second;
  }
  return nullptr;
}

std::string Recovery::role_of(const Node& node, std::size_t input, const StoredTensor& tensor) const {
  static const Names roles = {"", "weight", "bias", "running_mean", "running_var"};
  const std::string& op = node.op;
  if (op == "Gather" || op == "MatMul")
    return tensor.shape.size() == 2 && input == (op == "Gather" ? 0U : 1U) ? "weight" : "";
  if (op == "Add") return tensor.shape.size() == 1 && product_before(node) != nullptr ? "bias" : "";
  const bool is_layer = op == "Gemm" || op == "PRelu" || op.starts_with("Conv") || op.ends_with("Normalization");
  return is_layer && input < roles.size() ? roles[input] : "";
}

std::string Recovery::resolve(const Use& use, bool is_needed) {
  const StoredTensor& tensor = use.tensor;
  if (!is_real(tensor.type) || tensor.size() == 0) return tensors_->add_fixed(tensor, true);
  if (is_listed_as_trained(tensor)) return as_it_is(use);
  if (file_.producer == own_producer) return tensors_->add(tensor, tensor.name, tensor.is_trained && use.is_reached);
  if (is_optimized_) return resolve_optimized(use);
  if (use.role.starts_with("running")) return tensors_->add(tensor, tensor.name, false);
  if (signature_) return signature_->has_parameter(tensor.name) ? as_it_is(use) : fixed(use);
  // It may be a size or a scale, which must be known.
  if (is_needed && !reached_.contains(tensor.name)) return tensors_->add_fixed(tensor, true);
  return is_anonymous(tensor.name, file_) ? resolve_anonymous(use) : resolve_named(use);
}

bool Recovery::is_listed_as_trained(const StoredTensor& tensor) const {
  return std::ranges::any_of(trained_,
                             [&](const std::string& pattern) { return matches_pattern(pattern, tensor.name); });
}

std::string Recovery::as_it_is(const Use& use) { return tensors_->add(use.tensor, use.tensor.name, use.is_reached); }

std::string Recovery::fixed(const Use& use) {
  const bool has_own_name = signature_ ? signature_->has(use.tensor.name) : !is_anonymous(use.tensor.name, file_);
  if (has_own_name && !(signature_ && signature_->has_parameter(use.tensor.name)))
    remarks_.add(signature_ ? "not trained" : "not trained, so list them in model.trained if they are parameters",
                 use.tensor.name);
  return tensors_->add_fixed(use.tensor, !use.is_reached);
}

std::string Recovery::add_copy(const Use& use, const std::string& name) {
  StoredTensor copy = use.tensor;
  copy.name = name;
  note_copy(copy);
  return tensors_->add(copy, name, use.is_reached);
}

std::string Recovery::add_matrix(const Use& use, std::string name) {
  const StoredTensor matrix = transposed(use.tensor);
  const auto is_equal = [&](const StoredTensor& each) {
    return have_same_numbers(each, matrix) && !is_uniform(matrix);
  };
  for (const auto& [other, tensor] : stored_) {
    if (other == use.tensor.name || !(signature_ ? signature_->has_parameter(other) : !is_anonymous(other, file_)) ||
        !is_equal(tensor))
      continue;
    if (other != name) remarks_.add("tied again to their transposes, of which the exporter had made copies", other);
    found_.insert(name);
    return tensors_->add_transpose_of(tensors_->add(tensor, other, use.is_reached));
  }
  const auto equal = std::ranges::find_if(tensors_->all(), is_equal);
  if (equal != tensors_->all().end() && name.ends_with(".weight") && !signature_ &&
      equal->name == without_call_number(name.substr(0, name.size() - 7)) + ".weight")
    name = equal->name;
  if (equal != tensors_->all().end() && equal->name != name) equal_matrices_.push_back(name);
  return tensors_->add_transpose_of(tensors_->add(matrix, name, use.is_reached));
}

std::string Recovery::add_recurrent(const Use& use) {
  const std::string module = module_of(use.node).value_or(use.node.outputs[0]);
  // A module's layers have different matrices, and its later calls the same again.
  const std::string first_call =
      signature_ || !recurrent_layers_.contains(without_call_number(module)) ? module : without_call_number(module);
  const auto matrix = stored_.find(use.node.input(2));
  const auto is_same = [&](const StoredTensor* other) {
    return matrix != stored_.end() && have_same_numbers(*other, matrix->second);
  };
  const std::string& own = std::ranges::any_of(recurrent_layers_[first_call], is_same) ? first_call : module;
  std::vector<const StoredTensor*>& layers = recurrent_layers_[own];
  const auto layer = static_cast<std::size_t>(std::ranges::find_if(layers, is_same) - layers.begin());
  if (layer == layers.size() && matrix != stored_.end()) layers.push_back(&matrix->second);
  if (signature_ && use.input == 3 && !signature_->has(name_in(own, "bias_ih_l0"))) return fixed(use);
  return tensors_->add_recurrent(use.tensor, use.node, use.input, own, layer, use.is_reached);
}

// Where the file does not say, a row of zeros tells: PyTorch starts that of a padding_idx so, and leaves it so.
void Recovery::mark_padding(const Use& use, Node& node) {
  if (const std::optional<Names> arguments = arguments_of(use.node, "embedding")) {
    const std::string given = arguments->size() > 2 ? (*arguments)[2] : "";
    std::size_t row = 0;
    if (std::from_chars(given.data(), given.data() + given.size(), row).ec == std::errc())
      node.metadata[padding_row_key] = fmt::to_string(row);
    return;
  }
  if (is_listed_as_trained(use.tensor)) return;
  const std::optional<std::size_t> row = zero_row(use.tensor);
  const auto axis = node.attributes.find("axis");
  if (!row || file_.producer != "pytorch" || (axis != node.attributes.end() && axis->second.integers != Integers{0}))
    return;
  node.metadata[padding_row_key] = fmt::to_string(*row);
  remarks_.add("a row of zeros is taken for the padding, and is not trained unless its table is in model.trained",
               fmt::format("{}[{}]", node.inputs[0], *row));
}

File recovered(File file, Names trained) { return Recovery(std::move(file), std::move(trained)).finish(); }

}  // namespace troupe::onnx
