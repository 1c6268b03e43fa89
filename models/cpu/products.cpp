#include "models/cpu/products.hpp"

namespace troupe::cpu {
namespace {

/// No panel straddles two tiles.
constexpr std::size_t widest_panel = 64;
constexpr std::size_t tallest_tile = 3 * block_rows;

/// A tile that skips zeros lists its rows' non-zeros once. It may be wider if its result is written once, or is small.
std::size_t widest_tile(const Product& product) {
  if (!product.skips_zeros) return block_columns;
  const std::size_t rows = product.depth <= vector_code().sparse_depth ? 1 : std::min(product.rows, tallest_tile);
  return std::clamp(block_columns * block_columns / rows, block_columns, 4 * block_columns);
}

/// Where a part of a right factor that is not made of patches lies.
Upcoming stored_part(const Factor& right, Range depth, Range columns) {
  if (const std::size_t panel = vector_code().panel; right.is_packed)
    return {right.matrix.at(columns.begin / panel, depth.begin * panel), divide_up(columns.size(), panel),
            depth.size() * panel};
  if (right.transposed) return {right.matrix.at(columns.begin, depth.begin), columns.size(), depth.size()};
  return {right.matrix.at(depth.begin, columns.begin), depth.size(), columns.size()};
}

float* room_for_right(Scratch& scratch) { return scratch.right.floats(block_depth * (block_columns + most_lanes)); }

Panels right_block(const Factor& right, Range depth, Range columns, const VectorCode& code, Scratch& scratch) {
  if (right.is_packed)
    return {right.matrix.at(columns.begin / code.panel, depth.begin * code.panel).first, code.panel,
            right.matrix.stride};
  float* room = room_for_right(scratch);
  if (right.patches != nullptr) {
    const std::size_t stride = round_up(columns.size(), code.panel) + most_lanes;
    code.gather_patches(*right.patches, right.matrix.first, depth, columns, {room, stride});
    return {room, stride, code.panel};
  }
  const Strided<const float> corner = stored_part(right, depth, columns).rows;
  // Short rows of whole panels are as good as packed.
  if (!right.transposed && corner.stride <= widest_panel && columns.size() % code.panel == 0)
    return {corner.first, corner.stride, code.panel};
  code.pack(depth.size(), columns.size(), corner, right.transposed, code.panel, room);
  return {room, code.panel, depth.size() * code.panel};
}

LeftBlock left_block(const Factor& left, Range rows, Range depth, const VectorCode& code, Scratch& scratch) {
  if (left.row_offsets != nullptr)
    return {left.matrix.first, 0, 0, left.row_offsets + rows.begin, left.column_offsets + depth.begin};
  if (!left.transposed && left.patches == nullptr)
    return {left.matrix.at(rows.begin, depth.begin).first, left.matrix.stride};
  const Strided<float> room{scratch.left.floats(block_rows * (block_depth + most_lanes)),
                            round_up(depth.size(), most_lanes) + most_lanes};
  if (left.transposed) {
    code.transpose(depth.size(), rows.size(), left.matrix.at(depth.begin, rows.begin), room);
  } else {
    code.gather_patches(*left.patches, left.matrix.first, rows, depth, room);
  }
  return {room.first, room.stride};
}

Range shifted(Range part, Range whole) { return {whole.begin + part.begin, whole.begin + part.end}; }

class TileOfProduct {
 public:
  TileOfProduct(const Product& product, const ProductTile& tile, Strided<float> to, Addends addends)
      : product_(product), tile_(tile), to_(to), addends_(addends), bands_(tile.rows.size(), block_rows, 6) {}

  void multiply_all() const {
    const Tiling depths(tile_.depth.size(), block_depth, most_lanes);
    for (std::size_t k = 0; k < depths.count(); ++k) {
      const Range depth = shifted(depths[k], tile_.depth);
      const Panels right = right_block(product_.right, depth, tile_.columns, code_, scratch_);
      for (std::size_t band = 0; band < bands_.count(); ++band) {
        Block block = block_of(bands_[band], {0, tile_.columns.size()}, depth, right);
        block.left = left_block(product_.left, shifted(bands_[band], tile_.rows), depth, code_, scratch_);
        if (band + 1 == bands_.count() && product_.right.patches == nullptr) block.upcoming = right_after(depths, k);
        code_.multiply(block);
        activate_if_complete(block, depth);
      }
    }
  }

  void multiply_non_zeros() const {
    const Tiling depths(tile_.depth.size(), code_.sparse_depth, most_lanes);
    const std::size_t room = (tile_.rows.size() * code_.sparse_depth) + most_lanes;
    const NonZeros lists{
        scratch_.non_zeros.floats(room), reinterpret_cast<std::int32_t*>(scratch_.places.floats(room)),
        reinterpret_cast<std::size_t*>(scratch_.begins.bytes((tile_.rows.size() + 1) * sizeof(std::size_t)))};
    lists.begins[0] = 0;
    const std::size_t width = code_.sparse_columns;
    const auto columns_from = [&](std::size_t first) {
      return Range{first, std::min(first + width, tile_.columns.size())};
    };
    const Factor& right = product_.right;
    float* panel = room_for_right(scratch_);
    for (std::size_t k = 0; k < depths.count(); ++k) {
      const Range depth = shifted(depths[k], tile_.depth);
      for (std::size_t band = 0; band < bands_.count(); ++band) {
        const LeftBlock left = left_block(product_.left, shifted(bands_[band], tile_.rows), depth, code_, scratch_);
        code_.list_non_zeros(bands_[band].size(), depth.size(), {left.first, left.row_stride},
                             {lists.values, lists.places, lists.begins + bands_[band].begin});
      }
      for (std::size_t first = 0; first < tile_.columns.size(); first += width) {
        const Range columns = shifted(columns_from(first), tile_.columns);
        Block block = block_of({0, tile_.rows.size()}, columns_from(first), depth, {panel, width});
        if (right.patches != nullptr) {
          code_.gather_patches(*right.patches, right.matrix.first, depth, columns, {panel, width});
        } else {
          code_.pack(depth.size(), columns.size(), stored_part(right, depth, columns).rows, right.transposed, width,
                     panel);
          const bool is_last = columns.end == tile_.columns.end;
          if (!is_last || k + 1 < depths.count())
            block.upcoming = stored_part(right, shifted(depths[is_last ? k + 1 : k], tile_.depth),
                                         shifted(columns_from(is_last ? 0 : first + width), tile_.columns));
        }
        code_.multiply_non_zeros(block, lists);
        activate_if_complete(block, depth);
      }
    }
  }

 private:
  /// After its last block, a thread most likely takes the next columns.
  [[nodiscard]] Upcoming right_after(const Tiling& depths, std::size_t k) const {
    if (k + 1 < depths.count()) return stored_part(product_.right, shifted(depths[k + 1], tile_.depth), tile_.columns);
    const Range next{tile_.columns.end, std::min(tile_.columns.end + tile_.columns.size(), product_.columns)};
    return next.size() == 0 ? Upcoming() : stored_part(product_.right, shifted(depths[0], tile_.depth), next);
  }

  /// The rows and columns count from the tile's corner.
  [[nodiscard]] Block block_of(Range rows, Range columns, Range depth, Panels right) const {
    Block block{rows.size(), columns.size(), depth.size(), {}, right, to_.at(rows.begin, columns.begin)};
    block.start = depth.begin > tile_.depth.begin
                      ? block.result.to_read()
                      : Strided<const float>{product_.epilogue.from(tile_.columns.begin + columns.begin).bias, 0};
    block.parts = product_.parts;
    if (depth.end < tile_.depth.end) return block;
    if (addends_.chosen != 0)
      block.addends = {addends_.first.at(rows.begin, columns.begin), addends_.chosen, addends_.step};
    block.relu = product_.epilogue.activation == index_of<formula::Relu>;
    return block;
  }

  void activate_if_complete(const Block& block, Range depth) const {
    const std::size_t activation = product_.epilogue.activation;
    if (depth.end < tile_.depth.end || block.relu || activation == index_of<formula::Identity>) return;
    code_.finish(block.rows, block.columns, {nullptr, activation}, block.result.first, to_.stride, block.result.first,
                 to_.stride);
  }

  const VectorCode& code_ = vector_code();
  Scratch& scratch_ = Scratch::own();
  const Product& product_;
  ProductTile tile_;
  Strided<float> to_;
  Addends addends_;
  Tiling bands_;
};

/// Skipping zeros takes a load for each multiply-add. Intel's cores with AVX-512 cannot load as fast as they multiply.
double cost_of_loads([[maybe_unused]] const VectorCode& code) {
#ifdef __x86_64__
  if (code.lanes == most_lanes && __builtin_cpu_is("intel")) return 1.5;
#endif
  return 1;
}

bool has_few_rows(const Product& product) {
  return product.rows < 4 && product.right.transposed && !product.left.transposed &&
         product.left.row_offsets == nullptr;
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

Factor packed(const Factor& right, std::size_t depth, std::size_t columns, ScratchBuffer& room) {
  const VectorCode& code = vector_code();
  float* panels = room.floats(depth * round_up(columns, code.panel));
  Tiling(columns, 4 * numbers_in_a_tile / depth, widest_panel).for_each([&](Range own) {
    code.pack(depth, own.size(), stored_part(right, {0, depth}, own).rows, right.transposed, code.panel,
              panels + (own.begin * depth));
  });
  return packed_in(panels, depth);
}

Factor packed_in(const float* panels, std::size_t depth) {
  return {.matrix = {panels, depth * vector_code().panel}, .is_packed = true};
}

ProductTiles::ProductTiles(const Product& product, bool splits_depth, std::size_t products)
    : rows_(product.rows, tallest_tile, 6),
      columns_(product.columns, widest_tile(product), widest_panel),
      depth_(product.depth, product.depth) {
  constexpr std::size_t shortest_depth = 512;
  const auto wants_more = [&](std::size_t wanted) {
    return products * count() < wanted && rows_.step() * columns_.step() * depth_.step() >= 2 * terms_in_a_tile;
  };
  while (splits_depth && wants_more(enough_tiles) && depth_.step() >= 2 * shortest_depth)
    depth_ = {product.depth, divide_up(depth_.step(), 2)};
  // Each tile copies its share of the factors anew, which is only worth it with help. No bit depends on these cuts.
  // A tile that skips zeros also lists them anew, and is slower if it is narrower than the sums in the registers.
  const std::size_t narrowest =
      product.skips_zeros ? std::max(widest_panel, vector_code().sparse_columns) : widest_panel;
  const std::size_t for_each_thread = product.skips_zeros ? 1 : 4;
  for (const std::size_t helpers = TilePool::idle_helpers();
       helpers > 0 && wants_more(for_each_thread * (helpers + 1));) {
    if (columns_.step() > narrowest && 2 * columns_.step() > rows_.step() &&
        (!product.skips_zeros || rows_.step() < 2 * block_rows)) {
      columns_ = {product.columns, round_up(columns_.step() / 2, narrowest), narrowest};
    } else if (rows_.step() >= block_rows) {
      rows_ = {product.rows, divide_up(rows_.step(), 2), 6};
    } else {
      break;
    }
  }
}

void multiply_tile(const Product& product, const ProductTile& tile, Strided<float> to, Addends addends) {
  const TileOfProduct own(product, tile, to, addends);
  product.skips_zeros ? own.multiply_non_zeros() : own.multiply_all();
}

Product skipping_zeros(Product product, std::span<const float> left) {
  product.skips_zeros = false;
  const VectorCode& code = vector_code();
  if (product.rows < 8 || product.depth < 16 || product.columns < code.sparse_columns / 2 ||
      product.left.row_offsets != nullptr || product.right.is_packed)
    return product;
  constexpr std::size_t run = 64;
  std::size_t seen = 0;
  std::size_t zeros = 0;
  for (std::size_t first = 0; first + run <= left.size(); first += std::max(run, (left.size() / 32) | 1U), seen += run)
    zeros += code.count_zeros(run, &left[first]);
  // In shares of the dense product's time: the terms, each list's start and end, and making the lists.
  const auto share = [](std::size_t part, std::size_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  const double per_term = (product.columns < code.sparse_columns ? 2.2 : 1.25) * cost_of_loads(code);
  product.skips_zeros = zeros > 0 && (per_term * share(seen - zeros, seen)) +
                                             share(6, std::min(product.depth, code.sparse_depth)) +
                                             share(code.sparse_columns / 5, std::min(product.columns, block_columns)) <
                                         1;
  return product;
}

bool packs_right_factor(const Product& product) { return !product.skips_zeros && !has_few_rows(product); }

void multiply(const Product& product) {
  if (has_few_rows(product)) return multiply_few_rows(product);
  const ProductTiles tiles(product);
  for_each_tile(tiles.count(), [&](std::size_t index) {
    const ProductTile tile = tiles[index];
    multiply_tile(product, tile, product.result.at(tile.rows.begin, tile.columns.begin));
  });
}

void multiply_in_parts(const Product& product, ScratchBuffer& partial_sums) {
  const ProductTiles tiles(product, true);
  const PartialSums sums({product.result.first, product.rows * product.columns}, tiles.parts(), partial_sums);
  for_each_tile(tiles.count(), [&](std::size_t index) {
    const ProductTile tile = tiles[index];
    multiply_tile(product, tile,
                  Strided<float>{sums[tiles.part_of(index)], product.columns}.at(tile.rows.begin, tile.columns.begin));
  });
  sums.add_up();
}

}  // namespace troupe::cpu
