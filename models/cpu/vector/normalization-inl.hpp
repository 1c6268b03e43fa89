// Sums over rows, and the passes of a batch norm.

/// Writes `kinds` rows of sums. `add(sums, at, channel, count)` adds the terms of one vector of the input.
/// A few rows at a time are summed in registers, which is both quicker and more exact than one long chain.
template <std::size_t kinds, class Add>
HWY_INLINE void sum_rows(const NormRows& rows, float* totals, const Add& add) {
  constexpr std::size_t rows_at_once = 16;
  const std::size_t channels = rows.channels;
  std::fill_n(totals, kinds * channels, 0.0F);
  for (std::size_t top = 0; top < rows.rows; top += rows_at_once) {
    const std::size_t bottom = std::min(top + rows_at_once, rows.rows);
    for_each_vector(channels, [&](std::size_t channel, std::size_t count) TROUPE_INLINED {
      // The walk down each column hides from the processor that memory is read in order.
      const std::size_t ahead = (bottom * channels) + (channel * rows_at_once);
      for (std::size_t i = 0; i < rows_at_once * lanes; i += floats_in_a_line) {
        __builtin_prefetch((rows.input + ahead + i).data);
        if (rows.other.data != nullptr) __builtin_prefetch((rows.other + ahead + i).data);
      }
      Vectors<2> sums = {zeros(), zeros()};
      for (std::size_t row = top; row < bottom; ++row) add(sums, (row * channels) + channel, channel, count);
      for (std::size_t kind = 0; kind < kinds; ++kind) {
        float* total = totals + (kind * channels) + channel;
        store(load(total, count) + sums[kind], total, count);
      }
    });
  }
}

void sum_columns(const NormRows& rows, float* totals) {
  const Numbers input = rows.input;
  sum_rows<1>(rows, totals, [&](Vector* sums, std::size_t at, std::size_t, std::size_t count) TROUPE_INLINED {
    sums[0] = sums[0] + load(input, at, count);
  });
}

// Without the first row taken off, a large mean would drown the variance.
void sum_moments(const NormRows& rows, float* totals) {
  const Numbers input = rows.input;
  float* first_row = totals + (2 * rows.channels);
  finish(1, rows.channels, {}, input, 0, first_row, 0);
  sum_rows<2>(rows, totals, [&](Vector* sums, std::size_t at, std::size_t channel, std::size_t count) TROUPE_INLINED {
    const Vector difference = load(input, at, count) - load(first_row + channel, count);
    sums[0] = sums[0] + difference;
    sums[1] = hn::MulAdd(difference, difference, sums[1]);
  });
}

/// A copy of the operands, which the compiler can keep in registers.
struct Norm {
  HWY_INLINE Vector centred(std::size_t at, std::size_t channel, std::size_t count) const {
    return load(rows.input, at, count) - load(of.mean + channel, count);
  }
  HWY_INLINE Vector normalized(Vector centred, std::size_t channel, std::size_t count) const {
    return hn::MulAdd(centred, load(of.scale + channel, count), load(of.shift + channel, count));
  }
  /// Before the ReLU, if there is one.
  HWY_INLINE Vector grad(Vector centred, std::size_t at, std::size_t channel, std::size_t count) const {
    const Vector given = load(rows.other, at, count);
    return rows.relu ? hn::IfThenZeroElse(normalized(centred, channel, count) <= zeros(), given) : given;
  }

  /// Stores `output(at, channel, count)` for each vector.
  template <class Output>
  HWY_INLINE void write(const Output& output) const {
    for (std::size_t row = 0; row < rows.rows; ++row) {
      for_each_vector(rows.channels, [&](std::size_t channel, std::size_t count) TROUPE_INLINED {
        const std::size_t at = (row * rows.channels) + channel;
        store(output(at, channel, count), rows.output, at, count);
      });
    }
  }

  NormRows rows;
  formula::Coefficients<const float> of{rows.coefficients, rows.channels};
};

void sum_grads(const NormRows& rows, float* totals) {
  const Norm norm{rows};
  sum_rows<2>(rows, totals, [&](Vector* sums, std::size_t at, std::size_t channel, std::size_t count) TROUPE_INLINED {
    const Vector centred = norm.centred(at, channel, count);
    const Vector grad = norm.grad(centred, at, channel, count);
    sums[0] = sums[0] + grad;
    sums[1] = hn::MulAdd(grad, centred, sums[1]);
  });
}

void normalize(const NormRows& rows) {
  const Norm norm{rows};
  norm.write([&](std::size_t at, std::size_t channel, std::size_t count) TROUPE_INLINED {
    Vector output = norm.normalized(norm.centred(at, channel, count), channel, count);
    if (norm.rows.other.data != nullptr) output = output + load(norm.rows.other, at, count);
    return norm.rows.relu ? relu(output) : output;
  });
}

void normalize_backward(const NormRows& rows, const float* terms) {
  const Norm norm{rows};
  const float* offsets = terms + rows.channels;
  norm.write([&](std::size_t at, std::size_t channel, std::size_t count) TROUPE_INLINED {
    const Vector centred = norm.centred(at, channel, count);
    return hn::MulAdd(norm.grad(centred, at, channel, count), load(norm.of.scale + channel, count),
                      hn::MulAdd(centred, load(terms + channel, count), load(offsets + channel, count)));
  });
}
