#pragma once

// A tensor of an ONNX graph while it is imported: a view of numbers that are known, or of a value of Troupe's graph.
// Transposing, slicing and broadcasting change only the view, so most of them never become a kernel.

#include <optional>

#include "models/graph/value.hpp"
#include "models/graph/view.hpp"
#include "models/onnx/file.hpp"

namespace troupe::onnx {

/// Kernels hold all three as floats.
enum class Kind : std::uint8_t { real, integer, truth };

Kind kind_of(DataType type);

struct Value {
  static Value constant(Shape shape, std::vector<double> numbers, Kind kind = Kind::real);
  static Value constant(const StoredTensor& tensor);
  static Value scalar(double number, Kind kind = Kind::real) { return constant({}, {number}, kind); }
  static Value list(const Shape& sizes);
  /// 0, 1, 2 and so on.
  static Value indices(std::size_t count);
  /// All of a value of the graph.
  static Value whole(graph::ValueId id, Shape shape, Kind kind = Kind::real);

  [[nodiscard]] bool is_constant() const { return numbers != nullptr; }
  [[nodiscard]] std::size_t rank() const { return shape.size(); }
  [[nodiscard]] std::size_t size() const { return element_count(shape); }
  [[nodiscard]] graph::View view() const { return graph::View::of(shape, strides, offset); }
  /// A negative one counts from the end. Throws InputError if there is none, with so many `more`.
  [[nodiscard]] std::size_t axis(std::int64_t number, std::size_t more = 0) const;

  // These throw InputError unless it is a constant.
  [[nodiscard]] std::vector<double> read() const;
  [[nodiscard]] Integers read_integers() const;
  [[nodiscard]] double read_one() const;
  /// The number that a constant has everywhere, if it does.
  [[nodiscard]] std::optional<double> uniform() const;

  [[nodiscard]] Value as(Kind other) const;
  [[nodiscard]] Value transposed(const Shape& order) const;
  /// With one axis moved to another place.
  [[nodiscard]] Value moved(std::size_t from, std::size_t to) const;
  /// With its last two axes swapped.
  [[nodiscard]] Value swapped() const { return moved(axis(-1), axis(-2)); }
  [[nodiscard]] Value sliced(std::size_t along, std::size_t first, std::size_t count, std::ptrdiff_t step = 1) const;
  /// One slice, without that axis.
  [[nodiscard]] Value at(std::size_t along, std::size_t index) const;
  /// With a new axis, along which it repeats.
  [[nodiscard]] Value with_axis(std::size_t place, std::size_t count = 1) const;
  /// Broadcast as NumPy does.
  [[nodiscard]] Value expanded(const Shape& to) const;
  /// Without its repetitions, which `expanded` brings back.
  [[nodiscard]] Value compact() const;
  /// Nothing if that takes a copy.
  [[nodiscard]] std::optional<Value> viewed_as(const Shape& other) const;

  Shape shape{};
  graph::Strides strides{};
  std::size_t offset = 0;
  Kind kind = Kind::real;
  std::shared_ptr<const std::vector<double>> numbers{};
  /// Unless it is a constant.
  graph::ValueId id = 0;
  /// Only for a sequence of tensors.
  std::shared_ptr<const std::vector<Value>> items{};
};

using Values = std::vector<Value>;

/// Throws InputError if they do not fit.
Shape broadcast(Shape one, Shape other);
/// The sizes from `first` to before `end`.
Shape part_of(const Shape& shape, std::size_t first, std::size_t end = SIZE_MAX);
Shape joined(Shape first, const Shape& second);
/// Throws InputError if a number is no size.
Shape shape_from(const Integers& sizes);
/// Throws InputError if a constant of so many numbers would be too large.
std::size_t foldable(std::size_t count);

}  // namespace troupe::onnx
