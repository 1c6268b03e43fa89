#include "models/onnx/recovery.hpp"

#include <algorithm>
#include <charconv>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "models/onnx/evidence.hpp"
#include "models/onnx/model_tensors.hpp"
#include "models/onnx/operators.hpp"

namespace troupe::onnx {
namespace {

/// Lines that each name some tensors.
class Findings {
 public:
  void add(const std::string& finding, const std::string& name) { names_[finding].insert(name); }

  [[nodiscard]] std::string text() const {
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

bool is_recurrent_weight(const Use& use) {
  return (use.node.op == "LSTM" || use.node.op == "GRU" || use.node.op == "RNN") && use.input >= 1 && use.input <= 3;
}

std::string bias_beside(const std::string& weight) {
  return weight.ends_with("weight") ? weight.substr(0, weight.size() - 6) + "bias" : "";
}

/// The older exporter calls a module's second use "NAME_1".
std::string without_call_number(const std::string& module) {
  const std::size_t last = module.find_last_not_of("0123456789");
  return last != std::string::npos && last + 1 < module.size() && module[last] == '_' ? module.substr(0, last) : module;
}

class Recovery {
 public:
  Recovery(File file, Names trained)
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

  File finish() {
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

 private:
  // The older exporter keeps one of several equal tensors, and makes the others Identity nodes.
  void split_identities() {
    std::erase_if(graph_.nodes, [&](const Node& node) {
      const std::string& name = node.outputs[0];
      if (node.op != "Identity" || !stored_.contains(node.input(0)) || name.empty()) return false;
      StoredTensor& copy = stored_[name] = stored_[node.input(0)];
      copy.name = name;
      if (is_real(copy.type) && !is_anonymous(name, file_)) note_copy(copy);
      return true;
    });
  }

  void note_copy(const StoredTensor& copy) {
    has_copies_ |= !is_uniform(copy);
    remarks_.add("split from an equal tensor, with which the exporter had merged them", copy.name);
  }

  /// For a tensor that a subgraph or the file's outputs name.
  void keep_name(const std::string& name) {
    const auto found = stored_.find(name);
    if (found == stored_.end()) return;
    const StoredTensor& tensor = found->second;
    const bool is_weight =
        is_real(tensor.type) && tensor.size() > 1 && (!signature_ || signature_->has_parameter(name));
    tensors_->add_under_own_name(tensor, is_weight && reached_.contains(name));
  }

  void recover(const Node& given, bool is_needed, Node& node) {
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

  [[nodiscard]] const Node* product_before(const Node& sum) const {
    for (const std::string& input : sum.op == "Add" ? sum.inputs : Names()) {
      const auto producer = producers_.find(input);
      if (producer != producers_.end() && producer->second->op == "MatMul") return producer->second;
    }
    return nullptr;
  }

  [[nodiscard]] std::string role_of(const Node& node, std::size_t input, const StoredTensor& tensor) const {
    static const Names roles = {"", "weight", "bias", "running_mean", "running_var"};
    const std::string& op = node.op;
    if (op == "Gather" || op == "MatMul")
      return tensor.shape.size() == 2 && input == (op == "Gather" ? 0U : 1U) ? "weight" : "";
    if (op == "Add") return tensor.shape.size() == 1 && product_before(node) != nullptr ? "bias" : "";
    const bool is_layer = op == "Gemm" || op == "PRelu" || op.starts_with("Conv") || op.ends_with("Normalization");
    return is_layer && input < roles.size() ? roles[input] : "";
  }

  std::string resolve(const Use& use, bool is_needed) {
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

  [[nodiscard]] bool is_listed_as_trained(const StoredTensor& tensor) const {
    return std::ranges::any_of(trained_,
                               [&](const std::string& pattern) { return matches_pattern(pattern, tensor.name); });
  }

  std::string as_it_is(const Use& use) { return tensors_->add(use.tensor, use.tensor.name, use.is_reached); }

  std::string fixed(const Use& use) {
    const bool has_own_name = signature_ ? signature_->has(use.tensor.name) : !is_anonymous(use.tensor.name, file_);
    if (has_own_name && !(signature_ && signature_->has_parameter(use.tensor.name)))
      remarks_.add(signature_ ? "not trained" : "not trained, so list them in model.trained if they are parameters",
                   use.tensor.name);
    return tensors_->add_fixed(use.tensor, !use.is_reached);
  }

  /// A file that does not say which of its tensors are buffers.
  std::string resolve_named(const Use& use) {
    const StoredTensor& tensor = use.tensor;
    const bool is_layers = !use.role.empty() || tensor.name.ends_with("weight") || tensor.name.ends_with("bias") ||
                           is_recurrent_weight(use);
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
    const bool is_the_modules =
        module && (tensor.name.starts_with(layer) || tensor.name.find('.') == std::string::npos);
    if (first_layers_.try_emplace(tensor.name, layer).first->second == layer || is_the_modules) return as_it_is(use);
    if (module) return add_copy(use, name_in(*module, use.role));
    doubts_.add("several layers have these, whose numbers are all equal, so an optimizer may have merged them",
                tensor.name);
    return as_it_is(use);
  }

  /// Whether the node subtracts a mean from one of the file's inputs, or divides it by a deviation.
  [[nodiscard]] bool scales_the_input(const Node& node) const {
    if (node.op != "Sub" && node.op != "Div") return false;
    const auto before = producers_.find(node.input(0));
    const std::string& first =
        before != producers_.end() && before->second->op == "Sub" ? before->second->input(0) : node.input(0);
    return std::ranges::count(graph_.inputs, first, &Port::name) > 0;
  }

  std::string add_copy(const Use& use, const std::string& name) {
    StoredTensor copy = use.tensor;
    copy.name = name;
    note_copy(copy);
    return tensors_->add(copy, name, use.is_reached);
  }

  /// What the older exporter has computed from the model's tensors.
  std::string resolve_anonymous(const Use& use) {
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

  /// The stored tensor is the transpose of a linear layer's matrix, which may be tied to another tensor.
  std::string add_matrix(const Use& use, std::string name) {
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

  std::string add_recurrent(const Use& use) {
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

  /// The name that the model had for a layer's weight, if the signature lists it.
  [[nodiscard]] std::string weight_of(const Node& node) const {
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

  [[nodiscard]] std::string listed_name(const Use& use) const {
    const Node* product = product_before(use.node);
    std::string name = name_in(module_of(use.node).value_or(""), use.role);
    if (use.role == "weight") name = weight_of(use.node);
    if (use.role == "bias") name = bias_beside(weight_of(product != nullptr ? *product : use.node));
    return signature_->has(name) && !use.role.empty() ? name : "";
  }

  /// The default exporter's optimizer folds, merges and drops tensors. Each node's module says whose they were.
  std::string resolve_optimized(const Use& use) {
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

  [[nodiscard]] bool has_transpose(const StoredTensor& tensor) const {
    const StoredTensor matrix = transposed(tensor);
    return !is_uniform(matrix) && std::ranges::any_of(stored_, [&](const auto& other) {
      return signature_->has_parameter(other.first) && have_same_numbers(other.second, matrix);
    });
  }

  void restore_bias(const Node& given, bool is_reached, Node& node) {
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

  void find_lost_parameters() {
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

  // Where the file does not say, a row of zeros tells: PyTorch starts that of a padding_idx so, and leaves it so.
  void mark_padding(const Use& use, Node& node) {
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

}  // namespace

File recovered(File file, Names trained) { return Recovery(std::move(file), std::move(trained)).finish(); }

}  // namespace troupe::onnx
