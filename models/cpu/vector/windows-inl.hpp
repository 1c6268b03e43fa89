// Poolings and depthwise convolutions, in both directions. Each pixel gathers what it needs, so none is written twice.

/// For each vector of the row, it starts two registers as `first` and -1, calls `visit(a, b, tap, channel, count)` for
/// each tap, and then `finish(a, b, at, channel, count)`. A tap's offset includes the channel.
template <class Visit, class Finish>
HWY_INLINE void for_each_window(const WindowRow& row, float first, const Visit& visit, const Finish& finish) {
  const std::size_t channels = row.channels;
  const std::span<const Tap> rows = row.down;
  for (std::size_t x = 0; x < row.across.destinations(); ++x) {
    const std::span<const Tap> columns = row.across.of(x);
    for_each_group(channels, [&]<std::size_t vectors>(Constant<vectors>, std::size_t channel, std::size_t count) TROUPE_INLINED {
      Vectors<vectors> a;
      Vectors<vectors> b;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) {
        a[v] = all(first);
        b[v] = hn::BitCast(floats, hn::Set(integers, -1));
      }
      for (const Tap& down : rows) {
        for (const Tap& across : columns) {
#pragma GCC unroll 4
          for (std::size_t v = 0; v < vectors; ++v) {
            const std::size_t own = channel + (v * lanes);
            visit(a[v], b[v], Tap{down.offset + across.offset + own, down.number + across.number, down.share * across.share}, own, count);
          }
        }
      }
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) finish(a[v], b[v], (x * channels) + channel + (v * lanes), channel + (v * lanes), count);
    });
  }
}

/// Stores the sums of `add(sum, tap, channel, count)`.
template <class Add>
HWY_INLINE void sum_windows(const WindowRow& row, const Add& add) {
  const Numbers to = row.row;
  for_each_window(
      row, 0, [&](Vector& sum, Vector&, Tap tap, std::size_t channel, std::size_t count) TROUPE_INLINED { sum = add(sum, tap, channel, count); },
      [&](Vector sum, Vector, std::size_t at, std::size_t, std::size_t count) TROUPE_INLINED { store(sum, to, at, count); });
}

void take_means(const WindowRow& row) {
  const Numbers image = row.image;
  sum_windows(row, [&](Vector sum, Tap tap, std::size_t, std::size_t count)
                       TROUPE_INLINED { return hn::MulAdd(all(tap.share), load(image, tap.offset, count), sum); });
}

// As `formula::beats`. The winners are integers, which travel here as the bits of floats.
void take_maxima(const WindowRow& row, float floor, std::int32_t* winners) {
  const Numbers image = row.image;
  const Numbers to = row.row;
  for_each_window(
      row, floor,
      [&](Vector& best, Vector& winner, Tap tap, std::size_t, std::size_t count) TROUPE_INLINED {
        const Vector value = load(image, tap.offset, count);
        const auto loses = hn::Or(value <= best, hn::IsNaN(best));
        best = hn::IfThenElse(loses, best, value);
        winner = hn::IfThenElse(loses, winner, hn::BitCast(floats, hn::Set(integers, tap.number)));
      },
      [&](Vector best, Vector winner, std::size_t at, std::size_t, std::size_t count) TROUPE_INLINED {
        store(best, to, at, count);
        store(winner, reinterpret_cast<float*>(winners) + at, count);
      });
}

void route_to_winners(const WindowRow& row, const std::int32_t* winners) {
  const Numbers slopes = row.image;
  sum_windows(row, [&](Vector sum, Tap tap, std::size_t, std::size_t count) TROUPE_INLINED {
    const auto winner = hn::BitCast(integers, load(reinterpret_cast<const float*>(winners) + tap.offset, count));
    const auto has_won = hn::RebindMask(floats, winner == hn::Set(integers, tap.number));
    return sum + hn::IfThenElseZero(has_won, load(slopes, tap.offset, count));
  });
}

void weigh_taps(const WindowRow& row, const float* filters, Epilogue epilogue) {
  const Numbers image = row.image;
  const std::size_t channels = row.channels;
  sum_windows(row, [&](Vector sum, Tap tap, std::size_t channel, std::size_t count) TROUPE_INLINED {
    const float* weights = filters + (static_cast<std::size_t>(tap.number) * channels) + channel;
    return hn::MulAdd(load(weights, count), load(image, tap.offset, count), sum);
  });
  if (!epilogue.is_empty()) finish(row.across.destinations(), channels, epilogue, row.row, channels, row.row, channels);
}

// Here `across` has an entry for each of the window's columns, whose taps are the pixels that it sees along the row.
void add_tap_slopes(const WindowRow& row, float* slopes) {
  const Numbers image = row.image;
  const Numbers output_slopes = row.row;
  const std::size_t channels = row.channels;
  for (const Tap& down : row.down) {
    for (std::size_t column = 0; column < row.across.destinations(); ++column) {
      float* of_tap = slopes + ((static_cast<std::size_t>(down.number) + column) * channels);
      for_each_group(channels, [&]<std::size_t vectors>(Constant<vectors>, std::size_t channel, std::size_t count) TROUPE_INLINED {
        Vectors<vectors> sums;
#pragma GCC unroll 4
        for (std::size_t v = 0; v < vectors; ++v) sums[v] = zeros();
        for (const Tap& pixel : row.across.of(column)) {
          const std::size_t output = (static_cast<std::size_t>(pixel.number) * channels) + channel;
          const std::size_t input = down.offset + pixel.offset + channel;
#pragma GCC unroll 4
          for (std::size_t v = 0; v < vectors; ++v)
            sums[v] = hn::MulAdd(load(output_slopes, output + (v * lanes), count), load(image, input + (v * lanes), count), sums[v]);
        }
#pragma GCC unroll 4
        for (std::size_t v = 0; v < vectors; ++v) {
          float* total = of_tap + channel + (v * lanes);
          store(load(total, count) + sums[v], total, count);
        }
      });
    }
  }
}
