#include "models/cpu/non_zeros.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#include <algorithm>
#include <array>
#include <bit>

namespace troupe {
namespace {

/// For each mask of eight bits, the positions of its ones.
constexpr auto positions_of_ones = [] {
  std::array<std::uint64_t, 256> table{};
  for (std::size_t mask = 0; mask < table.size(); ++mask) {
    for (std::uint64_t bit = 8; bit-- > 0;) {
      if (((mask >> bit) & 1U) != 0) table[mask] = (table[mask] << 8U) | bit;
    }
  }
  return table;
}();

// `compress_register` moves the non-zeros of one register's worth of a row to the front, and returns their number.
#ifdef __x86_64__
TROUPE_INLINE_SIMD int compress_register(const float* row, std::uint32_t column, std::uint32_t step, float* values,
                                         std::uint32_t* offsets) {
  const __m256 eight = _mm256_loadu_ps(row + column);
  const auto mask = static_cast<unsigned>(_mm256_movemask_ps(_mm256_cmp_ps(eight, _mm256_setzero_ps(), _CMP_NEQ_UQ)));
  const __m256i kept = _mm256_cvtepu8_epi32(_mm_loadu_si64(&positions_of_ones[mask]));
  const __m256i columns = _mm256_or_si256(kept, _mm256_set1_epi32(static_cast<int>(column)));
  _mm256_storeu_ps(values, _mm256_permutevar8x32_ps(eight, kept));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(offsets),
                      _mm256_mullo_epi32(columns, _mm256_set1_epi32(static_cast<int>(step))));
  return std::popcount(mask);
}
#else
TROUPE_INLINE_SIMD int compress_register(const float* row, std::uint32_t column, std::uint32_t step, float* values,
                                         std::uint32_t* offsets) {
  const float32x4_t four = vld1q_f32(row + column);
  const unsigned mask = vaddvq_u32(vbicq_u32(uint32x4_t{1, 2, 4, 8}, vceqzq_f32(four)));
  const uint32x4_t kept = vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(positions_of_ones[mask]))));
  // NEON permutes bytes, so each position becomes those of its four bytes.
  const uint8x16_t bytes = vreinterpretq_u8_u32((kept * 0x04040404U) + 0x03020100U);
  vst1q_f32(values, vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(four), bytes)));
  vst1q_u32(offsets, (kept + column) * step);
  return std::popcount(mask);
}
#endif

/// Returns how many non-zeros there are. NaN is one of them.
TROUPE_SIMD std::size_t compress(const float* row, std::uint32_t size, std::uint32_t step, float* values,
                                 std::uint32_t* offsets) {
  constexpr std::uint32_t lanes = lanes_of<Register>;
  std::size_t count = 0;
  std::uint32_t column = 0;
  for (; column + lanes <= size; column += lanes)
    count += static_cast<std::size_t>(compress_register(row, column, step, values + count, offsets + count));
  for (; column < size; ++column) {
    values[count] = row[column];
    offsets[count] = column * step;
    count += row[column] != 0 ? 1 : 0;
  }
  return count;
}

/// From at most about 64 runs spread over the values, which is enough to choose a kernel.
TROUPE_SIMD double sampled_density(const float* values, std::size_t size) {
  constexpr std::size_t run = 256;
  const std::size_t gap = std::max(run, (size / 64) | 1U);
  std::uint32_t non_zeros = 0;
  std::size_t seen = 0;
  for (std::size_t begin = 0; begin < size; begin += gap) {
    const std::size_t end = std::min(size, begin + run);
    for (std::size_t i = begin; i < end; ++i) non_zeros += values[i] != 0 ? 1 : 0;
    seen += end - begin;
  }
  return non_zeros / static_cast<double>(seen);
}

}  // namespace

void NonZeros::reset(std::size_t size) {
  values_.resize(std::max(values_.size(), size));
  offsets_.resize(values_.size());
  ends_.assign(1, 0);
}

void NonZeros::gather(View matrix, std::uint32_t offset_step) {
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    const std::size_t begin = ends_.back();
    ends_.push_back(begin + compress(matrix.data + (row * matrix.stride), static_cast<std::uint32_t>(matrix.columns),
                                     offset_step, &values_[begin], &offsets_[begin]));
  }
}

bool is_sparse(const float* values, std::size_t size, double highest_density) {
  return has_simd() && sampled_density(values, size) <= highest_density;
}

}  // namespace troupe
