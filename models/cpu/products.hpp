#pragma once

#include "models/cpu/tiles.hpp"

namespace troupe::cpu {

/// A row-major matrix, which a product may read as its transpose.
struct Factor {
  Strided<const float> matrix{};
  bool transposed = false;
  /// If it is set, `matrix` points to images, and the factor is their patches. It is then not transposed.
  const Patches* patches = nullptr;
  /// For a left factor: if they are set, each number lies at the sum of its row's offset and its column's.
  const std::size_t* row_offsets = nullptr;
  const std::size_t* column_offsets = nullptr;
  /// For a right factor: `matrix` has panels of the whole depth, which lie its stride apart.
  bool is_packed = false;
};

/// A copy of a right factor in the order in which products read it, for one that serves many. They skip no zeros.
Factor packed(const Factor& right, std::size_t depth, std::size_t columns, ScratchBuffer& room);
/// The same, of what `packed` has written before.
Factor packed_in(const float* panels, std::size_t depth);

/// result (rows x columns) = left (rows x depth) * right (depth x columns), and then the epilogue
struct Product {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  Factor left{};
  Factor right{};
  Strided<float> result{};
  Epilogue epilogue{};
  /// Of the left factor. A tile's bits are the same either way, unless the right factor is not finite.
  bool skips_zeros = false;
  /// As for a `Block`. Several must fit one block's depth, and skip no zeros.
  std::span<const Range> parts{};
};

/// The product, which skips zeros if a sample of the values that its left factor is made of says that this is quicker.
Product skipping_zeros(Product product, std::span<const float> left);

struct ProductTile {
  Range rows;
  /// At most `block_columns`, unless it skips zeros.
  Range columns;
  Range depth;
};

/// Cuts a product into tiles that are as large as they can be, since each copies its share of both factors.
class ProductTiles {
 public:
  /// With `splits_depth`, a small result of long sums is cut along the depth too. That changes its bits.
  /// `products` of this shape share the threads.
  explicit ProductTiles(const Product& product, bool splits_depth = false, std::size_t products = 1);

  [[nodiscard]] std::size_t count() const { return rows_.count() * columns_.count() * depth_.count(); }
  /// The parts of the depth, and the one that a tile is of.
  [[nodiscard]] std::size_t parts() const { return depth_.count(); }
  [[nodiscard]] std::size_t part_of(std::size_t tile) const { return tile / columns_.count() / rows_.count(); }
  ProductTile operator[](std::size_t tile) const {
    return {rows_[tile / columns_.count() % rows_.count()], columns_[tile % columns_.count()], depth_[part_of(tile)]};
  }

 private:
  Tiling rows_;
  Tiling columns_;
  Tiling depth_;
};

/// Writes one tile, with the addends added, to `to`, and not to the product's result. It uses all of the thread's
/// scratch but `sums`.
void multiply_tile(const Product& product, const ProductTile& tile, Strided<float> to, Addends addends = {});
/// Whether `multiply` would copy the right factor into panels.
bool packs_right_factor(const Product& product);
void multiply(const Product& product);
/// For a small result of long sums, whose rows follow one another. It has no epilogue.
void multiply_in_parts(const Product& product, ScratchBuffer& partial_sums);

}  // namespace troupe::cpu
