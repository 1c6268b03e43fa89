// Products of blocks: a dense one, and one that skips the zeros which a ReLU or a max pooling leaves.

constexpr std::size_t strip_rows = 6;

/// Sums in registers, for `height` rows by `vectors` vectors of a result. If only `rows` exist, the last is repeated.
template <std::size_t height, std::size_t vectors>
struct Sums {
  /// Calls `visit(sum, place)` for each, with its place in a matrix of the result's shape.
  template <class Float, class Visit>
  HWY_INLINE void for_each(Strided<Float> matrix, const Visit& visit) {
#pragma GCC unroll 8
    for (std::size_t r = 0; r < height; ++r) {
      Float* first = matrix.first + ((row + std::min(r, rows - 1)) * matrix.stride) + column;
#pragma GCC unroll 16
      for (std::size_t v = 0; v < vectors; ++v) visit(values[(r * vectors) + v], first + (v * lanes));
    }
  }

  HWY_INLINE void start(const Block& block) {
#pragma GCC unroll 32
    for (Vector& sum : values) sum = zeros();
    if (block.start.first != nullptr) for_each(block.start, [](Vector& sum, const float* place) TROUPE_INLINED { sum = load(place); });
  }

  HWY_INLINE void end(const Block& block) {
    for (std::size_t bits = block.addends.chosen; bits != 0; bits &= bits - 1) {
      for_each(block.addends.lowest_of(bits),
               [](Vector& sum, const float* place) TROUPE_INLINED { sum = load(place) + sum; });
    }
    if (block.relu) for_each(block.result, [](Vector& sum, float*) TROUPE_INLINED { sum = relu(sum); });
    for_each(block.result, [](Vector& sum, float* place) TROUPE_INLINED { store(sum, place); });
  }

  std::size_t row;
  std::size_t rows;
  std::size_t column;
  Vectors<height * vectors> values;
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
HWY_NOINLINE void multiply_strip(const Block& block, const Strip& strip) {
  Sums<height, vectors> sums{strip.row, strip.rows, strip.column, {}};
  sums.start(block);
  const std::array<const float*, strip_rows> left = strip.left;
  const float* right = strip.right;
  const std::size_t right_stride = block.right.row_stride;
  const auto add_term = [&](std::size_t offset) TROUPE_INLINED {
    Vectors<vectors> terms;
#pragma GCC unroll 4
    for (std::size_t v = 0; v < vectors; ++v) terms[v] = load(right + (v * lanes));
#pragma GCC unroll 8
    for (std::size_t row = 0; row < height; ++row) {
      const Vector factor = all(left[row][offset]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) sums.values[(row * vectors) + v] = hn::MulAdd(factor, terms[v], sums.values[(row * vectors) + v]);
    }
    right += right_stride;
  };
  if (block.left.term_offsets != nullptr) {
    for (const std::size_t offset : std::span(block.left.term_offsets, block.depth)) add_term(offset);
  } else {
    const std::size_t step = block.left.step;
    for (std::size_t offset = 0, end = block.depth * step; offset != end; offset += step) add_term(offset);
  }
  sums.end(block);
}

template <std::size_t vectors>
HWY_INLINE void multiply_rows(const Block& block, const Strip& strip) {
  strip.rows > 3 ? multiply_strip<strip_rows, vectors>(block, strip) : multiply_strip<3, vectors>(block, strip);
}

/// For a last panel, which is narrower than the others and must not be read or written past its end.
HWY_NOINLINE void multiply_narrow(const Block& block, const Strip& strip) {
  const std::size_t columns = block.columns - strip.column;
  if (columns == lanes) return multiply_rows<1>(block, strip);
  if (columns == 2 * lanes) return multiply_rows<2>(block, strip);
  alignas(64) std::array<float, strip_rows * panel> wide{};
  const Block plain{strip.rows, panel, block.depth, block.left, block.right, {wide.data(), panel}, {wide.data(), panel}};
  if (block.start.first != nullptr)
    finish(strip.rows, columns, {}, block.start.at(strip.row, strip.column).first, block.start.stride, wide.data(), panel);
  const Strip own{0, strip.rows, 0, strip.left, strip.right};
  if (columns < lanes) {
    multiply_rows<1>(plain, own);
  } else if (columns < 2 * lanes) {
    multiply_rows<2>(plain, own);
  } else {
    multiply_rows<panel_vectors>(plain, own);
  }
  for (std::size_t bits = block.addends.chosen; bits != 0; bits &= bits - 1) {
    for (std::size_t i = 0; i < strip.rows; ++i)
      add(columns, block.addends.lowest_of(bits).at(strip.row + i, strip.column).first, &wide[i * panel], &wide[i * panel]);
  }
  finish(strip.rows, columns, {nullptr, block.relu ? index_of<formula::Relu> : 0}, wide.data(), panel,
         block.result.at(strip.row, strip.column).first, block.result.stride);
}

/// The columns from `first` on, which begins a panel.
void multiply_dense(const Block& block, std::size_t first) {
  for (std::size_t row = 0; row < block.rows && first < block.columns; row += strip_rows) {
    Strip strip{row, std::min(strip_rows, block.rows - row), first, {}, block.right.first + (first / panel * block.right.panel_stride)};
    for (std::size_t i = 0; i < strip_rows; ++i) {
      const std::size_t own = row + std::min(i, strip.rows - 1);
      strip.left[i] = block.left.first + (block.left.row_offsets != nullptr ? block.left.row_offsets[own] : own * block.left.row_stride);
    }
    for (; strip.column + panel <= block.columns; strip.column += panel, strip.right += block.right.panel_stride)
      multiply_rows<panel_vectors>(block, strip);
    if (strip.column < block.columns) multiply_narrow(block, strip);
  }
}

/// So many sums in flight hide the latency of a multiply-add, and so many rows of them fit the nearest cache.
constexpr std::size_t sparse_vectors = lanes == 4 && panel_vectors == 4 ? 16 : 8;
constexpr std::size_t sparse_depth = lanes == 16 ? 64 : 96;

using Ends = std::array<std::size_t, block_rows + 1>;

#if HWY_TARGET != HWY_AVX3
/// For each mask, the lanes that it has. Highway's own Compress would copy such a table to the stack in every call.
constexpr auto lanes_in_masks = [] {
  std::array<std::array<std::int32_t, lanes>, 1U << lanes> table{};
  for (std::size_t mask = 0; mask < table.size(); ++mask) {
    for (std::size_t lane = 0, found = 0; lane < lanes; ++lane) {
      if (((mask >> lane) & 1U) != 0) table[mask][found++] = static_cast<std::int32_t>(lane);
    }
  }
  return table;
}();
#endif

/// Moves the values that are not zero to the front, and returns their lanes. NaN is one of them.
HWY_INLINE hn::Vec<Integers> compress(Vector& values, std::size_t& count) {
  const auto is_zero = values == zeros();
#if HWY_TARGET == HWY_AVX3
  count += lanes - hn::CountTrue(floats, is_zero);
  values = hn::Compress(values, hn::Not(is_zero));
  return hn::Compress(hn::Iota(integers, 0), hn::RebindMask(integers, hn::Not(is_zero)));
#else
  std::array<std::uint8_t, 8> bits{};
  hn::StoreMaskBits(floats, is_zero, bits.data());
  const unsigned mask = bits[0] ^ ((1U << lanes) - 1);
  const auto kept = hn::LoadU(integers, lanes_in_masks[mask].data());
  count += hwy::PopCount(mask);
  values = hn::TableLookupLanes(values, hn::IndicesFromVec(floats, kept));
  return kept;
#endif
}

/// Lists the non-zeros of each left row, in some of its columns, with the places of the right rows that they multiply.
HWY_NOINLINE void list_non_zeros(const Block& block, Range depth, Ends& ends) {
  const auto stride = hn::Set(integers, static_cast<std::int32_t>(block.right.row_stride));
  float* const non_zeros = block.non_zeros;
  auto* const places = reinterpret_cast<std::int32_t*>(block.places);
  std::size_t found = 0;
  for (std::size_t row = 0; row < block.rows; ++row) {
    const float* left = block.left.first + (row * block.left.row_stride) + depth.begin;
    auto first = hn::Set(integers, static_cast<std::int32_t>(depth.begin));
    for_each_vector(depth.size(), [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      Vector values = load(left + i, count);
      const std::size_t before = found;
      hn::StoreU((compress(values, found) + first) * stride, integers, places + before);
      store(values, non_zeros + before);
      first = first + hn::Set(integers, lanes);
    });
    ends[row + 1] = found;
  }
}

/// Goes on with the result's columns from `column` on, as long as there are so many vectors of them.
template <std::size_t vectors>
HWY_NOINLINE std::size_t add_non_zeros(const Block block, const Ends& ends, std::size_t column) {
  for (; column + (vectors * lanes) <= block.columns; column += vectors * lanes) {
    const float* right = block.right.first + (column / panel * block.right.panel_stride);
    for (std::size_t row = 0; row < block.rows; ++row) {
      Sums<1, vectors> sums{row, 1, column, {}};
      sums.start(block);
      for (std::size_t i = ends[row]; i < ends[row + 1]; ++i) {
        const Vector factor = all(block.non_zeros[i]);
        const float* terms = right + block.places[i];
#pragma GCC unroll 16
        for (std::size_t v = 0; v < vectors; ++v) {
          const Vector term = load(terms + (v / panel_vectors * block.right.panel_stride) + (v % panel_vectors * lanes));
          sums.values[v] = hn::MulAdd(factor, term, sums.values[v]);
        }
      }
      sums.end(block);
    }
  }
  return column;
}

/// From a few of the rows. Both ways give the same bits, so this only has to be right most of the time.
bool is_sparse_enough(const Block& block) {
  if (block.non_zeros == nullptr || block.left.step != 1 || block.left.row_offsets != nullptr || block.columns < 4 * lanes || block.depth < 16) return false;
  std::size_t seen = 0;
  std::size_t zero = 0;
  for (std::size_t row = 0; row < block.rows; row += (block.rows / 8) | 1U) {
    for (std::size_t i = 0; i + lanes <= block.depth; i += lanes, seen += lanes)
      zero += hn::CountTrue(floats, load(block.left.first + (row * block.left.row_stride) + i) == zeros());
  }
  // In units of the dense product's time: each term, each list, and making the lists.
  const float density = 1 - (static_cast<float>(zero) / static_cast<float>(seen));
  const float per_term = block.columns < sparse_vectors * lanes ? 2.2F : 1.2F;
  return (per_term * density) + (6 / static_cast<float>(std::min(block.depth, sparse_depth))) +
             (2.0F * lanes / static_cast<float>(block.columns)) < 1;
}

void multiply(const Block& block) {
  if (!is_sparse_enough(block)) return multiply_dense(block, 0);
  std::size_t done = 0;
  for (std::size_t k = 0; k < block.depth; k += sparse_depth) {
    Block part = block;
    if (k > 0) part.start = block.result.to_read();
    if (k + sparse_depth < block.depth) {
      part.addends = {};
      part.relu = false;
    }
    Ends ends{};
    list_non_zeros(block, {k, std::min(k + sparse_depth, block.depth)}, ends);
    done = add_non_zeros<4>(part, ends, add_non_zeros<sparse_vectors>(part, ends, 0));
  }
  multiply_dense(block, done);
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
    for (std::size_t i = 0; i < 4; ++i) result[std::min(first + i, columns - 1)] = hn::GetLane(hn::SumOfLanes(floats, sums[i]));
  }
}
