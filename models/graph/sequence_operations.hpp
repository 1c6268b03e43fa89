#pragma once

// What transformers and recurrent networks are made of. A row is a value's last dimension.

#include "models/cells.hpp"
#include "models/graph/attention_heads.hpp"
#include "models/graph/dense_operations.hpp"

namespace troupe::op {

/// (gradient, x, moments, [gain]) -> the gradients of (x, [gain, bias])
struct LayerNormGradient {
  bool centers = true;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) {
    return in.size() > 3 ? Outputs{like(in[0]), like(in[3]), like(in[3])} : Outputs{like(in[0])};
  }
};

/// (x, [gain], [bias]) -> (each row normalized, its moments: the mean and 1 / the deviation)
struct LayerNorm {
  float eps = 1e-5F;
  /// Otherwise it is an RMS norm, which takes the mean to be 0.
  bool centers = true;
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] static Outputs outputs(Inputs in) {
    const std::size_t width = in[0].shape.at(in[0].shape.size() - 1);
    for (const Value& each : in.subspan(1)) expect_shape("layer_norm", each, {width});
    return {like(in[0]), {{in[0].size() / width, 2}}};
  }
  void differentiate(auto& d) const {
    std::vector taken = {d.grad(), d.input(0), d.output(1)};
    if (d.inputs() > 1) taken.push_back(d.input(1));
    const std::vector<ValueId> grads = d.add(LayerNormGradient{centers}, taken);
    for (std::size_t i = 0; i < d.inputs(); ++i) d.give(i, grads[i]);
  }
};

/// (gradient, the softmax's output) -> the gradient of its input
struct SoftmaxGradient {
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
};

/// (x) -> each row's softmax
struct Softmax {
  static constexpr Layout layout = Layout::channels_first;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
  static void differentiate(auto& d) { d.give(0, SoftmaxGradient{}, {d.grad(), d.output(0)}); }
};

/// (x, y) -> the product of each pair of their matrices. Both have the shape [matrices, rows, columns].
struct MatrixProducts {
  bool transposes_x = false;
  bool transposes_y = false;
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    const Shape& x = in[0].shape;
    const std::size_t depth = x.at(transposes_x ? 1 : 2);
    const std::size_t columns = in[1].shape.at(transposes_y ? 1 : 2);
    expect_shape("matrix_products", in[1], transposes_y ? Shape{x[0], columns, depth} : Shape{x[0], depth, columns});
    return {{.shape = {x[0], x.at(transposes_x ? 2 : 1), columns}, .per_sample = in[0].per_sample}};
  }
  void differentiate(auto& d) const {
    transposes_x ? d.give(0, MatrixProducts{transposes_y, true}, {d.input(1), d.grad()})
                 : d.give(0, MatrixProducts{false, !transposes_y}, {d.grad(), d.input(1)});
    transposes_y ? d.give(1, MatrixProducts{true, transposes_x}, {d.grad(), d.input(0)})
                 : d.give(1, MatrixProducts{!transposes_x, false}, {d.input(0), d.grad()});
  }
};

/// What both directions of an attention have. Its inputs are the queries, keys and values, or one that packs them,
/// and perhaps a mask, which is added to the scaled products and has no gradient.
struct Attending {
  graph::Heads heads;
  /// Of the softmax's output.
  Dropout dropout{};

  [[nodiscard]] std::size_t sources() const { return heads.is_packed ? 1 : 3; }
  [[nodiscard]] std::size_t input_of(graph::Heads::Part part) const {
    return heads.is_packed ? 0 : static_cast<std::size_t>(part);
  }
};

/// (the attention's inputs..., its output, its moments, gradient) -> the gradients of its sources
struct AttentionGradient : Attending {
  [[nodiscard]] Outputs outputs(Inputs in) const {
    return heads.is_packed ? Outputs{like(in[0])} : Outputs{like(in[0]), like(in[1]), like(in[2])};
  }
};

/// (sources..., [mask]) -> (a row for each query with all heads' outputs, moments)
///
/// The moments are each softmax's highest input and 1 / its total, from which the gradient computes it again. So
/// memory grows with the length, and not with its square. A query that sees only minus infinity gives zeros.
struct Attention : Attending {
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    using enum graph::Heads::Part;
    for (const auto part : {query, key, value})
      expect_shape("attention", in[input_of(part)], {part == query ? heads.queries : heads.keys, heads.stride(part)});
    if (in.size() > sources()) expect_shape("attention", {{in.back().size()}}, {heads.mask_size()});
    return {{{heads.queries, heads.output_stride()}}, {{heads.count, heads.queries, 2}}};
  }
  void differentiate(auto& d) const {
    std::vector<ValueId> taken(d.inputs());
    for (std::size_t i = 0; i < taken.size(); ++i) taken[i] = d.input(i);
    taken.insert(taken.end(), {d.output(0), d.output(1), d.grad()});
    const std::vector<ValueId> grads = d.add(AttentionGradient{*this}, taken);
    for (std::size_t i = 0; i < sources(); ++i) d.give(i, grads[i]);
  }
};

/// (the gradients of the outputs and of the last state, previous, saved, weights, is_active) -> the gradients of (the
/// gates from the input, the gates from the state, the first state)
struct RecurrenceGradient {
  formula::Cell cell;
  bool reverses = false;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    const Value gates{{in[0].shape[0], cell.gates()}};
    return {gates, gates, like(in[1])};
  }
};

/// (each position's gates from the input, weights, bias, the first state, is_active) -> (each position's output, the
/// last state, previous, saved). `formula::CellStep` says what they are. The weights and bias are the hidden state's.
struct Recurrence {
  formula::Cell cell;
  /// It goes from the last position to the first.
  bool reverses = false;
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    const std::size_t length = in[4].size();
    expect_shape("recurrence", in[0], {length, cell.gates()});
    expect_shape("recurrence", in[1], {cell.gates(), cell.width});
    expect_shape("recurrence", in[2], {cell.gates()});
    expect_shape("recurrence", in[3], {cell.state()});
    return {{{length, cell.width}}, like(in[3]), {{length, cell.width}}, {{length, cell.saved()}}};
  }
  void differentiate(auto& d) const {
    const std::vector<ValueId> grads = d.add(RecurrenceGradient{cell, reverses},
                                             {d.grad(0), d.grad(1), d.output(2), d.output(3), d.input(1), d.input(4)});
    d.give(0, grads[0]);
    d.give(1, OuterProducts{}, {grads[1], d.output(2)});
    d.give(2, ColumnSums{cell.gates()}, {grads[1]});
    d.give(3, grads[2]);
  }
};

}  // namespace troupe::op
