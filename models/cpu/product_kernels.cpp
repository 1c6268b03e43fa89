#include <bit>
#include <bitset>

#include "models/cpu/kernels.hpp"
#include "models/cpu/products.hpp"
#include "models/cpu/zero_rows.hpp"

namespace troupe::cpu {
namespace {

Product outer_products(std::span<const float> left, const float* right, const Call& call, std::size_t rows) {
  const std::size_t columns = call.out[0].size / rows;
  return skipping_zeros(
      {rows, columns, left.size() / rows, {{left.data(), rows}, true}, {{right, columns}}, {call.out[0].as(), columns}},
      left);
}

/// Whether each sample has several rows, and they are so wide that copying one costs little beside its products.
bool may_have_padding(const graph::Value& left, std::size_t columns) {
  return left.per_sample && left.size() > left.shape.back() && std::min(left.shape.back(), columns) >= 64;
}

/// Returns false, and does nothing, unless many rows of the left factor are zeros.
bool multiply_without_padding(Product product, const Call& call) {
  const NonZeroRows rows(call.in[0].span(), product.depth, call.workspace.offsets);
  if (!rows.are_few()) return false;
  product.result.first = call.workspace.transformed.floats(call.out[0].size);
  product.rows = rows.count();
  product.left.matrix.first = rows.gather(call.in[0].as(), product.depth, call.workspace.filters);
  multiply(skipping_zeros(product, {product.left.matrix.first, product.rows * product.depth}));
  rows.scatter(product.result.first, product.columns, call.out[0].as());
  return true;
}

/// Each tile adds up its portions while it is in the cache, so the gradient is written once for all of them.
void sum_portions(const Product& product, std::span<const Range> portions) {
  if (portions.size() == 1) return multiply(product);
  // Zero times infinity is skipped or not as the portion alone decides, so that its neighbours make no difference.
  std::bitset<most_parts> skips_zeros;
  for (std::size_t i = 0; i < portions.size(); ++i) {
    Product own = product;
    own.depth = portions[i].size();
    skips_zeros[i] =
        skipping_zeros(own, {product.left.matrix.at(portions[i].begin, 0).first, own.depth * own.rows}).skips_zeros;
  }
  // Short portions share a block, which adds them up in the nearest cache.
  const std::size_t longest = std::ranges::max(portions, {}, &Range::size).size();
  const std::size_t together = skips_zeros.any() ? 1 : std::bit_floor(std::max<std::size_t>(block_depth / longest, 1));
  const std::size_t groups = divide_up(portions.size(), together);
  const Tiling rows(product.rows, (groups == 1 ? 3 : 2) * block_rows, 6);
  const Tiling columns(product.columns, skips_zeros.any() || groups == 1 ? block_columns : block_columns / 2,
                       block_columns / 4);
  for_each_tile(rows.count() * columns.count(), [&](std::size_t index) {
    ProductTile tile{rows[index / columns.count()], columns[index % columns.count()], {}};
    const std::size_t width = tile.columns.size();
    const std::size_t size = tile.rows.size() * width;
    // As in a binary counter, level i holds a sum of 2^i groups. A new one takes in the levels that it carries over,
    // and the last takes in all. That is the order of the summation tree.
    float* levels = Scratch::own().sums.floats(std::bit_width(groups) * size);
    for (std::size_t before = 0; before < groups; ++before) {
      Product own = product;
      own.parts = portions.subspan(before * together, std::min(together, portions.size() - (before * together)));
      own.skips_zeros = skips_zeros[before * together];
      tile.depth = {own.parts.front().begin, own.parts.back().end};
      const bool is_last = before + 1 == groups;
      const Strided<float> level{levels + (static_cast<std::size_t>(std::countr_one(before)) * size), width};
      multiply_tile(own, tile, is_last ? product.result.at(tile.rows.begin, tile.columns.begin) : level,
                    {{levels, width}, is_last ? before : before & ~(before + 1), size});
    }
  });
}

}  // namespace

Kernel kernel_for(const op::Product& op, const Signature& values) {
  const std::size_t depth = values.in[0].shape.back();
  const std::size_t columns = values.out[0].shape.back();
  const bool keeps_zeros = values.in.size() == 2 && op.activation.index() == index_of<formula::Identity>;
  const bool skips_padding = keeps_zeros && may_have_padding(values.in[0], columns);
  const auto run = [=](const Call& call) {
    Product product = skipping_zeros({call.in[0].size / depth,
                                      columns,
                                      depth,
                                      {{call.in[0].as(), depth}},
                                      {{call.in[1].as(), op.transposed ? depth : columns}, op.transposed},
                                      {call.out[0].as(), columns},
                                      call.epilogue(op.activation)},
                                     call.in[0].span());
    if (call.fixed != nullptr) {
      // It is made even if this call does not use it, so that no later one has to.
      const float* panels = call.fixed->copy_of(
          call.in[1].span(), op.transposed ? FixedWeights::Form::packed_transpose : FixedWeights::Form::packed,
          [&](ScratchBuffer& room) { packed(product.right, depth, columns, room); });
      if (packs_right_factor(product)) product.right = packed_in(panels, depth);
    } else if (skips_padding && multiply_without_padding(product, call)) {
      return;
    }
    multiply(product);
  };
  return {run, true};
}

Kernel kernel_for(const op::MatrixProducts& op, const Signature& values) {
  const auto run = [op, rows = values.out[0].shape[1], columns = values.out[0].shape[2],
                    depth = values.in[0].shape[op.transposes_x ? 1 : 2]](const Call& call) {
    Tiling(call.out[0].size / rows / columns, terms_in_a_tile / (rows * columns * depth)).for_each([&](Range own) {
      for (std::size_t i = own.begin; i < own.end; ++i) {
        multiply({rows,
                  columns,
                  depth,
                  {{call.in[0].as() + (i * rows * depth), op.transposes_x ? rows : depth}, op.transposes_x},
                  {{call.in[1].as() + (i * columns * depth), op.transposes_y ? depth : columns}, op.transposes_y},
                  {call.out[0].as() + (i * rows * columns), columns}});
      }
    });
  };
  return {run, true};
}

Kernel kernel_for(const op::OuterProducts& /*op*/, const Signature& values) {
  const std::size_t rows = values.out[0].shape[0];
  const std::size_t columns = values.out[0].shape[1];
  if (values.in[0].size() == rows && rows * columns >= 2 * numbers_in_a_tile) {
    return {[=](const Call& call) {
              sum_portions(outer_products(call.in[0].span(), call.in[1].as(), call, rows), call.portions);
            },
            true};
  }
  return {[=, skips_padding = may_have_padding(values.in[0], columns)](const Call& call) {
    std::span<const float> left = call.in[0].span();
    const float* right = call.in[1].as();
    if (const NonZeroRows terms(skips_padding ? left : left.first(0), rows, call.workspace.offsets); terms.are_few()) {
      left = {terms.gather(left.data(), rows, call.workspace.filters), terms.count() * rows};
      right = terms.gather(right, columns, call.workspace.transformed);
    }
    multiply_in_parts(outer_products(left, right, call, rows), call.workspace.partial_sums);
  }};
}

}  // namespace troupe::cpu
