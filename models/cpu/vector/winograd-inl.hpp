// The transforms of F(2 x 2, 3 x 3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
// Each is a small matrix, applied to the columns of a square and then to its rows.

/// B transposed
struct InputTransform {
  static constexpr std::size_t from = 4;
  static constexpr std::size_t to = 4;
  static HWY_INLINE void apply(const Vector* d, Vector* v) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[1] - d[3];
  }
};

/// G
struct FilterTransform {
  static constexpr std::size_t from = 3;
  static constexpr std::size_t to = 4;
  static HWY_INLINE void apply(const Vector* g, Vector* u) {
    u[0] = g[0];
    u[1] = all(0.5F) * (g[0] + g[2] + g[1]);
    u[2] = all(0.5F) * (g[0] + g[2] - g[1]);
    u[3] = g[2];
  }
};

/// A transposed
struct OutputTransform {
  static constexpr std::size_t from = 4;
  static constexpr std::size_t to = 2;
  static HWY_INLINE void apply(const Vector* m, Vector* y) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] - m[3];
  }
};

/// A
struct OutputGradTransform {
  static constexpr std::size_t from = 2;
  static constexpr std::size_t to = 4;
  static HWY_INLINE void apply(const Vector* y, Vector* m) {
    m[0] = y[0];
    m[1] = y[0] + y[1];
    m[2] = y[0] - y[1];
    m[3] = hn::Neg(y[1]);
  }
};

/// G transposed
struct FilterGradTransform {
  static constexpr std::size_t from = 4;
  static constexpr std::size_t to = 3;
  static HWY_INLINE void apply(const Vector* u, Vector* g) {
    g[0] = u[0] + (all(0.5F) * (u[1] + u[2]));
    g[1] = all(0.5F) * (u[1] - u[2]);
    g[2] = u[3] + (all(0.5F) * (u[1] + u[2]));
  }
};

/// It reads and writes whole vectors, `count` of them in each cell.
template <class Transform>
HWY_NOINLINE void transform_vectors(const WinogradSquares& squares, std::size_t count) {
  constexpr std::size_t from = Transform::from;
  constexpr std::size_t to = Transform::to;
  const WinogradSquares own = squares;
  for (std::size_t repeat = 0; repeat < own.repeats; ++repeat) {
    for (std::size_t i = 0; i < count * lanes; i += lanes) {
      Vectors<to * from> half;
#pragma GCC unroll 8
      for (std::size_t x = 0; x < from; ++x) {
        Vectors<from> column;
        Vectors<to> result;
#pragma GCC unroll 8
        for (std::size_t y = 0; y < from; ++y)
          column[y] = load(own.from[(y * from) + x] + (repeat * own.from_step) + i);
        Transform::apply(column, result);
#pragma GCC unroll 8
        for (std::size_t y = 0; y < to; ++y) half[(y * from) + x] = result[y];
      }
#pragma GCC unroll 8
      for (std::size_t y = 0; y < to; ++y) {
        Vectors<to> result;
        Transform::apply(half + (y * from), result);
#pragma GCC unroll 8
        for (std::size_t x = 0; x < to; ++x) store(result[x], own.to[(y * to) + x] + (repeat * own.to_step) + i);
      }
    }
  }
}

/// The floats that do not fill a vector go through padded copies.
void transform_squares(const WinogradSquares& squares, std::size_t from, std::size_t to,
                       void (*transform)(const WinogradSquares&, std::size_t)) {
  transform(squares, squares.count / lanes);
  const std::size_t rest = squares.count % lanes;
  if (rest == 0) return;
  constexpr std::size_t most_cells = winograd_inputs * winograd_inputs;
  std::array<float, most_cells * lanes> padded;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<float*, most_cells> cells{};
  for (std::size_t cell = 0; cell < most_cells; ++cell) cells[cell] = &padded[cell * lanes];
  const std::size_t done = squares.count - rest;
  for (std::size_t repeat = 0; repeat < squares.repeats; ++repeat) {
    for (std::size_t cell = 0; cell < from * from; ++cell)
      store(load(squares.from[cell] + (repeat * squares.from_step) + done, rest), cells[cell]);
    transform({cells.data(), cells.data()}, 1);
    for (std::size_t cell = 0; cell < to * to; ++cell)
      store(load(cells[cell]), squares.to[cell] + (repeat * squares.to_step) + done, rest);
  }
}

template <class Transform>
void transform_squares(const WinogradSquares& squares) {
  transform_squares(squares, Transform::from, Transform::to, transform_vectors<Transform>);
}

void winograd(Winograd transform, const WinogradSquares& squares) {
  switch (transform) {
    case Winograd::input: return transform_squares<InputTransform>(squares);
    case Winograd::filters: return transform_squares<FilterTransform>(squares);
    case Winograd::output_grad: return transform_squares<OutputGradTransform>(squares);
    case Winograd::filter_grad: return transform_squares<FilterGradTransform>(squares);
    case Winograd::output: transform_squares<OutputTransform>(squares);
  }
  for (std::size_t cell = 0; !squares.epilogue.is_empty() && cell < winograd_outputs * winograd_outputs; ++cell)
    finish(1, squares.count, squares.epilogue, squares.to[cell], 0, squares.to[cell], 0);
}
