// The functions of formulas.hpp, on vectors.

HWY_INLINE Vector relu(Vector input) { return hn::IfThenZeroElse(input < zeros(), input); }

/// Highway's functions do not keep a NaN, and its exponential takes no more than 104.
HWY_NOINLINE Vector smooth_activation(std::size_t function, Vector input) {
  const Vector output = function == index_of<formula::Tanh>
                            ? hn::Tanh(floats, input)
                            : all(1) / (all(1) + hn::Exp(floats, hn::Clamp(hn::Neg(input), all(-88), all(88))));
  return hn::IfThenElse(hn::IsNaN(input), input, output);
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

void activation_gradient(std::size_t size, std::size_t function, Numbers slopes, Numbers outputs, Numbers result) {
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    const Vector slope = load(slopes, i, count);
    const Vector output = load(outputs, i, count);
    if (function == index_of<formula::Relu>)
      return store(hn::IfThenZeroElse(output <= zeros(), slope), result, i, count);
    const Vector factor = function == index_of<formula::Tanh> ? all(1) - (output * output) : output * (all(1) - output);
    store(slope * factor, result, i, count);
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
