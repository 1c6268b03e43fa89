// Poolings and depthwise convolutions, in both directions. Each pixel gathers what it needs, so none is written twice.

/// For each vector of the row, it starts two registers as `first` and -1, calls `visit(a, b, values, tap, at, count)`
/// for each tap, and then `finish(a, b, place in the row, count)`. `beside(tap, channel)` gives floats that `visit`
/// finds at `at`, such as the tap's weights.
template <class Beside, class Visit, class Finish>
HWY_INLINE void for_each_window(const WindowRow& row, float first, const Beside& beside, const Visit& visit,
                                const Finish& finish) {
  const std::size_t channels = row.channels;
  const std::span<const Tap> rows = row.down;
  with_type(row.image, [&](const auto* image) TROUPE_INLINED {
    for (std::size_t x = 0; x < row.across.destinations(); ++x) {
      const std::span<const Tap> columns = row.across.of(x);
      for_each_group(
          channels, [&]<std::size_t vectors>(Constant<vectors>, std::size_t channel, std::size_t count) TROUPE_INLINED {
            Vectors<vectors> a;
            Vectors<vectors> b;
#pragma GCC unroll 4
            for (std::size_t v = 0; v < vectors; ++v) {
              a[v] = all(first);
              b[v] = hn::BitCast(floats, hn::Set(integers, -1));
            }
            for (const Tap& down : rows) {
              for (const Tap& across : columns) {
                const Tap tap{down.offset + across.offset + channel, down.number + across.number,
                              down.share * across.share};
                const auto* values = settled(image + tap.offset);
                const float* others = settled(beside(tap, channel));
#pragma GCC unroll 4
                for (std::size_t v = 0; v < vectors; ++v)
                  visit(a[v], b[v], load(values + (v * lanes), count), tap, others + (v * lanes), count);
              }
            }
#pragma GCC unroll 4
            for (std::size_t v = 0; v < vectors; ++v) finish(a[v], b[v], (x * channels) + channel + (v * lanes), count);
          });
    }
  });
}

/// Stores the sums of `add(sum, values, tap, at, count)`.
template <class Beside, class Add>
HWY_INLINE void sum_windows(const WindowRow& row, const Beside& beside, const Add& add) {
  const Numbers to = row.row;
  for_each_window(
      row, 0, beside,
      [&](Vector& sum, Vector&, Vector values, Tap tap, const float* at, std::size_t count)
          TROUPE_INLINED { sum = add(sum, values, tap, at, count); },
      [&](Vector sum, Vector, std::size_t place, std::size_t count) TROUPE_INLINED { store(sum, to, place, count); });
}

constexpr std::array<float, 4 * lanes> unread{};
constexpr auto nothing_beside = [](Tap, std::size_t) { return unread.data(); };

void take_means(const WindowRow& row) {
  sum_windows(row, nothing_beside, [](Vector sum, Vector values, Tap tap, const float*, std::size_t) TROUPE_INLINED {
    return hn::MulAdd(all(tap.share), values, sum);
  });
}

// As `formula::beats`. The winners are integers, which travel here as the bits of floats.
void take_maxima(const WindowRow& row, float floor, std::int32_t* winners) {
  const Numbers to = row.row;
  for_each_window(
      row, floor, nothing_beside,
      [](Vector& best, Vector& winner, Vector values, Tap tap, const float*, std::size_t) TROUPE_INLINED {
        const auto loses = hn::Or(values <= best, hn::IsNaN(best));
        best = hn::IfThenElse(loses, best, values);
        winner = hn::IfThenElse(loses, winner, hn::BitCast(floats, hn::Set(integers, tap.number)));
      },
      [&](Vector best, Vector winner, std::size_t place, std::size_t count) TROUPE_INLINED {
        store(best, to, place, count);
        store(winner, reinterpret_cast<float*>(winners) + place, count);
      });
}

void route_to_winners(const WindowRow& row, const std::int32_t* winners) {
  sum_windows(
      row, [winners](Tap tap, std::size_t) { return reinterpret_cast<const float*>(winners) + tap.offset; },
      [](Vector sum, Vector grads, Tap tap, const float* winner, std::size_t count) TROUPE_INLINED {
        const auto has_won = hn::BitCast(integers, load(winner, count)) == hn::Set(integers, tap.number);
        return sum + hn::IfThenElseZero(hn::RebindMask(floats, has_won), grads);
      });
}

void weigh_taps(const WindowRow& row, const float* filters, Epilogue epilogue) {
  const std::size_t channels = row.channels;
  sum_windows(
      row,
      [=](Tap tap, std::size_t channel) {
        return filters + (static_cast<std::size_t>(tap.number) * channels) + channel;
      },
      [](Vector sum, Vector values, Tap, const float* weights, std::size_t count)
          TROUPE_INLINED { return hn::MulAdd(load(weights, count), values, sum); });
  if (!epilogue.is_empty()) finish(row.across.destinations(), channels, epilogue, row.row, channels, row.row, channels);
}

// Here `across` has an entry for each of the window's columns, whose taps are the pixels that it sees along the row.
void add_tap_grads(const WindowRow& row, float* grads) {
  const std::size_t channels = row.channels;
  with_type(row.image, [&]<class Number>(const Number* image) TROUPE_INLINED {
    const auto* output_grads = static_cast<const Number*>(row.row.data);
    for (std::size_t i = 0; i < row.down.size() * row.across.destinations(); ++i) {
      const Tap down = row.down[i / row.across.destinations()];
      const std::size_t column = i % row.across.destinations();
      float* of_tap = grads + ((static_cast<std::size_t>(down.number) + column) * channels);
      for_each_group(channels, [&]<std::size_t vectors>(Constant<vectors>, std::size_t channel,
                                                        std::size_t count) TROUPE_INLINED {
        Vectors<vectors> sums;
#pragma GCC unroll 4
        for (std::size_t v = 0; v < vectors; ++v) sums[v] = zeros();
        for (const Tap& pixel : row.across.of(column)) {
          const Number* output = settled(output_grads + (static_cast<std::size_t>(pixel.number) * channels) + channel);
          const Number* input = settled(image + down.offset + pixel.offset + channel);
#pragma GCC unroll 4
          for (std::size_t v = 0; v < vectors; ++v)
            sums[v] = hn::MulAdd(load(output + (v * lanes), count), load(input + (v * lanes), count), sums[v]);
        }
#pragma GCC unroll 4
        for (std::size_t v = 0; v < vectors; ++v) {
          float* total = of_tap + channel + (v * lanes);
          store(load(total, count) + sums[v], total, count);
        }
      });
    }
  });
}
