// A convolution is a product with the matrix of its input's patches, which is written out a block at a time.

#include <utility>

#include "models/cpu/kernels.hpp"
#include "models/cpu/products.hpp"
#include "models/cpu/winograd.hpp"

namespace troupe::cpu {
namespace {

/// Its patches are the pixels themselves.
bool is_pointwise(const op::Filters& filters) {
  return filters.window.kernel == 1 && filters.window.stride == 1 && filters.window.padding == 0;
}

Patches patches_of(const op::Filters& filters) {
  const graph::Window& window = filters.window;
  return {window.height, window.width,   window.channels,     filters.channels(), window.kernel,
          window.stride, window.padding, window.out_height(), window.out_width()};
}

Factor patches_in(const op::Filters& filters, const Patches& patches, const float* images) {
  return {{images, filters.window.channels}, false, is_pointwise(filters) ? nullptr : &patches};
}

/// Patches of so few channels, as of a first layer, are short runs that are slow to write out.
bool has_few_channels(const op::Filters& filters) { return filters.window.channels < 8 && filters.groups == 1; }

/// The patches where they lie, in a copy of the images that has the padding. Their columns are in the filters' order.
Factor patches_in_place(const graph::Window& window, std::size_t samples, const float* images, Workspace& workspace) {
  const std::size_t width = window.width * window.channels;
  const std::size_t row = width + (2 * window.padding * window.channels);
  const std::size_t size = (window.height + (2 * window.padding)) * row;
  const std::size_t out_height = window.out_height();
  const std::size_t out_width = window.out_width();
  const std::size_t terms = window.channels * window.taps();
  float* padded = workspace.transformed.floats(samples * size);
  auto* columns = reinterpret_cast<std::size_t*>(
      workspace.offsets.bytes((terms + (samples * out_height * out_width)) * sizeof(std::size_t)));
  for (std::size_t i = 0; i < terms; ++i)
    columns[i] =
        (i % window.taps() / window.kernel * row) + (i % window.kernel * window.channels) + (i / window.taps());
  tiles_of_rows(samples, size).for_each([&](Range own) {
    std::fill_n(padded + (own.begin * size), own.size() * size, 0.0F);
    std::size_t* corner = columns + terms + (own.begin * out_height * out_width);
    for (std::size_t sample = own.begin; sample < own.end; ++sample) {
      vector_code().finish(window.height, width, {}, images + (sample * window.height * width), width,
                           padded + (sample * size) + (window.padding * (row + window.channels)), row);
      for (std::size_t y = 0; y < out_height; ++y) {
        for (std::size_t x = 0; x < out_width; ++x)
          *corner++ = (sample * size) + (((y * row) + (x * window.channels)) * window.stride);
      }
    }
  });
  return {.matrix = {padded}, .row_offsets = columns + terms, .column_offsets = columns};
}

void convolve_in_place(const op::Filters& filters, const Call& call, Epilogue epilogue) {
  const std::size_t depth = call.in[1].size / filters.out;
  multiply({call.out[0].size / filters.out,
            filters.out,
            depth,
            patches_in_place(filters.window, call.samples, call.in[0].as(), call.workspace),
            {{call.in[1].as(), depth}, true},
            {call.out[0].as(), filters.out},
            epilogue});
}

void sum_grads_in_place(const op::Filters& filters, const Call& call) {
  const std::size_t terms = call.out[0].size / filters.out;
  Factor transposed = patches_in_place(filters.window, call.samples, call.in[1].as(), call.workspace);
  std::swap(transposed.row_offsets, transposed.column_offsets);
  float* by_term = call.workspace.filters.floats(call.out[0].size);
  multiply_in_parts({terms,
                     filters.out,
                     call.in[0].size / filters.out,
                     transposed,
                     {{call.in[0].as(), filters.out}},
                     {by_term, filters.out}},
                    call.workspace.partial_sums);
  transpose_each(1, terms, filters.out, by_term, call.out[0].as());
}

/// Calls `body(group, tile)`.
template <class Body>
void for_each_group_and_tile(std::size_t groups, const ProductTiles& tiles, const Body& body) {
  for_each_tile(groups * tiles.count(), [&](std::size_t index) { body(index % groups, index / groups); });
}

void convolve_patches(const op::Filters& filters, const Call& call, Epilogue epilogue) {
  const Patches patches = patches_of(filters);
  const std::size_t outs = filters.out / filters.groups;
  const std::size_t depth = filters.channels() * filters.window.taps();
  const auto by_tap = [&]() -> Factor {
    if (filters.window.kernel == 1) return {{call.in[1].as(), depth}, true};
    float* copy = call.workspace.filters.floats(call.in[1].size);
    transpose_each(filters.out, filters.channels(), filters.window.taps(), call.in[1].as(), copy);
    return {{copy, depth}, true};
  };
  const auto pack = [&](ScratchBuffer& room) { packed(by_tap(), depth, outs, room); };
  const Factor weights =
      call.fixed != nullptr && filters.groups == 1
          ? packed_in(call.fixed->copy_of(call.in[1].span(), FixedWeights::Form::packed_transpose, pack), depth)
          : by_tap();
  const Product first = skipping_zeros({call.out[0].size / filters.out,
                                        outs,
                                        depth,
                                        patches_in(filters, patches, call.in[0].as()),
                                        weights,
                                        {call.out[0].as(), filters.out}},
                                       call.in[0].span());
  const ProductTiles tiles(first, false, filters.groups);
  for_each_group_and_tile(filters.groups, tiles, [&](std::size_t group, std::size_t index) {
    Product product = first;
    product.left.matrix.first += group * filters.channels();
    product.right.matrix.first += group * outs * depth;
    product.epilogue = epilogue.from(group * outs);
    const ProductTile tile = tiles[index];
    multiply_tile(product, tile, product.result.at(tile.rows.begin, (group * outs) + tile.columns.begin));
  });
}

void sum_grads_of_patches(const op::Filters& filters, const Call& call) {
  const Patches patches = patches_of(filters);
  const std::size_t outs = filters.out / filters.groups;
  const std::size_t columns = filters.channels() * filters.window.taps();
  const Product first = skipping_zeros({outs,
                                        columns,
                                        call.in[0].size / filters.out,
                                        {{call.in[0].as(), filters.out}, true},
                                        patches_in(filters, patches, call.in[1].as())},
                                       call.in[0].span());
  const ProductTiles tiles(first, true, filters.groups);
  float* by_tap = filters.window.kernel > 1 ? call.workspace.filters.floats(call.out[0].size) : call.out[0].as();
  const PartialSums sums({by_tap, call.out[0].size}, tiles.parts(), call.workspace.partial_sums);
  for_each_group_and_tile(filters.groups, tiles, [&](std::size_t group, std::size_t index) {
    const ProductTile tile = tiles[index];
    const Strided<float> all{sums[tiles.part_of(index)], columns};
    Product product = first;
    product.left.matrix.first += group * outs;
    product.right.matrix.first += group * filters.channels();
    multiply_tile(product, tile, all.at((group * outs) + tile.rows.begin, tile.columns.begin));
  });
  sums.add_up();
  if (filters.window.kernel > 1)
    transpose_each(filters.out, filters.window.taps(), filters.channels(), by_tap, call.out[0].as());
}

/// Patches overlap, so a tile has some channels of whole images to itself, and adds their patches' gradients to them.
void scatter_grads_of_patches(const op::Filters& filters, const Call& call) {
  const VectorCode& code = vector_code();
  const Patches all = patches_of(filters);
  const std::size_t taps = filters.window.taps();
  const std::size_t outs = filters.out / filters.groups;
  const std::size_t depth = all.channels * taps;
  const std::size_t pixels = all.out_height * all.out_width;
  const Tiling channels(all.channels, std::max<std::size_t>(block_columns / taps, 64), most_lanes);
  const Tiling samples(call.samples, divide_up(2 * block_rows, pixels));

  // Each filter, as [the tiles' channels, tap, channel].
  float* arranged = call.workspace.filters.floats(call.in[1].size);
  tiles_of_rows(filters.out, depth).for_each([&](Range own) {
    for (std::size_t i = own.begin * channels.count(); i < own.end * channels.count(); ++i) {
      const Range taken = channels[i % channels.count()];
      const std::size_t first = (i / channels.count() * depth) + (taken.begin * taps);
      code.transpose(taken.size(), taps, {call.in[1].as() + first, taps}, {arranged + first, taken.size()});
    }
  });

  const bool skips_zeros =
      skipping_zeros({call.samples * pixels, channels.step() * taps, outs}, call.in[0].span()).skips_zeros;
  const std::size_t blocks = filters.groups * channels.count();
  for_each_tile(samples.count() * blocks, [&](std::size_t index) {
    const Range own = samples[index / blocks];
    const std::size_t group = index % blocks / channels.count();
    const Range taken = channels[index % channels.count()];
    Patches patches = all;
    patches.channels = taken.size();
    float* images = call.out[0].as() + (own.begin * all.height * all.width * all.all_channels) +
                    (group * all.channels) + taken.begin;
    if (taken.size() == all.all_channels) {
      std::fill_n(images, own.size() * all.height * all.width * all.all_channels, 0.0F);
    } else {
      for (std::size_t pixel = 0; pixel < own.size() * all.height * all.width; ++pixel)
        std::fill_n(images + (pixel * all.all_channels), taken.size(), 0.0F);
    }
    const Product product{own.size() * pixels,
                          taken.size() * taps,
                          outs,
                          {{call.in[0].as() + (own.begin * pixels * filters.out) + (group * outs), filters.out}},
                          {{arranged + (group * outs * depth) + (taken.begin * taps), depth}},
                          {},
                          {},
                          skips_zeros};
    const Tiling rows(product.rows, 3 * block_rows, 6);
    const Tiling columns(product.columns, block_columns, block_columns / 4);
    const std::size_t stride = columns.step() + most_lanes;
    const Strided<float> grads{Scratch::own().sums.floats(rows.step() * stride), stride};
    for (std::size_t i = 0; i < rows.count() * columns.count(); ++i) {
      const ProductTile tile{rows[i / columns.count()], columns[i % columns.count()], {0, outs}};
      multiply_tile(product, tile, grads);
      code.scatter_patches(patches, images, tile.rows, tile.columns, grads);
    }
  });
}

}  // namespace

Kernel kernel_for(const op::Convolution& op, const Signature& /*values*/) {
  if (op.filters.is_depthwise()) return depthwise_kernel(op);
  return {[op](const Call& call) {
    if (has_few_channels(op.filters)) return convolve_in_place(op.filters, call, call.epilogue(op.activation));
    const auto convolve = suits_winograd(op.filters, call.samples) ? winograd_output : convolve_patches;
    convolve(op.filters, call, call.epilogue(op.activation));
  }};
}

// Skipping the zeros of a gradient saves more than Winograd's transforms, which would fill them in.

Kernel kernel_for(const op::ConvolutionInputGradient& op, const Signature& values) {
  const op::Filters filters = op.filters;
  if (filters.is_depthwise()) return depthwise_kernel(op);
  if (is_pointwise(filters) && filters.groups == 1)
    return kernel_for(op::Product{false}, {{{{filters.out}}}, {{{filters.channels()}}}});
  return {[filters, is_sparse = values.in[0].is_mostly_zeros](const Call& call) {
    (!is_sparse && suits_winograd(filters, call.samples) ? winograd_input_gradient : scatter_grads_of_patches)(filters,
                                                                                                               call);
  }};
}

Kernel kernel_for(const op::ConvolutionFilterGradient& op, const Signature& values) {
  if (op.filters.is_depthwise()) return depthwise_kernel(op);
  return {[filters = op.filters, is_sparse = values.in[0].is_mostly_zeros](const Call& call) {
    if (has_few_channels(filters)) return sum_grads_in_place(filters, call);
    (!is_sparse && suits_winograd(filters, call.samples) ? winograd_filter_gradient : sum_grads_of_patches)(filters,
                                                                                                            call);
  }};
}

}  // namespace troupe::cpu
