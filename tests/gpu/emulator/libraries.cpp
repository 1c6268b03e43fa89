// Plain loops behind cuBLAS's product and cuDNN's convolution.

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "tests/gpu/emulator/cuda.hpp"

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the names are NVIDIA's

struct cublasContext {
  cudaStream_t stream = nullptr;
};
struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

struct Array {
  [[nodiscard]] float get(std::int64_t i) const {
    return is_bf16 ? static_cast<float>(static_cast<const __nv_bfloat16*>(data)[i])
                   : static_cast<const float*>(data)[i];
  }
  void set(std::int64_t i, float value) const {
    if (is_bf16) static_cast<__nv_bfloat16*>(const_cast<void*>(data))[i] = __nv_bfloat16(value);
    if (!is_bf16) static_cast<float*>(const_cast<void*>(data))[i] = value;
  }

  const void* data;
  bool is_bf16;
};

/// Each value of an attribute is kept in eight bytes.
struct Description {
  [[nodiscard]] std::int64_t number(cudnnBackendAttributeName_t name, std::size_t i = 0) const {
    return attributes.at(name).at(i);
  }
  [[nodiscard]] const Description& part(cudnnBackendAttributeName_t name) const {
    return *std::bit_cast<const Description*>(number(name));
  }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<std::int64_t>> attributes{};
  /// Of a configuration or its engine: its place among the candidates, and its graph.
  int candidate = 0;
  const Description* graph = nullptr;
};

/// Before a good candidate come three that the choice must pass over.
enum Candidate : std::uint8_t { not_repeatable, cannot_be_planned, needs_too_much, good, candidates };

struct Images {
  Images(const Description& tensor, const Description& addresses)
      : size(tensor.attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        stride(tensor.attributes.at(CUDNN_ATTR_TENSOR_STRIDES)) {
    const std::vector<std::int64_t>& ids = addresses.attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto index = std::ranges::find(ids, tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID)) - ids.begin();
    const std::int64_t address = addresses.number(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, index);
    values = {std::bit_cast<void*>(address), tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16};
    is_aligned = address % tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0;
  }

  [[nodiscard]] std::int64_t at(std::int64_t n, std::int64_t c, std::int64_t y, std::int64_t x) const {
    return (n * stride[0]) + (c * stride[1]) + (y * stride[2]) + (x * stride[3]);
  }
  [[nodiscard]] std::int64_t count() const { return size[0] * size[1] * size[2] * size[3]; }

  std::vector<std::int64_t> size;
  std::vector<std::int64_t> stride;
  Array values{};
  bool is_aligned = false;
};

/// Of the input, the filters and the output, it computes the one at `wanted` from the other two.
void convolve(const std::array<Images, 3>& all, std::size_t wanted, std::int64_t stride, std::int64_t padding) {
  const auto& [input, filters, output] = all;
  std::array<std::vector<float>, 3> values;
  for (std::size_t i = 0; i < all.size(); ++i) {
    values.at(i).resize(all.at(i).count());
    for (std::int64_t j = 0; i != wanted && j < all.at(i).count(); ++j) values.at(i)[j] = all.at(i).values.get(j);
  }
  const std::int64_t channels = filters.size[1];
  const std::int64_t outs = output.size[1] * channels / input.size[1];
  const std::int64_t pixels = output.size[2] * output.size[3];
  for (std::int64_t i = 0; i < output.count(); ++i) {
    const std::int64_t n = i / pixels / output.size[1];
    const std::int64_t o = i / pixels % output.size[1];
    const std::int64_t out_y = i % pixels / output.size[3];
    const std::int64_t out_x = i % output.size[3];
    for (std::int64_t tap = 0; tap < filters.size[2] * filters.size[3]; ++tap) {
      const std::int64_t y = (out_y * stride) + (tap / filters.size[3]) - padding;
      const std::int64_t x = (out_x * stride) + (tap % filters.size[3]) - padding;
      if (y < 0 || y >= input.size[2] || x < 0 || x >= input.size[3]) continue;
      const std::array<float*, 3> first = {&values[0][input.at(n, o / outs * channels, y, x)],
                                           &values[1][filters.at(o, 0, tap / filters.size[3], tap % filters.size[3])],
                                           &values[2][output.at(n, o, out_y, out_x)]};
      const std::array<std::int64_t, 3> step = {input.stride[1], filters.stride[1], 0};
      const std::size_t a = (wanted + 1) % 3;
      const std::size_t b = (wanted + 2) % 3;
      for (std::int64_t c = 0; c < channels; ++c)
        first[wanted][c * step[wanted]] += first[a][c * step[a]] * first[b][c * step[b]];
    }
  }
  for (std::int64_t j = 0; j < all.at(wanted).count(); ++j) all.at(wanted).values.set(j, values.at(wanted)[j]);
}

Description& described(void* descriptor) { return *static_cast<Description*>(descriptor); }

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "not supported"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  if (cudaDeviceSynchronize() != cudaSuccess) cudaGetLastError();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

// Matrices are column-major.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k,
                            const float* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const float* beta, void* c, cudaDataType c_type, int ldc,
                            int /*compute*/, int /*algorithm*/) {
  if (a_type != b_type || (a_type == CUDA_R_32F && c_type != a_type) || *alpha != 1 || *beta != 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto multiply = [=, left = Array{a, a_type == CUDA_R_16BF}, right = Array{b, b_type == CUDA_R_16BF}] {
    for (int column = 0; column < n; ++column) {
      for (int row = 0; row < m; ++row) {
        float sum = 0;
        for (int i = 0; i < k; ++i) {
          sum += left.get(on_a == CUBLAS_OP_N ? (i * lda) + row : (row * lda) + i) *
                 right.get(on_b == CUBLAS_OP_N ? (column * ldb) + i : (i * ldb) + column);
        }
        Array{c, c_type == CUDA_R_16BF}.set((column * ldc) + row, sum);
      }
    }
  };
  return enqueue(handle->stream, multiply) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "not supported"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, void** descriptor) {
  *descriptor = new Description{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* descriptor) {
  delete &described(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count, const void* values) {
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  std::vector<std::int64_t>& kept = described(descriptor).attributes[name] = std::vector<std::int64_t>(count);
  std::memcpy(kept.data(), values, is_wide ? 8 * count : 4);
  return CUDNN_STATUS_SUCCESS;
}

// The first mode of the heuristics fails.
cudnnStatus_t cudnnBackendFinalize(void* descriptor) {
  const Description& own = described(descriptor);
  const bool fails = (own.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR &&
                      own.number(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_A) ||
                     (own.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
                      own.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).candidate == cannot_be_planned);
  return fails ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/, std::int64_t /*room*/, std::int64_t* count,
                                       void* values) {
  const Description& own = described(descriptor);
  auto* const* parts = static_cast<Description* const*>(values);
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    *count = candidates;
    for (int i = 0; i < candidates; ++i)
      *parts[i] = {parts[i]->type, {}, i, &own.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)};
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    parts[0]->candidate = own.candidate;
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    *static_cast<cudnnBackendNumericalNote_t*>(values) =
        own.candidate == not_repeatable ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC : CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  } else {
    const bool needs_much = own.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).candidate == needs_too_much;
    *static_cast<std::int64_t*>(values) = needs_much ? std::int64_t{1} << 36U : 1000;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* addresses) {
  const Description& configuration = described(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Description& operation = configuration.graph->part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  // By what is wanted: the names of the input, the filters, the output and the convolution.
  constexpr std::array names = {
      std::array{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC},
      std::array{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC},
      std::array{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC}};
  const auto* own =
      std::ranges::find_if(names, [&](const auto& each) { return operation.attributes.contains(each[0]); });
  const auto images = [&](std::size_t i) { return Images(operation.part(own->at(i)), described(addresses)); };
  const std::array all = {images(0), images(1), images(2)};
  const Description& sliding = operation.part(own->back());
  if (configuration.candidate != good || !std::ranges::all_of(all, &Images::is_aligned))
    return CUDNN_STATUS_NOT_SUPPORTED;
  const auto run = [all, wanted = static_cast<std::size_t>(own - names.begin()),
                    stride = sliding.number(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                    padding = sliding.number(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)] {
    convolve(all, wanted, stride, padding);
  };
  return enqueue(handle->stream, run) == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
