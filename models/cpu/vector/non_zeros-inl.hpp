// Products that skip the zeros which a ReLU or a max pooling leaves. Each non-zero of a left row adds one row of the
// right factor to sums that stay in registers.

/// So many sums in flight hide the latency of a multiply-add.
constexpr std::size_t sparse_vectors = lanes == 4 ? 16 : 8;
constexpr std::size_t sparse_columns = sparse_vectors * lanes;
constexpr std::size_t sparse_depth = lanes == 16 ? 64 : 96;

std::size_t count_zeros(std::size_t size, const float* values) {
  std::size_t found = 0;
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    found += hn::CountTrue(floats, load(values + i, count) == zeros()) - (lanes - count);
  });
  return found;
}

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

void list_non_zeros(std::size_t rows, std::size_t depth, Strided<const float> left, NonZeros to) {
  std::size_t found = to.begins[0];
  for (std::size_t row = 0; row < rows; ++row) {
    auto first = hn::Zero(integers);
    for_each_vector(depth, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      Vector values = load(left.at(row, i).first, count);
      const std::size_t before = found;
      hn::StoreU((compress(values, found) + first) * hn::Set(integers, sparse_columns), integers, to.places + before);
      store(values, to.values + before);
      first = first + hn::Set(integers, lanes);
    });
    to.begins[row + 1] = found;
  }
}

template <std::size_t vectors>
HWY_NOINLINE void add_non_zeros(const Block& given, NonZeros left) {
  const Block block = given;
  Prefetcher prefetcher(block.upcoming, block.rows);
  for (std::size_t row = 0; row < block.rows; ++row) {
    prefetcher.turn();
    for (std::size_t i = 0; block.start.first != block.result.first && row + 4 < block.rows && i < vectors * lanes;
         i += floats_in_a_line)
      __builtin_prefetch(block.result.at(row + 4, i).first);
    const Corner<1, vectors> corner{row, 1, 0};
    Vectors<vectors> sums;
    corner.start(sums, block);
    // Each place is loaded a turn early, so that the row's loads need not wait for it.
    std::size_t i = left.begins[row];
    for (std::int32_t place = left.places[i]; i < left.begins[row + 1]; ++i) {
      const Vector factor = all(left.values[i]);
      const float* terms = settled(block.right.first + std::exchange(place, left.places[i + 1]));
#pragma GCC unroll 16
      for (std::size_t v = 0; v < vectors; ++v) sums[v] = hn::MulAdd(factor, load(terms + (v * lanes)), sums[v]);
    }
    corner.end(sums, block);
  }
}

void multiply_non_zeros(const Block& block, NonZeros left) {
  auto* add_rows = add_non_zeros<sparse_vectors>;
  std::size_t width = sparse_columns;
  if (block.columns <= sparse_columns / 4) {
    add_rows = add_non_zeros<sparse_vectors / 4>;
    width /= 4;
  } else if (block.columns <= sparse_columns / 2) {
    add_rows = add_non_zeros<sparse_vectors / 2>;
    width /= 2;
  }
  if (block.columns == width) return add_rows(block, left);
  for (std::size_t row = 0; row < block.rows; row += strip_rows) {
    with_padded_result<sparse_columns>(block, {row, std::min(strip_rows, block.rows - row), 0, {}, nullptr},
                                       [&](const Block& padded, const Strip&) TROUPE_INLINED {
                                         add_rows(padded, {left.values, left.places, left.begins + row});
                                       });
  }
}
