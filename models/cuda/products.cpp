#include "models/cuda/products.hpp"

#include <cublas_v2.h>
#include <fmt/format.h>

#include "troupe/error.hpp"

namespace troupe::gpu {
namespace {

/// What cuBLAS asks for on Hopper. With its own, it would allocate inside graphs.
constexpr std::size_t workspace_bytes = 32U << 20U;

void check_cublas(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(fmt::format("cuBLAS failed {}: {}", doing, cublasGetStatusString(status)));
}

cudaDataType type_of(Numbers numbers) { return numbers.is_bf16 ? CUDA_R_16BF : CUDA_R_32F; }

cublasOperation_t operation_on(Factor factor) { return factor.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

Products::Products(cudaStream_t stream, Precision precision)
    : precision_(precision), workspace_(allocate(workspace_bytes)) {
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle), "to start");
  handle_ = own(handle, cublasDestroy);
  // In this order: setting the stream resets the workspace.
  check_cublas(cublasSetStream(handle, stream), "to start");
  check_cublas(cublasSetWorkspace(handle, workspace_.get(), workspace_bytes), "to start");
  check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "to start");
}

// cuBLAS is column-major, so it is asked for the transpose: the same factors in the other order.
void Products::multiply(Table shape, std::size_t depth, Factor left, Factor right, Numbers result) const {
  const float one = 1;
  const float zero = 0;
  const auto rows = static_cast<int>(shape.rows);
  const auto columns = static_cast<int>(shape.columns);
  const auto inner = static_cast<int>(depth);
  check_cublas(
      cublasGemmEx(handle_.get(), operation_on(right), operation_on(left), columns, rows, inner, &one,
                   right.numbers.data, type_of(right.numbers), right.transposed ? inner : columns, left.numbers.data,
                   type_of(left.numbers), left.transposed ? rows : inner, &zero, result.data, type_of(result), columns,
                   precision_ == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                   CUBLAS_GEMM_DEFAULT),
      "to multiply");
}

}  // namespace troupe::gpu
