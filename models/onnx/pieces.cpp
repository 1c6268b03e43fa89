// Exporters write a layer norm, a GELU or an attention as many small nodes. Each is recognized at its last node, by
// walking back from there, and becomes one operation. The pieces are pruned, unless something else takes them.

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/onnx/evidence.hpp"
#include "models/onnx/importer.hpp"

namespace troupe::onnx {
namespace {

class Pieces {
 public:
  explicit Pieces(Call& call) : importer_(call.importer), b_(call.b) {}

  /// (x - mean) / sqrt(mean of the squares + eps), and the same without a mean.
  std::optional<Value> layer_norm(const Node& last) {
    const Node* root = last.op == "Div" ? source(last.input(1), "Sqrt") : nullptr;
    const Node* sum = root == nullptr ? nullptr : source(root->input(0), "Add");
    const auto [variance, eps] = sum == nullptr ? Scaled() : beside_number(*sum);
    const Node* power = source(mean_of_last_axis(variance), "Pow");
    if (power == nullptr || power->input(0) != last.input(0) || number_in(power->input(1)) != 2.0) return std::nullopt;
    const Node* centered = source(last.input(0), "Sub");
    const bool centers = centered != nullptr && mean_of_last_axis(centered->input(1)) == centered->input(0);
    const Value x = importer_.value(centers ? centered->input(0) : last.input(0));
    return b_.normalize(x, x.axis(-1), static_cast<float>(eps), centers);
  }

  /// The nodes' own arithmetic on some numbers tells the function, in whatever order they multiply.
  std::optional<Value> smooth_activation(const Node& last) {
    using enum formula::Unary::Kind;
    const Value probes = Value::constant({11}, {-1000, -30, -4, -2.5, -1, -0.25, 0.5, 1.5, 3.5, 30, 1000});
    for (const std::string& root : factors_of(last, 2)) {
      int budget = 40;
      const std::optional<Value> found = evaluate(last, root, probes, budget);
      if (!found || found->shape != probes.shape ||
          importer_.value(root).shape !=
              broadcast(importer_.value(last.input(0)).shape, importer_.value(last.input(1)).shape))
        continue;
      const auto is_close = [](double one, double other) {
        return std::abs(one - other) <= 2e-6 * (1 + std::abs(other));
      };
      for (const formula::Unary::Kind kind : {gelu, gelu_tanh, silu, hard_swish}) {
        if (std::ranges::equal(found->read(), b_.apply({kind}, probes).read(), is_close))
          return b_.apply({kind}, importer_.value(root));
      }
    }
    return std::nullopt;
  }

  /// softmax(queries keys * scale + mask) values
  std::optional<Value> attention(const Node& last) {
    AttentionInputs inputs{.queries = {}, .keys = {}, .values = importer_.call_of(last)[1]};
    std::string name = last.input(0);
    if (const Node* dropout = source(name, "Dropout")) {
      Call call = importer_.call_of(*dropout);
      inputs.dropout = importer_.dropout_of(call);
      name = dropout->input(0);
    }
    // This gives zeros for a query that sees nothing, as the operation does.
    if (const Node* guard = source(name, "Where"); guard != nullptr && number_in(guard->input(1)) == 0.0) {
      const Node* test = source(guard->input(0), "IsNaN");
      if (test != nullptr && test->input(0) == guard->input(2)) name = guard->input(2);
    }
    const Node* softmax = source(name, "Softmax");
    if (softmax == nullptr) return std::nullopt;
    Call call = importer_.call_of(*softmax);
    if (call.axis(call.opset < 13 ? 1 : -1) + 1 != call[0].rank()) return std::nullopt;
    const Node* product = scores_before(softmax->input(0), inputs);
    if (product == nullptr || b_.learns(inputs.mask)) return std::nullopt;
    inputs.queries = unscaled(product->input(0), inputs.scale);
    const Value transposed_keys = unscaled(product->input(1), inputs.scale);
    if (std::min({inputs.queries.rank(), transposed_keys.rank(), inputs.values.rank()}) < 2 ||
        !b_.is_per_sample(inputs.queries) || !b_.is_per_sample(transposed_keys) ||
        importer_.value(product->outputs[0]).shape != call[0].shape)
      return std::nullopt;
    inputs.keys = transposed_keys.swapped();
    return attend(b_, inputs);
  }

 private:
  struct Scaled {
    std::string name;
    double number = 0;
  };

  /// The node of that operator that gave the value, through any that change nothing; or null.
  [[nodiscard]] const Node* source(const std::string& name, std::string_view op) const {
    const Node* node = importer_.producer(name);
    while (node != nullptr && (node->op == "Identity" || node->op == "Cast") && !is_detach(*node) &&
           importer_.value(node->input(0)).kind == Kind::real && importer_.value(name).kind == Kind::real)
      node = importer_.producer(node->input(0));
    return node != nullptr && node->op == op ? node : nullptr;
  }

  [[nodiscard]] std::optional<double> number_in(const std::string& name) const {
    const Value value = importer_.value(name);
    return value.size() == 1 ? value.uniform() : std::nullopt;
  }

  /// Of a node whose inputs may change places: the one beside a plain number, or no name.
  [[nodiscard]] Scaled beside_number(const Node& node) const {
    for (std::size_t i = 0; i < 2 && node.inputs.size() == 2; ++i) {
      const std::optional<double> number = number_in(node.input(i));
      if (number && importer_.value(node.input(i)).rank() <= importer_.value(node.input(1 - i)).rank())
        return {node.input(1 - i), *number};
    }
    return {};
  }

  /// What the value is a multiple of, or no name.
  [[nodiscard]] Scaled factor_in(const std::string& name) const {
    if (const Node* node = source(name, "Mul")) return beside_number(*node);
    const Node* node = source(name, "Div");
    const Scaled divided = node == nullptr ? Scaled() : beside_number(*node);
    return node != nullptr && divided.name == node->input(0) ? Scaled{divided.name, 1 / divided.number} : Scaled();
  }

  Value unscaled(const std::string& name, double& scale) const {
    const Scaled own = factor_in(name);
    scale *= own.name.empty() ? 1 : own.number;
    return importer_.value(own.name.empty() ? name : own.name);
  }

  /// What the value is the mean of, or no name.
  [[nodiscard]] std::string mean_of_last_axis(const std::string& name) const {
    const Node* node = source(name, "ReduceMean");
    if (node == nullptr) return "";
    Shape shape = importer_.value(node->input(0)).shape;
    if (!shape.empty()) shape.back() = 1;
    return !shape.empty() && importer_.value(name).shape == shape ? node->input(0) : "";
  }

  [[nodiscard]] Names factors_of(const Node& node, int depth) const {
    Names factors = node.inputs.size() == 2 ? node.inputs : Names();
    for (const std::string& name : Names(factors)) {
      const Node* inner = depth > 0 ? source(name, "Mul") : nullptr;
      if (inner != nullptr) std::ranges::move(factors_of(*inner, depth - 1), std::back_inserter(factors));
    }
    std::erase_if(factors, [&](const std::string& name) { return !b_.is_per_sample(importer_.value(name)); });
    return factors;
  }

  /// The node's output if `root` had those numbers. Nothing if it depends on more, or on too many nodes.
  std::optional<Value> evaluate(const Node& node, const std::string& root, const Value& probes, int& budget) {
    static const std::set<std::string> smooth = {"Add", "Div", "Erf", "HardSigmoid", "Mul", "Pow", "Sigmoid", "Tanh"};
    if (--budget < 0 || !smooth.contains(node.op)) return std::nullopt;
    std::vector<std::optional<Value>> inputs;
    for (const std::string& name : node.inputs) {
      const Node* producer = importer_.producer(name);
      if (const std::optional<double> number = number_in(name); name == root || number) {
        inputs.emplace_back(name == root ? probes : Value::scalar(*number));
      } else if (producer == nullptr || !inputs.emplace_back(evaluate(*producer, root, probes, budget))) {
        return std::nullopt;
      }
    }
    Call call(importer_, node, std::move(inputs));
    return operator_of(node)->convert(call)[0];
  }

  /// A number so low that its key has no weight, whatever its product.
  [[nodiscard]] bool hides_keys(const std::string& filler, const Value& condition) const {
    const double number = number_in(filler).value_or(0);
    // With a finite one, a query whose keys are all hidden would still get a gradient.
    const bool is_the_same_for_each_query = condition.rank() < 2 || condition.compact().shape[condition.axis(-2)] == 1;
    return number == -std::numeric_limits<double>::infinity() ||
           (number <= -1e9 && (condition.is_constant() || is_the_same_for_each_query));
  }

  /// The product that the scores come from, through factors and masks, which it puts into `inputs`; or null.
  const Node* scores_before(std::string name, AttentionInputs& inputs) {
    for (int left = 6; left > 0; --left) {
      if (const Node* product = source(name, "MatMul")) return product;
      if (const Scaled own = factor_in(name); !own.name.empty()) {
        inputs.scale *= own.number;
        name = own.name;
      } else if (const Node* sum = source(name, "Add"); sum != nullptr && sum->inputs.size() == 2) {
        const std::size_t scores = b_.learns(importer_.value(sum->input(0))) ||
                                           source(sum->input(0), "MatMul") != nullptr ||
                                           !factor_in(sum->input(0)).name.empty()
                                       ? 0
                                       : 1;
        inputs.mask = b_.add(inputs.mask, b_.affine(importer_.call_of(*sum)[1 - scores], inputs.scale));
        name = sum->input(scores);
      } else if (const Node* choice = source(name, "Where")) {
        const Value condition = importer_.call_of(*choice)[0];
        const std::size_t filler = number_in(choice->input(1)) ? 1 : 2;
        if (!hides_keys(choice->input(filler), condition) || inputs.scale <= 0) return nullptr;
        const Value hidden = Value::scalar(*number_in(choice->input(filler)) * inputs.scale);
        inputs.mask =
            b_.add(inputs.mask, b_.where(filler == 1 ? condition : b_.negation(condition), hidden, Value::scalar(0)));
        name = choice->input(3 - filler);
      } else {
        break;
      }
    }
    return nullptr;
  }

  Importer& importer_;
  Builder& b_;
};

}  // namespace

std::optional<Value> fuse_pieces(Call& call) {
  const Node& node = call.node;
  if (node.inputs.size() != 2 || !call.has(0) || !call.has(1)) return std::nullopt;
  if (!call.b.is_per_sample(call[0]) && !call.b.is_per_sample(call[1])) return std::nullopt;
  if (node.op == "Div") return Pieces(call).layer_norm(node);
  if (node.op == "Mul") return Pieces(call).smooth_activation(node);
  return node.op == "MatMul" ? Pieces(call).attention(node) : std::nullopt;
}

}  // namespace troupe::onnx
