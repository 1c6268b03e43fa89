#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "models/onnx/evidence.hpp"
#include "models/onnx/importer.hpp"

namespace troupe::onnx {
namespace {

using Function = formula::Unary::Kind;
using Binary = Builder::Binary;

template <Function function>
Results unary(Call& c) {
  return c.b.apply({function}, c[0]);
}

/// Products and convolutions absorb these.
template <class Activation, Function function>
Results activation(Call& c) {
  if (!c.b.is_per_sample(c[0])) return c.b.apply({function, 0, std::numeric_limits<float>::infinity()}, c[0]);
  return c.b.apply_to_all(op::Activation{Activation()}, c[0]);
}

template <Binary function>
Results of_all(Call& c) {
  Value result = c[0];
  for (std::size_t i = 1; i < c.inputs.size(); ++i) result = c.b.apply(function, result, c[i]);
  return result;
}

Value is_less(Call& c, std::size_t left) { return c.b.apply(Binary::less, c[left], c[1 - left]); }

Results is_at_most(Call& c, std::size_t left) {
  return c.b.add(is_less(c, left), c.b.apply(Binary::equal, c[0], c[1]));
}

Results cast(Builder& b, const Value& x, Kind kind) {
  if (kind == Kind::truth && x.kind != kind) return b.negation(b.apply(Binary::equal, x, Value::scalar(0)));
  return (kind == Kind::integer && x.kind == Kind::real ? b.apply({Function::truncate}, x) : x).as(kind);
}

Results clip(Call& c) {
  float low = c.real("min", -std::numeric_limits<float>::infinity());
  float high = c.real("max", std::numeric_limits<float>::infinity());
  if (c.has(1)) low = static_cast<float>(c[1].read_one());
  if (c.has(2)) high = static_cast<float>(c[2].read_one());
  return c.b.apply({Function::clip, std::min(low, high), high}, c[0]);
}

Results divide(Call& c) {
  const Value quotient = c.b.apply(Binary::divide, c[0], c[1]);
  return c[0].kind == Kind::real ? quotient : c.b.apply({Function::truncate}, quotient);
}

Results modulo(Call& c) {
  const Value rest = c.b.apply(Binary::remainder, c[0], c[1]);
  if (c.integer("fmod", 0) != 0) return rest;
  // It takes the divisor's sign.
  const Value differs = c.b.apply(Binary::less, c.b.multiply(rest, c[1]), Value::scalar(0));
  return c.b.where(differs, c.b.add(rest, c[1]), rest);
}

Results gelu(Call& c) {
  return c.b.apply({c.text("approximate", "none") == "tanh" ? Function::gelu_tanh : Function::gelu}, c[0]);
}

Results selu(Call& c) {
  return c.b.affine(c.b.apply({Function::elu, c.real("alpha", 1.6732632F)}, c[0]), c.real("gamma", 1.050701F));
}

Results identity(Call& c) {
  if (!is_detach(c.node) || !c.b.learns(c[0])) return c[0];
  const graph::ValueId id = c.b.id_of(c[0], graph::fixed(c[0].shape));
  return Value::whole(c.b.add_node(op::Reshape{c[0].shape, true}, {id})[0], c[0].shape);
}

Results celu(Call& c) {
  const float alpha = c.real("alpha", 1);
  return c.b.affine(c.b.apply({Function::elu, 1}, c.b.affine(c[0], 1 / alpha)), alpha);
}

Results sign(Call& c) {
  const Value zero = Value::scalar(0);
  return c.b.subtract(c.b.apply(Binary::less, zero, c[0]), c.b.apply(Binary::less, c[0], zero)).as(c[0].kind);
}

Results softsign(Call& c) {
  return c.b.apply(Binary::divide, c[0], c.b.affine(c.b.apply({Function::absolute}, c[0]), 1, 1));
}

Results prelu(Call& c) {
  return c.b.where(c.b.apply(Binary::less, Value::scalar(0), c[0]), c[0], c.b.multiply(c[0], c[1]));
}

Results dropout(Call& c) {
  const op::Dropout op = c.importer.dropout_of(c);
  if (!op.key) return Values{c[0], Value::scalar(1, Kind::truth).expanded(c[0].shape)};
  // Each sample draws its own, also of a value that they share.
  const graph::ValueId id = c.b.is_image(c[0]) ? c[0].id : c.b.id_of(c[0], {c[0].shape});
  op::Dropout own = op;
  own.layout = c.b.is_image(c[0]) ? Layout::channels_last : Layout::channels_first;
  return Value::whole(c.b.add_node(own, {id})[0], c[0].shape);
}

}  // namespace

Operators elementwise_operators() {
  constexpr unsigned none = Operator::none;
  constexpr unsigned first = Operator::first;
  return {
      {"Abs", {unary<Function::absolute>}},
      {"Add", {of_all<Binary::add>}},
      {"And", {of_all<Binary::multiply>, none}},
      {"Cast", {[](Call& c) { return cast(c.b, c[0], kind_of(data_type(c.integer("to", 0)))); }}},
      {"CastLike", {[](Call& c) { return cast(c.b, c[0], c[1].kind); }, first}},
      {"Ceil",
       {[](Call& c) -> Results { return c.b.affine(c.b.apply({Function::floor}, c.b.affine(c[0], -1)), -1); }, none}},
      {"Celu", {celu}},
      {"Clip", {clip, first}},
      {"Cos", {unary<Function::cosine>}},
      {"Div", {divide}},
      {"Dropout", {dropout, first}},
      {"Elu", {[](Call& c) -> Results { return c.b.apply({Function::elu, c.real("alpha", 1)}, c[0]); }}},
      {"Equal", {of_all<Binary::equal>, none}},
      {"Erf", {unary<Function::erf>}},
      {"Exp", {unary<Function::exponential>}},
      {"Floor", {unary<Function::floor>, none}},
      {"Gelu", {gelu}},
      {"Greater", {[](Call& c) -> Results { return is_less(c, 1); }, none}},
      {"GreaterOrEqual", {[](Call& c) { return is_at_most(c, 1); }, none}},
      {"HardSigmoid", {[](Call& c) -> Results {
         return c.b.apply({Function::clip, 0, 1}, c.b.affine(c[0], c.real("alpha", 0.2F), c.real("beta", 0.5F)));
       }}},
      {"HardSwish", {unary<Function::hard_swish>}},
      {"Identity", {identity}},
      {"IsNaN", {[](Call& c) -> Results { return c.b.negation(c.b.apply(Binary::equal, c[0], c[0])); }, none}},
      {"LeakyRelu",
       {[](Call& c) -> Results { return c.b.apply({Function::leaky_relu, c.real("alpha", 0.01F)}, c[0]); }}},
      {"Less", {[](Call& c) -> Results { return is_less(c, 0); }, none}},
      {"LessOrEqual", {[](Call& c) { return is_at_most(c, 0); }, none}},
      {"Log", {unary<Function::logarithm>}},
      {"Max", {of_all<Binary::maximum>}},
      {"Min", {of_all<Binary::minimum>}},
      {"Mish", {[](Call& c) -> Results {
         return c.b.multiply(c[0], c.b.apply({Function::tanh}, c.b.apply({Function::softplus}, c[0])));
       }}},
      {"Mod", {modulo}},
      {"Mul", {of_all<Binary::multiply>}},
      {"Neg", {[](Call& c) -> Results { return c.b.affine(c[0], -1); }}},
      {"Not", {[](Call& c) -> Results { return c.b.negation(c[0]); }, none}},
      {"Or", {of_all<Binary::maximum>, none}},
      {"PRelu", {prelu}},
      {"Pow", {[](Call& c) { return cast(c.b, c.b.apply(Binary::power, c[0].as(Kind::real), c[1]), c[0].kind); }}},
      {"Reciprocal", {[](Call& c) -> Results { return c.b.apply(Binary::divide, Value::scalar(1), c[0]); }}},
      {"Relu", {activation<formula::Relu, Function::clip>}},
      {"Selu", {selu}},
      {"Sigmoid", {activation<formula::Sigmoid, Function::sigmoid>}},
      {"Sign", {sign, none}},
      {"Sin", {unary<Function::sine>}},
      {"Softplus", {unary<Function::softplus>}},
      {"Softsign", {softsign}},
      {"Sqrt", {unary<Function::square_root>}},
      {"Sub", {[](Call& c) -> Results { return c.b.subtract(c[0], c[1]); }}},
      {"Sum", {of_all<Binary::add>}},
      {"Swish", {[](Call& c) -> Results {
         const float factor = c.real("alpha", 1);
         return c.b.affine(c.b.apply({Function::silu}, c.b.affine(c[0], factor)), 1 / factor);
       }}},
      {"Tanh", {activation<formula::Tanh, Function::tanh>}},
      {"Where", {[](Call& c) -> Results { return c.b.where(c[0], c[1], c[2]); }, 0b110}},
      {"Xor", {[](Call& c) -> Results { return c.b.negation(c.b.apply(Binary::equal, c[0], c[1])); }, none}},
  };
}

}  // namespace troupe::onnx
