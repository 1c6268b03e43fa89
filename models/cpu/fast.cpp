#include "models/cpu/kernels.hpp"
#include "models/cpu/sparse.hpp"

namespace troupe {

Kernels dense_kernels() {
#ifdef TROUPE_WITH_ONEDNN
  return onednn_kernels();
#else
  return reference_kernels();
#endif
}

Kernels fast_kernels() {
#ifdef __x86_64__
  return {[](const Product& product) {
            if (!multiply_if_sparse(product)) dense_kernels().multiply(product);
          },
          [](const Window& window, std::size_t out_channels) {
            return with_sparse_backward(dense_kernels().convolution(window, out_channels), window, out_channels);
          }};
#else
  return dense_kernels();
#endif
}

}  // namespace troupe
