#pragma once

#include "models/cuda/layer_kernels.hpp"
#include "troupe/model.hpp"

struct cublasContext;  // NOLINT(readability-identifier-naming)

namespace troupe::gpu {

/// A row-major matrix, which a product may read as its transpose.
struct Factor {
  Numbers numbers{};
  bool transposed = false;
};

/// Matrix products, by cuBLAS.
class Products {
 public:
  Products(cudaStream_t stream, Precision precision);

  /// The result may be float32 where the factors are bf16.
  void multiply(Table shape, std::size_t depth, Factor left, Factor right, Numbers result) const;

 private:
  Precision precision_;
  Memory workspace_;
  std::shared_ptr<cublasContext> handle_;
};

}  // namespace troupe::gpu
