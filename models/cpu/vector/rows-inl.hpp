// Softmaxes and layer norms, which each work along one row.

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

HWY_INLINE float total_of(Vector sums) { return hn::GetLane(hn::SumOfLanes(floats, sums)); }

/// The first `count` lanes, and `rest` in the others.
HWY_INLINE Vector first_lanes(Vector values, std::size_t count, float rest = 0) {
  return count == lanes ? values : hn::IfThenElse(hn::FirstN(floats, count), values, all(rest));
}

float dot(std::size_t size, const float* left, const float* right) {
  Vector sums = zeros();
  for_each_vector(size, [&](std::size_t i, std::size_t count)
                            TROUPE_INLINED { sums = hn::MulAdd(load(left + i, count), load(right + i, count), sums); });
  return total_of(sums);
}

/// Of numbers that are at most 0.
HWY_INLINE Vector odds_of(Vector below) {
  const auto [scale, rest] = split_exponential(hn::IfThenElse(below < all(-88), all(-88), below));
  return hn::MulAdd(scale, rest, scale);
}

/// log(1 + x) for x from 0 to 1, as twice the series of atanh(x / (2 + x)).
HWY_INLINE Vector log_of_one_plus(Vector x) {
  const Vector z = x / (all(2) + x);
  Vector series = all(2.0F / 13);
#pragma GCC unroll 6
  for (const float odd : {11.0F, 9.0F, 7.0F, 5.0F, 3.0F, 1.0F}) series = hn::MulAdd(series, z * z, all(2 / odd));
  return series * z;
}

float logistic_pairs(std::size_t size, const float* shares, float weight, float* scores) {
  Vector losses = zeros();
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    const Vector share = load(shares + i, count);
    const Vector score = load(scores + i, count);
    const Vector margin = hn::IfThenElse(share < zeros(), hn::Neg(score), score);
    // The loss is log(1 + e^-margin), in a form that cannot overflow.
    const Vector small = odds_of(hn::Neg(hn::Abs(margin)));
    const auto is_right = margin > zeros();
    losses = hn::MulAdd(hn::Abs(share), log_of_one_plus(small) - hn::IfThenZeroElse(is_right, margin), losses);
    store(all(-weight) * share * hn::IfThenElse(is_right, small, all(1)) / (all(1) + small), scores + i, count);
  });
  return hn::GetLane(hn::SumOfLanes(floats, losses));
}

SoftmaxTotals exponentiate(std::size_t size, const float* row, float* odds) {
  Vector highest = all(std::numeric_limits<float>::lowest());
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    highest = hn::Max(first_lanes(load(row + i, count), count, minus_infinity), highest);
  });
  highest = hn::MaxOfLanes(floats, highest);
  Vector sums = zeros();
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    const Vector own = first_lanes(odds_of(load(row + i, count) - highest), count);
    store(own, odds + i, count);
    sums = sums + own;
  });
  return {hn::GetLane(highest), total_of(sums)};
}

void softmax_backward(std::size_t size, const float* grad, const float* output, float* result) {
  const Vector mean = all(dot(size, grad, output));
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    store(load(output + i, count) * (load(grad + i, count) - mean), result + i, count);
  });
}

/// A vector of a row of scores, scaled and masked.
HWY_INLINE Vector score_at(const ScoreRow& row, std::size_t i) {
  const std::size_t count = std::min(lanes, row.seen - i);
  const Vector scaled = load(row.scores + i) * all(row.scale);
  return first_lanes(row.mask == nullptr ? scaled : scaled + load(row.mask + i, count), count, minus_infinity);
}

void attend(const ScoreRow& given) {
  const ScoreRow row = given;
  Vector highest = all(std::numeric_limits<float>::lowest());
  for (std::size_t i = 0; i < row.seen; i += lanes) {
    const Vector scores = score_at(row, i);
    store(scores, row.scores + i);
    highest = hn::Max(scores, highest);
  }
  highest = hn::MaxOfLanes(floats, highest);
  Vector sums = zeros();
  std::size_t i = 0;
  for (; i < row.seen; i += lanes) {
    const Vector odds = odds_of(load(row.scores + i) - highest);
    sums = sums + odds;
    store(row.factors == nullptr ? odds : odds * load(row.factors + i), row.scores + i);
  }
  for (; i < row.size; i += lanes) store(zeros(), row.scores + i);
  const float total = total_of(sums);
  row.moments[0] = hn::GetLane(highest);
  row.moments[1] = total == 0 ? 0 : 1 / total;
}

void attend_backward(const ScoreRow& given, float mean_grad, float* grads) {
  const ScoreRow row = given;
  const Vector highest = all(row.moments[0]);
  const Vector inverse_total = all(row.moments[1]);
  std::size_t i = 0;
  for (; i < row.seen; i += lanes) {
    const Vector share = odds_of(score_at(row, i) - highest) * inverse_total;
    const Vector factor = row.factors == nullptr ? all(1) : load(row.factors + i);
    const Vector grad = share * all(row.scale) * hn::MulSub(load(grads + i), factor, all(mean_grad));
    store(first_lanes(grad, std::min(lanes, row.seen - i)), grads + i);
    store(share * factor, row.scores + i);
  }
  for (; i < row.size; i += lanes) {
    store(zeros(), row.scores + i);
    store(zeros(), grads + i);
  }
}

void normalize_rows(const LayerRows& given) {
  const LayerRows rows = given;
  const float share = 1 / static_cast<float>(rows.width);
  for (std::size_t row = 0; row < rows.count; ++row) {
    const float* x = rows.input + (row * rows.width);
    Vector sums = zeros();
    if (rows.centers)
      for_each_vector(rows.width,
                      [&](std::size_t i, std::size_t count) TROUPE_INLINED { sums = sums + load(x + i, count); });
    rows.moments[2 * row] = total_of(sums) * share;
  }
  // In passes over all rows, so that the processor need not wait for one row's sum.
  for (std::size_t row = 0; row < rows.count; ++row) {
    const float* x = rows.input + (row * rows.width);
    const Vector mean = all(rows.moments[2 * row]);
    Vector squares = zeros();
    for_each_vector(rows.width, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      const Vector distance = first_lanes(load(x + i, count) - mean, count);
      squares = hn::MulAdd(distance, distance, squares);
    });
    rows.moments[(2 * row) + 1] = 1 / std::sqrt((total_of(squares) * share) + rows.eps);
  }
  for (std::size_t row = 0; row < rows.count; ++row) {
    const Vector mean = all(rows.moments[2 * row]);
    const Vector inverse = all(rows.moments[(2 * row) + 1]);
    for_each_vector(rows.width, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      Vector y = (load(rows.input + (row * rows.width) + i, count) - mean) * inverse;
      if (rows.gain != nullptr) y = y * load(rows.gain + i, count);
      store(rows.bias == nullptr ? y : y + load(rows.bias + i, count), rows.output + (row * rows.width) + i, count);
    });
  }
}

void normalize_rows_backward(const LayerRows& given, const float* grads, float* sums) {
  const LayerRows rows = given;
  const float share = 1 / static_cast<float>(rows.width);
  std::fill_n(sums, 2 * rows.width, 0.0F);
  for (std::size_t row = 0; row < rows.count; ++row) {
    const std::size_t first = row * rows.width;
    const Vector mean = all(rows.moments[2 * row]);
    const Vector inverse = all(rows.moments[(2 * row) + 1]);
    const auto normalized = [&](std::size_t i, std::size_t count)
                                TROUPE_INLINED { return (load(rows.input + first + i, count) - mean) * inverse; };
    const auto gained = [&](Vector grad, std::size_t i, std::size_t count)
                            TROUPE_INLINED { return rows.gain == nullptr ? grad : grad * load(rows.gain + i, count); };
    Vector plain = zeros();
    Vector weighted = zeros();
    for_each_vector(rows.width, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      const Vector grad = load(grads + first + i, count);
      const Vector x = normalized(i, count);
      plain = plain + gained(grad, i, count);
      weighted = hn::MulAdd(gained(grad, i, count), x, weighted);
      store(hn::MulAdd(grad, x, load(sums + i, count)), sums + i, count);
      store(grad + load(sums + rows.width + i, count), sums + rows.width + i, count);
    });
    plain = all(rows.centers ? total_of(plain) * share : 0);
    weighted = all(total_of(weighted) * share);
    for_each_vector(rows.width, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      const Vector grad = gained(load(grads + first + i, count), i, count) - plain;
      store(hn::NegMulAdd(normalized(i, count), weighted, grad) * inverse, rows.output + first + i, count);
    });
  }
}
