// The functions of formulas.hpp, on vectors.

HWY_INLINE Vector relu(Vector input) { return hn::IfThenZeroElse(input < zeros(), input); }

/// e^x as `scale * (1 + rest)`. Highway's own exponential is twice as slow, and does not keep a NaN.
struct Exponential {
  Vector scale;
  Vector rest;
};

/// x is from -88 to 88, or NaN. At -88, the scale is 0.
HWY_INLINE Exponential split_exponential(Vector x) {
  // The sum has x / ln 2, rounded, in its lowest bits, with the bias of a float's exponent added.
  const Vector rounder = all(12582912.0F + 127);
  const Vector shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), rounder);
  const Vector power = shifted - rounder;
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, of which the first multiplies exactly
  const Vector r = hn::MulAdd(power, all(2.12194440e-4F), hn::MulAdd(power, all(-0.693359375F), x));
  // Fitted to e^r for r up to ln 2 / 2.
  Vector series = all(1.3933658e-3F);
#pragma GCC unroll 4
  for (const float term : {8.3667717e-3F, 4.1666478e-2F, 1.6666541e-1F, 0.5F})
    series = hn::MulAdd(series, r, all(term));
  return {hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(integers, shifted))), hn::MulAdd(series, r * r, r)};
}

/// Keeps a NaN, on every processor.
HWY_INLINE Vector clamped(Vector x, float low, float high) {
  return hn::IfThenElse(x < all(low), all(low), hn::IfThenElse(x > all(high), all(high), x));
}

HWY_INLINE Vector exponential(Vector x) {
  const auto [scale, rest] = split_exponential(clamped(x, -88, 88));
  return hn::MulAdd(scale, rest, scale);
}

HWY_INLINE Vector sigmoid(Vector x) { return all(1) / (all(1) + exponential(hn::Neg(x))); }

/// From e^2x - 1, which keeps its digits near 0.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const auto [scale, rest] = split_exponential(clamped(x + x, -20, 20));
  const Vector less_one = hn::MulAdd(scale, rest, scale - all(1));
  return less_one / (less_one + all(2));
}

HWY_NOINLINE Vector smooth_activation(std::size_t function, Vector input) {
  return function == index_of<formula::Tanh> ? hyperbolic_tangent(input) : sigmoid(input);
}

/// For the columns from `first` on.
HWY_INLINE Vector finished(Vector sums, Epilogue epilogue, std::size_t first, std::size_t count) {
  if (epilogue.bias != nullptr) sums = sums + load(epilogue.bias + first, count);
  if (epilogue.activation == index_of<formula::Identity>) return sums;
  return epilogue.activation == index_of<formula::Relu> ? relu(sums) : smooth_activation(epilogue.activation, sums);
}

void finish(std::size_t rows, std::size_t columns, Epilogue epilogue, Numbers from, std::size_t from_stride, Numbers to,
            std::size_t to_stride) {
  for (std::size_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      store(finished(load(from, (row * from_stride) + i, count), epilogue, i, count), to, (row * to_stride) + i, count);
    });
  }
}

void activation_gradient(std::size_t size, std::size_t function, Numbers grads, Numbers outputs, Numbers result) {
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    const Vector grad = load(grads, i, count);
    const Vector output = load(outputs, i, count);
    if (function == index_of<formula::Relu>)
      return store(hn::IfThenZeroElse(output <= zeros(), grad), result, i, count);
    const Vector factor = function == index_of<formula::Tanh> ? all(1) - (output * output) : output * (all(1) - output);
    store(grad * factor, result, i, count);
  });
}

void add(std::size_t size, Numbers left, Numbers right, Numbers sum) {
  for_each_vector(size, [&](std::size_t i, std::size_t count)
                            TROUPE_INLINED { store(load(left, i, count) + load(right, i, count), sum, i, count); });
}

void scale(std::size_t size, Numbers values, const float* factors, Numbers result) {
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    store(load(values, i, count) * load(factors + i, count), result, i, count);
  });
}
