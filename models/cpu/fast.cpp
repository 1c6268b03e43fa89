#include <array>
#include <numeric>

#include "core/vector_math.hpp"
#include "models/cpu/kernels.hpp"
#include "models/cpu/sparse.hpp"

namespace troupe {
namespace {

/// One sample through a layer. Here the library's set-up would cost more than the sums, and would allocate and lock.
TROUPE_VECTORIZED void multiply_one_row(const Product& product) {
  constexpr std::size_t lanes = 16;
  const float* left = product.left.data;
  for (std::size_t column = 0; column < product.columns; ++column) {
    const float* right = product.right.data + (column * product.depth);
    std::array<float, lanes> sums{};
    std::size_t i = 0;
    for (; i + lanes <= product.depth; i += lanes) {
      for (std::size_t lane = 0; lane < lanes; ++lane) sums[lane] += left[i + lane] * right[i + lane];
    }
    float sum = i == 0 ? 0 : std::accumulate(sums.begin(), sums.end(), 0.0F);
    for (; i < product.depth; ++i) sum += left[i] * right[i];
    product.result[column] = sum;
  }
}

void multiply(const Product& product) {
  if (product.rows == 1 && product.right.transposed) return multiply_one_row(product);
  if (multiply_if_sparse(product)) return;
  dense_kernels().multiply(product);
}

template <Kernels (*dense)()>
std::unique_ptr<Convolution> skipping_zeros(const Window& window, std::size_t out_channels) {
  return with_sparse_backward(dense().convolution(window, out_channels), window, out_channels);
}

}  // namespace

Kernels dense_kernels() {
#ifdef TROUPE_WITH_ONEDNN
  return onednn_kernels();
#elif defined(__aarch64__)
  return neon_kernels();
#else
  return reference_kernels();
#endif
}

#ifndef TROUPE_WITH_ONEDNN
bool has_bf16() { return false; }
#endif

Kernels fast_kernels([[maybe_unused]] Precision precision) {
#ifdef TROUPE_WITH_ONEDNN
  if (precision == Precision::bf16 && has_bf16())
    return {onednn_bf16_kernels().multiply, skipping_zeros<onednn_bf16_kernels>};
#endif
  return {multiply, skipping_zeros<dense_kernels>};
}

}  // namespace troupe
