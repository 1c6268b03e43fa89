// The right operand is copied tile by tile into the nearest cache. Each non-zero of a left row then adds one row of
// the tile to sums that stay in registers.

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#include <algorithm>
#include <array>

#include "core/aligned.hpp"
#include "models/cpu/non_zeros.hpp"
#include "models/cpu/sparse.hpp"

namespace troupe {
namespace {

constexpr std::size_t floats_in_a_line = 16;

struct Workspace {
  /// For each tile of the depth, row after row.
  NonZeros left;
  AlignedFloats transposed;
};

// `transpose_8x4` transposes four columns of eight rows.
#ifdef __x86_64__
TROUPE_INLINE_SIMD void transpose_8x4(const float* from, std::size_t from_stride, float* to, std::size_t to_stride) {
  const __m256 a = _mm256_loadu2_m128(from + (4 * from_stride), from);
  const __m256 b = _mm256_loadu2_m128(from + (5 * from_stride), from + from_stride);
  const __m256 c = _mm256_loadu2_m128(from + (6 * from_stride), from + (2 * from_stride));
  const __m256 d = _mm256_loadu2_m128(from + (7 * from_stride), from + (3 * from_stride));
  const __m256 ab_low = _mm256_unpacklo_ps(a, b);
  const __m256 ab_high = _mm256_unpackhi_ps(a, b);
  const __m256 cd_low = _mm256_unpacklo_ps(c, d);
  const __m256 cd_high = _mm256_unpackhi_ps(c, d);
  _mm256_storeu_ps(to, _mm256_shuffle_ps(ab_low, cd_low, 0x44));
  _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(ab_low, cd_low, 0xEE));
  _mm256_storeu_ps(to + (2 * to_stride), _mm256_shuffle_ps(ab_high, cd_high, 0x44));
  _mm256_storeu_ps(to + (3 * to_stride), _mm256_shuffle_ps(ab_high, cd_high, 0xEE));
}
#else
TROUPE_INLINE_SIMD void transpose_8x4(const float* from, std::size_t from_stride, float* to, std::size_t to_stride) {
  for (std::size_t row = 0; row < 8; row += 4) {
    const float* first = from + (row * from_stride);
    const float32x4x2_t ac = vzipq_f32(vld1q_f32(first), vld1q_f32(first + (2 * from_stride)));
    const float32x4x2_t bd = vzipq_f32(vld1q_f32(first + from_stride), vld1q_f32(first + (3 * from_stride)));
    vst1q_f32(to + row, vzip1q_f32(ac.val[0], bd.val[0]));
    vst1q_f32(to + to_stride + row, vzip2q_f32(ac.val[0], bd.val[0]));
    vst1q_f32(to + (2 * to_stride) + row, vzip1q_f32(ac.val[1], bd.val[1]));
    vst1q_f32(to + (3 * to_stride) + row, vzip2q_f32(ac.val[1], bd.val[1]));
  }
}
#endif

TROUPE_SIMD void copy_transposed(View from, float* to, std::size_t to_stride) {
  const std::size_t whole_rows = from.rows / 8 * 8;
  const std::size_t whole_columns = from.columns / 4 * 4;
  for (std::size_t row = 0; row < whole_rows; row += 8) {
    for (std::size_t column = 0; column < whole_columns; column += 4) {
      transpose_8x4(from.data + (row * from.stride) + column, from.stride, to + (column * to_stride) + row, to_stride);
    }
  }
  for (std::size_t row = 0; row < from.rows; ++row) {
    for (std::size_t column = row < whole_rows ? whole_columns : 0; column < from.columns; ++column) {
      to[(column * to_stride) + row] = from.data[(row * from.stride) + column];
    }
  }
}

TROUPE_INLINE_SIMD void prefetch(const float* data, std::size_t size) {
  for (std::size_t i = 0; i < size; i += floats_in_a_line) __builtin_prefetch(data + i, 0, 2);
}

template <class Vector>
class TiledProduct {
 public:
  TiledProduct(const Product& product, Workspace& workspace) : product_(product), workspace_(workspace) {}

  TROUPE_INLINE_SIMD void compute() {
    gather_left();
    for (std::size_t column = 0; column < product_.columns; column += tile_width) {
      for (std::size_t k = 0; k < product_.depth; k += tile_depth) {
        const std::size_t width = std::min(tile_width, product_.columns - column);
        load_tile(source_of(column, k), width);
        if (width > tile_width / 2) {
          add_tile<vectors_in_a_row>(column, k, width);
        } else if (width > tile_width / 4) {
          add_tile<vectors_in_a_row / 2>(column, k, width);
        } else {
          add_tile<vectors_in_a_row / 4>(column, k, width);
        }
      }
    }
  }

 private:
  static constexpr std::size_t lanes = lanes_of<Vector>;
  /// So many sums in flight hide the latency of a multiply-add. NEON has more units and more registers.
  static constexpr std::size_t vectors_in_a_row = lanes == 4 ? 16 : 8;
  static constexpr std::size_t tile_width = vectors_in_a_row * lanes;
  static constexpr std::size_t tile_depth = lanes == 16 ? 64 : 96;

  TROUPE_INLINE_SIMD void gather_left() {
    View left{product_.left.data, product_.rows, product_.depth, product_.depth};
    if (product_.left.transposed) {
      workspace_.transposed.resize(std::max(workspace_.transposed.size(), left.rows * left.columns));
      for (std::size_t row = 0; row < left.rows; row += floats_in_a_line) {
        copy_transposed({left.data + row, left.columns, std::min(floats_in_a_line, left.rows - row), left.rows},
                        &workspace_.transposed[row * left.columns], left.columns);
      }
      left.data = workspace_.transposed.data();
    }
    workspace_.left.reset(left.rows * left.columns);
    for (std::size_t k = 0; k < left.columns; k += tile_depth) {
      workspace_.left.gather({left.data + k, left.rows, std::min(tile_depth, left.columns - k), left.stride},
                             tile_width);
    }
  }

  /// Where a tile lies in the right operand, as that is stored. Empty past the last tile.
  [[nodiscard]] View source_of(std::size_t column, std::size_t k) const {
    if (k >= product_.depth) {
      column += tile_width;
      k = 0;
    }
    if (column >= product_.columns) return {};
    const std::size_t width = std::min(tile_width, product_.columns - column);
    const std::size_t depth = std::min(tile_depth, product_.depth - k);
    if (product_.right.transposed)
      return {product_.right.data + (column * product_.depth) + k, width, depth, product_.depth};
    return {product_.right.data + (k * product_.columns) + column, depth, width, product_.columns};
  }

  TROUPE_INLINE_SIMD void load_tile(View source, std::size_t width) {
    if (width < tile_width) tile_.fill(0);
    if (product_.right.transposed) return copy_transposed(source, tile_.data(), tile_width);
    for (std::size_t row = 0; row < source.rows; ++row) {
      const float* from = source.data + (row * source.stride);
      float* to = &tile_[row * tile_width];
      if (width < tile_width) {
        std::copy_n(from, width, to);
        continue;
      }
#pragma GCC unroll 16
      for (std::size_t i = 0; i < tile_width; i += lanes)
        *Unaligned<Vector>::at(to + i) = *Unaligned<Vector>::at(from + i);
    }
  }

  template <std::size_t vectors>
  TROUPE_INLINE_SIMD void add_tile(std::size_t column, std::size_t k, std::size_t width) {
    constexpr std::size_t rows_ahead = 4;
    const std::size_t first_list = k / tile_depth * product_.rows;
    const View next = source_of(column, k + tile_depth);
    const std::size_t prefetched_rows = (next.rows / product_.rows) + 1;
    std::array<float, vectors * lanes> narrow{};
    for (std::size_t row = 0; row < product_.rows; ++row) {
      float* result = product_.result + (row * product_.columns) + column;
      if (k == 0 && row + rows_ahead < product_.rows) prefetch(result + (rows_ahead * product_.columns), width);
      for (std::size_t i = row * prefetched_rows; i < std::min((row + 1) * prefetched_rows, next.rows); ++i) {
        prefetch(next.data + (i * next.stride), next.columns);
      }
      const Terms terms = workspace_.left.list(first_list + row);
      if (width == narrow.size()) {
        sum_rows<Vector, vectors>(terms, tile_.data(), k > 0, result);
      } else {
        if (k > 0) std::copy_n(result, width, narrow.data());
        sum_rows<Vector, vectors>(terms, tile_.data(), k > 0, narrow.data());
        std::copy_n(narrow.data(), width, result);
      }
    }
  }

  alignas(64) std::array<float, tile_depth * tile_width> tile_{};
  Product product_;
  Workspace& workspace_;
};

template <class Vector>
TROUPE_SIMD void multiply_with_simd(const Product& product, Workspace& workspace) {
  TiledProduct<Vector>(product, workspace).compute();
}

TROUPE_AVX512 void multiply_with_avx512(const Product& product, Workspace& workspace) {
  TiledProduct<Sixteen>(product, workspace).compute();
}

}  // namespace

bool multiply_if_sparse(const Product& product, Lanes lanes) {
  constexpr double highest_density = 0.65;
  const bool is_large = product.rows >= 8 && product.columns >= 32 && product.depth >= 16;
  if (!is_large || !is_sparse(product.left.data, product.rows * product.depth, highest_density)) return false;
  thread_local Workspace workspace;
  if (lanes == Lanes::sixteen_emulated) {
    multiply_with_simd<Sixteen>(product, workspace);
  } else if (has_avx512()) {
    multiply_with_avx512(product, workspace);
  } else {
    multiply_with_simd<Register>(product, workspace);
  }
  return true;
}

}  // namespace troupe
