#include "models/cpu/products.hpp"

namespace troupe::cpu {
namespace {

/// No panel straddles two tiles.
constexpr std::size_t widest_panel = 64;
constexpr std::size_t tallest_tile = 3 * block_rows;

Panels right_block(const Factor& right, Range depth, Range columns, const VectorCode& code, Scratch& scratch) {
  float* room = scratch.right.floats(block_depth * (block_columns + most_lanes));
  if (right.patches != nullptr) {
    const std::size_t stride = round_up(columns.size(), code.panel) + most_lanes;
    code.gather_patches(*right.patches, right.matrix.first, depth, columns, {room, stride});
    return {room, stride, code.panel};
  }
  // Short rows of whole panels are as good as packed.
  if (!right.transposed && right.matrix.stride <= widest_panel && columns.size() % code.panel == 0)
    return {right.matrix.at(depth.begin, columns.begin).first, right.matrix.stride, code.panel};
  const Strided<const float> corner =
      right.transposed ? right.matrix.at(columns.begin, depth.begin) : right.matrix.at(depth.begin, columns.begin);
  code.pack(depth.size(), columns.size(), corner, right.transposed, room);
  return {room, code.panel, depth.size() * code.panel};
}

LeftBlock left_block(const Factor& left, Range rows, Range depth, const VectorCode& code, Scratch& scratch) {
  if (left.row_offsets != nullptr) return {left.matrix.first, 0, 0, left.row_offsets + rows.begin, left.column_offsets + depth.begin};
  if (!left.transposed && left.patches == nullptr) return {left.matrix.at(rows.begin, depth.begin).first, left.matrix.stride};
  const Strided<float> room{scratch.left.floats(block_rows * (block_depth + most_lanes)),
                            round_up(depth.size(), most_lanes) + most_lanes};
  if (left.transposed) {
    code.transpose(depth.size(), rows.size(), left.matrix.at(depth.begin, rows.begin), room);
  } else {
    code.gather_patches(*left.patches, left.matrix.first, rows, depth, room);
  }
  return {room.first, room.stride};
}

/// For so few rows, copying the right factor would take longer than the sums. This uses no scratch.
void multiply_few_rows(const Product& product) {
  const VectorCode& code = vector_code();
  Tiling(product.columns, 4 * numbers_in_a_tile / product.depth, most_lanes).for_each([&](Range columns) {
    for (std::size_t row = 0; row < product.rows; ++row) {
      float* result = product.result.at(row, columns.begin).first;
      code.multiply_row(columns.size(), product.depth, product.left.matrix.at(row, 0).first,
                        product.right.matrix.at(columns.begin, 0), result);
      code.finish(1, columns.size(), product.epilogue.from(columns.begin), result, 0, result, 0);
    }
  });
}

}  // namespace

ProductTiles::ProductTiles(const Product& product, bool splits_depth, std::size_t wanted)
    : rows_(product.rows, tallest_tile, 6), columns_(product.columns, block_columns, widest_panel), depth_(product.depth, product.depth) {
  constexpr std::size_t shortest_depth = 512;
  while (count() < wanted && rows_.step() * columns_.step() * depth_.step() >= 2 * terms_in_a_tile) {
    if (splits_depth && depth_.step() >= 2 * shortest_depth) {
      depth_ = {product.depth, divide_up(depth_.step(), 2)};
    } else if (columns_.step() > widest_panel && 2 * columns_.step() > rows_.step()) {
      columns_ = {product.columns, round_up(columns_.step() / 2, widest_panel), widest_panel};
    } else if (rows_.step() >= block_rows) {
      rows_ = {product.rows, divide_up(rows_.step(), 2), 6};
    } else {
      break;
    }
  }
}

void multiply_tile(const Product& product, const ProductTile& tile, Strided<float> to, Addends addends) {
  const VectorCode& code = vector_code();
  Scratch& scratch = Scratch::own();
  constexpr std::size_t most_non_zeros = (block_rows * block_depth) + most_lanes;
  Block block{.columns = tile.columns.size(),
              .non_zeros = scratch.non_zeros.floats(most_non_zeros),
              .places = reinterpret_cast<std::uint32_t*>(scratch.places.floats(most_non_zeros))};
  const Epilogue epilogue = product.epilogue.from(tile.columns.begin);
  const Tiling depths(tile.depth.size(), block_depth, most_lanes);
  const Tiling bands(tile.rows.size(), block_rows, 6);
  for (std::size_t k = 0; k < depths.count(); ++k) {
    const Range depth{tile.depth.begin + depths[k].begin, tile.depth.begin + depths[k].end};
    block.depth = depth.size();
    block.right = right_block(product.right, depth, tile.columns, code, scratch);
    const bool is_last = k + 1 == depths.count();
    block.relu = is_last && epilogue.activation == index_of<formula::Relu>;
    for (std::size_t band = 0; band < bands.count(); ++band) {
      const Range rows = bands[band];
      block.rows = rows.size();
      block.left = left_block(product.left, {tile.rows.begin + rows.begin, tile.rows.begin + rows.end}, depth, code, scratch);
      block.result = to.at(rows.begin, 0);
      block.start = k > 0 ? block.result.to_read() : Strided<const float>{epilogue.bias, 0};
      if (is_last && addends.chosen != 0) block.addends = {addends.first.at(rows.begin, 0), addends.chosen, addends.step};
      code.multiply(block);
      if (is_last && !block.relu && epilogue.activation != index_of<formula::Identity>)
        code.finish(block.rows, block.columns, {nullptr, epilogue.activation}, block.result.first, to.stride, block.result.first, to.stride);
    }
  }
}

void multiply(const Product& product) {
  if (product.rows < 4 && product.right.transposed && !product.left.transposed && product.left.row_offsets == nullptr)
    return multiply_few_rows(product);
  const ProductTiles tiles(product);
  for_each_tile(tiles.count(), [&](std::size_t index) {
    const ProductTile tile = tiles[index];
    multiply_tile(product, tile, product.result.at(tile.rows.begin, tile.columns.begin));
  });
}

void multiply_in_parts(const Product& product, Room& partial_sums) {
  const ProductTiles tiles(product, true);
  const PartialSums sums({product.result.first, product.rows * product.columns}, tiles.parts(), partial_sums);
  for_each_tile(tiles.count(), [&](std::size_t index) {
    const ProductTile tile = tiles[index];
    multiply_tile(product, tile, Strided<float>{sums[tiles.part_of(index)], product.columns}.at(tile.rows.begin, tile.columns.begin));
  });
  sums.add_up();
}

}  // namespace troupe::cpu
