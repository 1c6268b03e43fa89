#pragma once

// How each ONNX operator is made of the Builder's arithmetic. docs/onnx.md lists them.

#include <set>

#include "models/onnx/builder.hpp"

namespace troupe::onnx {

class Importer;

/// One node as its operator sees it. Whatever is missing or of the wrong type is an InputError.
class Call {
 public:
  Call(Importer& of_importer, const Node& of_node, std::vector<std::optional<Value>> of_inputs);

  [[nodiscard]] bool has(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  const Value& operator[](std::size_t input) const;
  [[nodiscard]] Values all() const;

  /// Null if the node lacks it.
  const Attribute* find(const std::string& name, Attribute::Type type);
  std::int64_t integer(const std::string& name, std::int64_t fallback);
  float real(const std::string& name, float fallback);
  std::string text(const std::string& name, const std::string& fallback);
  /// An attribute in older opsets, and that input in later ones.
  std::optional<Integers> integers(const std::string& name, std::size_t input = SIZE_MAX);
  /// Of the first input.
  std::size_t axis(std::int64_t fallback) { return (*this)[0].axis(integer("axis", fallback)); }
  /// Throws InputError unless the attribute is absent or has that value.
  void expect(const std::string& name, std::int64_t only);
  /// Throws InputError if the operator has not asked for an attribute, which might then change the result unseen.
  void check_attributes() const;

  Importer& importer;
  Builder& b;
  const Node& node;
  std::int64_t opset;
  std::vector<std::optional<Value>> inputs;

 private:
  std::set<std::string> asked_;
};

/// What an operator gives: mostly one value.
struct Results : Values {
  Results(Value one) : Values{std::move(one)} {}
  Results(Values all) : Values(std::move(all)) {}
};

struct Operator {
  static constexpr unsigned all = ~0U;
  static constexpr unsigned first = 1;
  static constexpr unsigned none = 0;

  Results (*convert)(Call&);
  /// A bit for each input that the gradient reaches.
  unsigned differentiable = all;
};

using Operators = std::map<std::string, Operator, std::less<>>;

Operators elementwise_operators();
Operators shape_operators();
Operators indexing_operators();
Operators image_operators();
Operators normalizing_operators();
Operators sequence_operators();
Results resize(Call& c);
Results einsum(Call& c);
/// Null if it is not supported.
const Operator* operator_of(const Node& node);

/// Queries, keys and values have the shape [..., positions, depth].
struct AttentionInputs {
  Value queries;
  Value keys;
  Value values;
  double scale = 1;
  /// It is added to the scaled products.
  Value mask = Value::scalar(0);
  bool is_causal = false;
  op::Dropout dropout{};
};

Value attend(Builder& b, const AttentionInputs& attention);

/// If the node ends a layer norm, a smooth activation or an attention that was exported in pieces, the fused result.
std::optional<Value> fuse_pieces(Call& call);

}  // namespace troupe::onnx
