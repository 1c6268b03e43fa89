#pragma once

// How kernels cut their work, and the memory that they work in.

#include "core/floats.hpp"
#include "core/range.hpp"
#include "core/tile_pool.hpp"
#include "models/cpu/vector_code.hpp"

namespace troupe::cpu {

/// A pass over fewer numbers is done before another thread could join in.
constexpr std::size_t numbers_in_a_tile = 16384;
/// The same for multiply-adds.
constexpr std::size_t terms_in_a_tile = 1U << 19U;
/// Where more tiles would each be slower, a kernel stops at so many.
constexpr std::size_t enough_tiles = 8;

/// Cuts a length into nearly equal parts of at most about `most`, which are multiples of `unit`.
class Tiling {
 public:
  Tiling(std::size_t size, std::size_t most, std::size_t unit = 1)
      : size_(size),
        step_(size == 0 ? 1 : round_up(divide_up(size, divide_up(size, std::max<std::size_t>(most, 1))), unit)) {}

  [[nodiscard]] std::size_t count() const { return divide_up(size_, step_); }
  [[nodiscard]] std::size_t step() const { return step_; }
  Range operator[](std::size_t index) const { return {index * step_, std::min((index + 1) * step_, size_)}; }

  /// Calls `body(range)` for each part, on the pool's threads.
  template <class Body>
  void for_each(const Body& body) const {
    for_each_tile(count(), [&](std::size_t index) { body((*this)[index]); });
  }

 private:
  std::size_t size_;
  std::size_t step_;
};

inline Tiling tiles_of_numbers(std::size_t count) { return {count, numbers_in_a_tile, most_lanes}; }
inline Tiling tiles_of_rows(std::size_t rows, std::size_t width) {
  return {rows, numbers_in_a_tile / std::max<std::size_t>(width, 1)};
}

/// Uninitialized memory that grows but never shrinks, so that a steady step allocates none.
class ScratchBuffer {
 public:
  /// What it held before may be lost.
  float* floats(std::size_t count) {
    if (memory_.size() < count) {
      memory_ = {};
      memory_ = Floats::allocate(count);
    }
    return memory_.data();
  }
  std::byte* bytes(std::size_t count) { return reinterpret_cast<std::byte*>(floats(divide_up(count, sizeof(float)))); }
  [[nodiscard]] const void* data() const { return memory_.data(); }

 private:
  Floats memory_;
};

/// What all tiles of a call may share while it runs.
struct Workspace {
  ScratchBuffer filters;
  ScratchBuffer transformed;
  ScratchBuffer offsets;
  ScratchBuffer partial_sums;
};

/// What a tile may use while it runs.
struct Scratch {
  ScratchBuffer left;
  ScratchBuffer right;
  ScratchBuffer non_zeros;
  ScratchBuffer places;
  ScratchBuffer begins;
  ScratchBuffer sums;

  /// A chain's tile has these, since its nodes' kernels use the others.
  struct {
    Workspace workspace;
    ScratchBuffer passed;
    ScratchBuffer sums;
  } chain;

  /// The calling thread's.
  static Scratch& own();
  /// Makes this the calling thread's, or with null its usual one again.
  static void lend(Scratch* scratch);
  /// Makes room for the largest tile of a product or a convolution. It costs only the pages that come to be used.
  void reserve();
};

/// A sum whose parts different tiles compute. They are added in their order.
class PartialSums {
 public:
  PartialSums(std::span<float> total, std::size_t parts, ScratchBuffer& room)
      : total_(total), parts_(parts), others_(room.floats((parts - 1) * total.size())) {}

  float* operator[](std::size_t part) const {
    return part == 0 ? total_.data() : others_ + ((part - 1) * total_.size());
  }
  void add_up() const;

 private:
  std::span<float> total_;
  std::size_t parts_;
  float* others_;
};

/// Transposes each of `count` matrices of rows x columns.
void transpose_each(std::size_t count, std::size_t rows, std::size_t columns, const float* from, float* to);

}  // namespace troupe::cpu
