#pragma once

#include "models/graph/graph.hpp"
#include "models/onnx/value.hpp"

namespace troupe::onnx {

/// NumPy's arithmetic on Values. It computes constants at once, and adds nodes to a graph for the rest. Each call
/// throws InputError if the shapes do not fit.
class Builder {
 public:
  using Unary = formula::Unary;
  using Binary = formula::Binary::Kind;

  explicit Builder(graph::Graph& graph) : graph_(graph) {}

  [[nodiscard]] graph::Graph& graph() const { return graph_; }
  std::vector<graph::ValueId> add_node(graph::Operation operation, std::vector<graph::ValueId> inputs);
  /// A value of the graph with those numbers, in the form's shape. It is one for each sample if either of them is.
  graph::ValueId id_of(const Value& value, graph::Value form);
  /// The same for one that the whole batch must share, such as filters.
  graph::ValueId fixed_id_of(const Value& value, const Shape& shape);
  /// The same for a value of the shape [1, channels, height, width].
  graph::ValueId image_id_of(const Value& value);
  [[nodiscard]] bool is_per_sample(const Value& value) const;
  /// Whether it depends on a trained tensor.
  [[nodiscard]] bool learns(const Value& value) const;
  /// Whether it is all of one image whose channels lie last.
  [[nodiscard]] bool is_image(const Value& value) const;

  Value reshape(const Value& x, const Shape& shape);
  Value apply(Unary function, const Value& x);
  /// For an operation that treats all numbers alike.
  Value apply_to_all(graph::Operation operation, const Value& x);
  Value apply(Binary function, const Value& x, const Value& y);
  Value add(const Value& x, const Value& y) { return apply(Binary::add, x, y); }
  Value subtract(const Value& x, const Value& y) { return add(x, affine(y, -1)); }
  Value multiply(const Value& x, const Value& y) { return apply(Binary::multiply, x, y); }
  Value affine(const Value& x, double factor, double addend = 0);
  Value negation(const Value& x) { return affine(x, -1, 1).as(Kind::truth); }
  Value where(const Value& condition, const Value& x, const Value& y);

  // These are in builder_axes.cpp. Reductions leave their axes with the size 1.
  Value concat(Values parts, std::size_t axis);
  Value pad(const Value& x, std::size_t axis, std::size_t before, std::size_t after, const Value& filler);
  /// Indices below 0 count from the end. The row `untrained` gets no gradient.
  Value gather(const Value& x, const Value& indices, std::size_t axis, std::size_t untrained = SIZE_MAX);
  Value sum(const Value& x, const Shape& axes);
  Value mean(const Value& x, const Shape& axes);
  Value reduce(Binary function, Value x, const Shape& axes);
  Value matmul(const Value& x, const Value& y);
  /// Multiplies each line along the axis by the matrix.
  Value map_axis(const Value& x, std::size_t axis, const Value& matrix);
  Value softmax(const Value& x, std::size_t axis);
  /// Over the axes from `first` on. Unless it `centers`, it is an RMS norm.
  Value normalize(const Value& x, std::size_t first, float eps, bool centers);

 private:
  [[nodiscard]] bool is_whole(const Value& value) const;
  /// The graph's own shape for a value, if it is whole, and otherwise the view's.
  [[nodiscard]] graph::Value form_of(const Value& value) const;
  /// The same, with that last dimension.
  [[nodiscard]] graph::Value form_of_rows(const Value& value, std::size_t width) const;
  [[nodiscard]] std::optional<graph::View> with_channels_last(const Value& value, const graph::Value& form) const;
  /// Counts the numbers, so that a small file cannot keep the import busy for long.
  std::vector<double> read(const Value& constant);
  Value fold(Binary function, const Value& x, const Value& y);
  std::optional<Value> apply_with_number(Binary function, const Value& x, double number);
  /// Makes the row the bias of the product that gave x, or the gain or bias of the layer norm that did.
  std::optional<Value> absorb_row(Binary function, const Value& x, const Value& row);
  std::optional<Value> gather_slices(const Value& x, const Value& indices, std::size_t axis);

  graph::Graph& graph_;
  /// By value: the node that gave it, if this added one.
  std::map<graph::ValueId, std::size_t> producers_;
  std::vector<bool> learns_;
  std::size_t numbers_read_ = 0;
};

}  // namespace troupe::onnx
