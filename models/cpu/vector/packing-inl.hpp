// Copies that put a product's operands in the order in which it reads them.

/// Six rows of so many sums, with a row of the right factor, fill the registers: 16, or 32 with AVX-512 and NEON.
constexpr std::size_t panel_vectors = HWY_ARCH_X86 && lanes < 16 ? 2 : 4;
constexpr std::size_t panel = panel_vectors * lanes;

/// Four floats from each of the rows 0, 4, 8 and so on.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, std::size_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    constexpr hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, from + (hn::MaxLanes(half) * stride), stride),
                       load_quads(half, from, stride));
  }
}

/// In blocks of a vector's worth of rows by four columns. A last block overlaps the one before it.
template <class Tag>
HWY_INLINE void transpose_in_blocks(Tag tag, std::size_t rows, std::size_t columns, Strided<const float> from,
                                    Strided<float> to) {
  constexpr std::size_t height = hn::MaxLanes(Tag());
  for (std::size_t top = 0; top < rows; top += height) {
    const std::size_t row = std::min(top, rows - height);
    for (std::size_t left = 0; left < columns; left += 4) {
      const std::size_t column = std::min(left, columns - 4);
      const float* source = from.first + (row * from.stride) + column;
      const auto a = load_quads(tag, source, from.stride);
      const auto b = load_quads(tag, source + from.stride, from.stride);
      const auto c = load_quads(tag, source + (2 * from.stride), from.stride);
      const auto d = load_quads(tag, source + (3 * from.stride), from.stride);
      const auto low_ac = hn::InterleaveLower(tag, a, c);
      const auto low_bd = hn::InterleaveLower(tag, b, d);
      const auto high_ac = hn::InterleaveUpper(tag, a, c);
      const auto high_bd = hn::InterleaveUpper(tag, b, d);
      float* target = to.first + (column * to.stride) + row;
      hn::StoreU(hn::InterleaveLower(tag, low_ac, low_bd), tag, target);
      hn::StoreU(hn::InterleaveUpper(tag, low_ac, low_bd), tag, target + to.stride);
      hn::StoreU(hn::InterleaveLower(tag, high_ac, high_bd), tag, target + (2 * to.stride));
      hn::StoreU(hn::InterleaveUpper(tag, high_ac, high_bd), tag, target + (3 * to.stride));
    }
  }
}

HWY_NOINLINE void transpose(std::size_t rows, std::size_t columns, Strided<const float> from, Strided<float> to) {
  if (columns >= 4 && rows >= lanes) return transpose_in_blocks(floats, rows, columns, from, to);
  if (columns >= 4 && rows >= 4) return transpose_in_blocks(hn::FixedTag<float, 4>(), rows, columns, from, to);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < columns; ++column)
      to.first[(column * to.stride) + row] = from.first[(row * from.stride) + column];
  }
}

void pack(std::size_t depth, std::size_t columns, Strided<const float> from, bool transposed, std::size_t width,
          float* panels) {
  const std::size_t whole = columns / width * width;
  if (whole < columns) std::fill_n(panels + (whole * depth), depth * width, 0.0F);
  for (std::size_t column = 0; transposed && column < columns; column += width)
    transpose(std::min(width, columns - column), depth, from.at(column, 0), {panels + (column * depth), width});
  // A few rows at a time, so that both sides are read and written in runs.
  constexpr std::size_t rows_at_once = 8;
  for (std::size_t top = 0; !transposed && top < depth; top += rows_at_once) {
    const std::size_t bottom = std::min(top + rows_at_once, depth);
    for (std::size_t column = 0; column < columns; column += width) {
      float* to = panels + (column * depth);
      for_each_vector(std::min(width, columns - column), [&](std::size_t i, std::size_t count) TROUPE_INLINED {
        for (std::size_t k = top; k < bottom; ++k)
          store(load(from.at(k, column + i).first, count), to + (k * width) + i);
      });
    }
  }
}

/// Neighbouring columns of a patch that are neighbours in the image too.
struct Run {
  std::size_t y;
  std::size_t x;
  /// From the window's corner.
  std::size_t offset;
  std::size_t column;
  std::size_t length;
};

/// The runs of some columns: one for each tap, and longer ones for the windows that have no padding.
struct Runs {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only those that are counted are read
  Runs(const Patches& patches, Range columns) {
    for (std::size_t column = columns.begin; column < columns.end; column += by_tap[taps++].length) {
      const std::size_t y = column / patches.channels / patches.kernel;
      const std::size_t x = column / patches.channels % patches.kernel;
      const std::size_t channel = column % patches.channels;
      const Run run =
          by_tap[taps] = {y, x, (((y * patches.width) + x) * patches.all_channels) + channel, column - columns.begin,
                          std::min(patches.channels - channel, columns.end - column)};
      if (long_runs > 0 && merged[long_runs - 1].offset + merged[long_runs - 1].length == run.offset) {
        merged[long_runs - 1].length += run.length;
      } else {
        merged[long_runs++] = run;
      }
    }
  }

  std::array<Run, block_columns> by_tap;
  std::array<Run, block_columns> merged;
  std::size_t taps = 0;
  std::size_t long_runs = 0;
};

/// Calls `inside(place in the matrix, offset in the images, length)` or `outside(place, length)` for each run.
template <class Inside, class Outside>
HWY_INLINE void for_each_run(Patches patches, Range rows, Range columns, Strided<float> matrix, const Inside& inside,
                             const Outside& outside) {
  const Runs runs(patches, columns);
  std::size_t out_x = rows.begin % patches.out_width;
  std::size_t out_y = rows.begin / patches.out_width % patches.out_height;
  std::size_t sample = rows.begin / patches.out_width / patches.out_height;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    // In the padding these wrap round, to values that are out of range too.
    const std::size_t top = (out_y * patches.stride) - patches.padding;
    const std::size_t left = (out_x * patches.stride) - patches.padding;
    const std::size_t corner = ((((sample * patches.height) + top) * patches.width) + left) * patches.all_channels;
    float* patch = matrix.first + (row * matrix.stride);
    if (top < patches.height && top + patches.kernel <= patches.height && left < patches.width &&
        left + patches.kernel <= patches.width) {
      for (const Run& run : std::span(runs.merged.data(), runs.long_runs))
        inside(patch + run.column, corner + run.offset, run.length);
    } else {
      for (const Run& run : std::span(runs.by_tap.data(), runs.taps)) {
        const bool is_inside = top + run.y < patches.height && left + run.x < patches.width;
        is_inside ? inside(patch + run.column, corner + run.offset, run.length)
                  : outside(patch + run.column, run.length);
      }
    }
    if (++out_x < patches.out_width) continue;
    out_x = 0;
    if (++out_y < patches.out_height) continue;
    out_y = 0;
    ++sample;
  }
}

// It stores whole vectors. The next run overwrites the excess.
void gather_patches(const Patches& patches, const float* images, Range rows, Range columns, Strided<float> to) {
  for_each_run(
      patches, rows, columns, to,
      [&](float* place, std::size_t offset, std::size_t length) TROUPE_INLINED {
        for_each_vector(length, [&](std::size_t i, std::size_t count)
                                    TROUPE_INLINED { store(load(images + offset + i, count), place + i); });
      },
      [](float* place, std::size_t length) TROUPE_INLINED {
        for (std::size_t i = 0; i < length; i += lanes) store(zeros(), place + i);
      });
}

void scatter_patches(const Patches& patches, float* images, Range rows, Range columns, Strided<float> from) {
  for_each_run(
      patches, rows, columns, from,
      [&](const float* place, std::size_t offset, std::size_t length) TROUPE_INLINED {
        for_each_vector(length, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
          store(load(images + offset + i, count) + load(place + i), images + offset + i, count);
        });
      },
      [](const float* /*place*/, std::size_t /*length*/) TROUPE_INLINED {});
}
