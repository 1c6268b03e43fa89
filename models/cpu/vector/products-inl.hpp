// Dense products.

constexpr std::size_t strip_rows = 6;
/// Fewer rows would take as long, since each sum waits for its last term.
constexpr std::size_t short_strip_rows = 4;

/// Where the sums in the registers lie in a result: `height` rows by `vectors` vectors. If only `rows` exist, the last
/// is repeated.
template <std::size_t height, std::size_t vectors>
struct Corner {
  /// Calls `visit(sum, place)` for each sum, with its place in a matrix of the result's shape.
  template <class Float, class Visit>
  HWY_INLINE void for_each(Vectors<height * vectors>& sums, Strided<Float> matrix, const Visit& visit) const {
    Float* first = matrix.first + (row * matrix.stride) + column;
#pragma GCC unroll 8
    for (std::size_t r = 0; r < height; ++r) {
#pragma GCC unroll 16
      for (std::size_t v = 0; v < vectors; ++v)
        sums[(r * vectors) + v] = visit(sums[(r * vectors) + v], first + (v * lanes));
      first += r + 1 < rows ? matrix.stride : 0;
    }
  }

  HWY_INLINE void start(Vectors<height * vectors>& sums, const Block& block) const {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < height * vectors; ++i) sums[i] = zeros();
    if (block.start.first != nullptr)
      for_each(sums, block.start, [](Vector, const float* place) TROUPE_INLINED { return load(place); });
  }

  HWY_INLINE void end(Vectors<height * vectors>& sums, const Block& block) const {
    for (std::size_t bits = block.addends.chosen; bits != 0; bits &= bits - 1)
      for_each(sums, block.addends.lowest_of(bits),
               [](Vector sum, const float* place) TROUPE_INLINED { return load(place) + sum; });
    if (block.relu) for_each(sums, block.result, [](Vector sum, float*) TROUPE_INLINED { return relu(sum); });
    for_each(sums, block.result, [](Vector sum, float* place) TROUPE_INLINED {
      store(sum, place);
      return sum;
    });
  }

  std::size_t row;
  std::size_t rows;
  std::size_t column;
};

/// Where a strip lies in its block.
struct Strip {
  std::size_t row;
  std::size_t rows;
  std::size_t column;
  /// Of each row of the left factor.
  std::array<const float*, strip_rows> left;
  const float* right;
};

template <std::size_t height, std::size_t vectors>
HWY_INLINE void add_term(Vectors<height * vectors>& sums, const Strip& strip, std::size_t offset, const float* right) {
  Vectors<vectors> terms;
#pragma GCC unroll 4
  for (std::size_t v = 0; v < vectors; ++v) terms[v] = load(right + (v * lanes));
#pragma GCC unroll 8
  for (std::size_t row = 0; row < height; ++row) {
    const Vector factor = all(strip.left[row][offset]);
#pragma GCC unroll 4
    for (std::size_t v = 0; v < vectors; ++v)
      sums[(row * vectors) + v] = hn::MulAdd(factor, terms[v], sums[(row * vectors) + v]);
  }
}

/// Asks for one row of the next panel's results. Strips spread these calls among their terms, since a burst would
/// stall.
HWY_INLINE void prefetch_results(const Block& block, const Strip& strip, std::size_t row) {
  for (std::size_t line = 0; line < panel; line += floats_in_a_line)
    __builtin_prefetch(block.result.at(strip.row + row, strip.column + panel + line).first, 1);
}

template <std::size_t height, std::size_t vectors>
HWY_NOINLINE void multiply_strip(const Block& block, const Strip& strip) {
  const Corner<height, vectors> corner{strip.row, strip.rows, strip.column};
  Vectors<height * vectors> sums;
  corner.start(sums, block);
  const float* right = strip.right;
  const std::size_t right_stride = block.right.row_stride;
  const float* const end = right + (block.depth * right_stride);
  if (const std::size_t* offset = block.left.term_offsets) {
    for (std::size_t row = 0; block.depth >= 64 && row < strip.rows; ++row) prefetch_results(block, strip, row);
    do add_term<height, vectors>(sums, strip, *offset++, right);
    while ((right += right_stride) != end);
  } else {
    const std::size_t step = block.left.step;
    std::size_t k = 0;
    for (std::size_t row = 0; block.depth >= 64 && row < strip.rows; ++row) {
      prefetch_results(block, strip, row);
#pragma GCC unroll 1
      for (std::size_t term = 0; term < 10; ++term, k += step, right += right_stride)
        add_term<height, vectors>(sums, strip, k, right);
    }
    do {
      add_term<height, vectors>(sums, strip, k, right);
      k += step;
    } while ((right += right_stride) != end);
  }
  corner.end(sums, block);
}

/// As in a binary counter, level i holds a sum of 2^i parts. A new part takes in the levels that it carries over, and
/// the last takes in all.
template <std::size_t height, std::size_t vectors>
HWY_NOINLINE void multiply_strip_in_parts(const Block& block, const Strip& strip) {
  constexpr std::size_t count = height * vectors;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): a level is written before it is read
  alignas(64) std::array<float, std::bit_width(most_parts) * count * lanes> levels;
  Vectors<count> sums;
  const float* right = strip.right;
  const std::size_t right_stride = block.right.row_stride;
  for (std::size_t before = 0, k = 0;; ++before) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < count; ++i) sums[i] = zeros();
    for (std::size_t row = before; row < strip.rows; row += block.parts.size()) prefetch_results(block, strip, row);
    const std::size_t end = k + block.parts[before].size();
    do {
      add_term<height, vectors>(sums, strip, k, right);
      right += right_stride;
    } while (++k != end);
    const bool is_last = before + 1 == block.parts.size();
    for (std::size_t bits = is_last ? before : before & ~(before + 1); bits != 0; bits &= bits - 1) {
      const float* level = &levels[static_cast<std::size_t>(std::countr_zero(bits)) * count * lanes];
#pragma GCC unroll 32
      for (std::size_t i = 0; i < count; ++i) sums[i] = load(level + (i * lanes)) + sums[i];
    }
    if (is_last) break;
    float* level = &levels[static_cast<std::size_t>(std::countr_one(before)) * count * lanes];
#pragma GCC unroll 32
    for (std::size_t i = 0; i < count; ++i) store(sums[i], level + (i * lanes));
  }
  Corner<height, vectors>{strip.row, strip.rows, strip.column}.end(sums, block);
}

template <std::size_t vectors>
HWY_INLINE void multiply_rows(const Block& block, const Strip& strip) {
  if (block.parts.size() > 1) return multiply_strip_in_parts<strip_rows, vectors>(block, strip);
  strip.rows > short_strip_rows ? multiply_strip<strip_rows, vectors>(block, strip)
                                : multiply_strip<short_strip_rows, vectors>(block, strip);
}

/// For the last columns of a strip, which do not fill its vectors. `multiply(block, strip)` works on a padded copy.
template <std::size_t width, class Multiply>
HWY_INLINE void with_padded_result(const Block& block, Strip strip, const Multiply& multiply) {
  const std::size_t columns = block.columns - strip.column;
  const std::size_t row = std::exchange(strip.row, 0);
  const std::size_t column = std::exchange(strip.column, 0);
  alignas(64) std::array<float, strip_rows * width> wide{};
  if (block.start.first != nullptr)
    finish(strip.rows, columns, {}, block.start.at(row, column).first, block.start.stride, wide.data(), width);
  multiply(Block{strip.rows,
                 width,
                 block.depth,
                 block.left,
                 block.right,
                 {wide.data(), width},
                 {wide.data(), width},
                 block.parts},
           strip);
  for (std::size_t bits = block.addends.chosen; bits != 0; bits &= bits - 1) {
    for (std::size_t i = 0; i < strip.rows; ++i)
      add(columns, block.addends.lowest_of(bits).at(row + i, column).first, &wide[i * width], &wide[i * width]);
  }
  finish(strip.rows, columns, {nullptr, block.relu ? index_of<formula::Relu> : 0}, wide.data(), width,
         block.result.at(row, column).first, block.result.stride);
}

HWY_NOINLINE void multiply_last_panel(const Block& block, const Strip& strip) {
  const std::size_t columns = block.columns - strip.column;
  if (columns == lanes) return multiply_rows<1>(block, strip);
  if (columns == 2 * lanes) return multiply_rows<2>(block, strip);
  with_padded_result<panel>(block, strip, [columns](const Block& padded, const Strip& own) TROUPE_INLINED {
    if (columns < lanes) return multiply_rows<1>(padded, own);
    if (columns < 2 * lanes) return multiply_rows<2>(padded, own);
    multiply_rows<panel_vectors>(padded, own);
  });
}

/// Asks for upcoming memory in so many equal turns, so that it arrives while the sums go on.
class Prefetcher {
 public:
  Prefetcher(Upcoming upcoming, std::size_t turns)
      : upcoming_(upcoming),
        lines_in_a_turn_((upcoming.count * ((upcoming.width / floats_in_a_line) + 1) / turns) + 1) {}

  HWY_INLINE void turn() {
    for (std::size_t line = 0; line < lines_in_a_turn_ && row_ < upcoming_.count; ++line) {
      __builtin_prefetch(upcoming_.rows.at(row_, column_).first, 0, 2);
      column_ += floats_in_a_line;
      if (column_ < upcoming_.width) continue;
      column_ = 0;
      ++row_;
    }
  }

 private:
  Upcoming upcoming_;
  std::size_t lines_in_a_turn_;
  std::size_t row_ = 0;
  std::size_t column_ = 0;
};

void multiply(const Block& block) {
  Prefetcher prefetcher(block.upcoming, (block.rows / strip_rows * (block.columns / panel)) + 1);
  for (std::size_t row = 0, height = 0; row < block.rows; row += height) {
    const std::size_t left = block.rows - row;
    height = left > strip_rows && left <= 2 * short_strip_rows ? short_strip_rows : std::min(strip_rows, left);
    Strip strip{row, height, 0, {}, block.right.first};
    for (std::size_t i = 0; i < strip_rows; ++i) {
      const std::size_t own = row + std::min(i, strip.rows - 1);
      strip.left[i] = block.left.first +
                      (block.left.row_offsets != nullptr ? block.left.row_offsets[own] : own * block.left.row_stride);
    }
    for (; strip.column + panel <= block.columns; strip.column += panel, strip.right += block.right.panel_stride) {
      prefetcher.turn();
      multiply_rows<panel_vectors>(block, strip);
    }
    if (strip.column < block.columns) multiply_last_panel(block, strip);
  }
}

void multiply_row(std::size_t columns, std::size_t depth, const float* row, Strided<const float> right, float* result) {
  for (std::size_t first = 0; first < columns; first += 4) {
    Vectors<4> sums = {zeros(), zeros(), zeros(), zeros()};
    for_each_vector(depth, [&](std::size_t k, std::size_t count) TROUPE_INLINED {
      const Vector factors = load(row + k, count);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < 4; ++i)
        sums[i] = hn::MulAdd(factors, load(right.at(std::min(first + i, columns - 1), k).first, count), sums[i]);
    });
#pragma GCC unroll 4
    for (std::size_t i = 0; i < 4; ++i)
      result[std::min(first + i, columns - 1)] = hn::GetLane(hn::SumOfLanes(floats, sums[i]));
  }
}
