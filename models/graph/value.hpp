#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "troupe/layers.hpp"

namespace troupe::graph {

enum class Type : std::uint8_t { float32, bfloat16, float64, int32, int64 };

constexpr std::size_t bytes_of(Type type) {
  if (type == Type::bfloat16) return 2;
  return type == Type::float32 || type == Type::int32 ? 4 : 8;
}

/// Where a value lies, and so what its `offset` counts.
enum class Place : std::uint8_t {
  /// In one of the graph's buffers, by number.
  buffer,
  /// In one of the caller's inputs, by number.
  input,
  /// From that element on, in the model's flat vector, in its gradient, in a pass's statistics, or in the graph's
  /// constants.
  weights,
  gradient,
  statistics,
  constants,
};

/// A tensor in a graph.
struct Value {
  /// Channels come first here, whatever the layout in memory.
  Shape shape{};
  Type type = Type::float32;
  /// There is one of that shape for each sample, so a graph serves any size of batch.
  bool per_sample = true;
  Layout layout = Layout::channels_first;
  Place place = Place::buffer;
  std::size_t offset = 0;
  /// Of an input or a parameter: whether the loss is differentiated by it.
  bool wants_gradient = false;
  /// Known from the shapes alone, as for the gradient of a max pooling.
  bool is_mostly_zeros = false;

  [[nodiscard]] std::size_t size() const { return element_count(shape); }
  [[nodiscard]] std::size_t bytes() const { return size() * bytes_of(type); }
  /// From one sample's numbers to the next one's.
  [[nodiscard]] std::size_t sample_stride() const { return per_sample ? size() : 0; }
  /// A sample of one number has one channel.
  [[nodiscard]] std::size_t channels() const { return shape.empty() ? 1 : shape[0]; }
  /// With one channel or one pixel, both layouts put the numbers in the same order.
  [[nodiscard]] bool has_one_layout() const { return channels() == 1 || channels() == size(); }
};

/// An index into a graph's values.
using ValueId = std::size_t;

/// One tensor for the whole batch.
inline Value fixed(Shape shape) { return {.shape = std::move(shape), .per_sample = false}; }

/// A value that a kernel computes, of the other's shape.
inline Value like(const Value& other) { return {.shape = other.shape, .per_sample = other.per_sample}; }

}  // namespace troupe::graph
