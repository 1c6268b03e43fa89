#pragma once

#include <cstddef>
#include <memory>

#include "models/window.hpp"
#include "troupe/model.hpp"

namespace troupe {

/// A row-major matrix, which a product may read as its transpose.
struct Operand {
  const float* data = nullptr;
  bool transposed = false;
};

/// result (rows x columns) = left (rows x depth) * right (depth x columns)
struct Product {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  Operand left{};
  Operand right{};
  float* result = nullptr;
};

/// Images are channels-last. Weights are as PyTorch has them: [out, in, kernel, kernel]. A bias may be null.
class Convolution {
 public:
  virtual ~Convolution() = default;

  virtual void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
                       float* output) = 0;
  virtual void input_gradient(std::size_t samples, const float* output_gradient, const float* weights,
                              float* gradient) = 0;
  virtual void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                                float* gradient) = 0;
};

/// The heavy operations. They run on the calling thread alone, so their bits do not depend on the thread count.
struct Kernels {
  void (*multiply)(const Product& product);
  std::unique_ptr<Convolution> (*convolution)(const Window& window, std::size_t out_channels);
};

/// Eigen: the plain version, which the others are tested against.
Kernels reference_kernels();
/// Only on arm64.
Kernels neon_kernels();
/// Only in a build that has oneDNN.
Kernels onednn_kernels();
/// The same, with operands rounded to bf16 and sums in float32. Only where `has_bf16`.
Kernels onednn_bf16_kernels();
/// Whether the build has oneDNN and the processor instructions for bf16.
bool has_bf16();
/// The best of those in this build.
Kernels dense_kernels();
/// What the layers use: the dense kernels, and those that skip zeros where there are many.
Kernels fast_kernels(Precision precision = Precision::float32);

/// Its weights are [out, in / groups, kernel, kernel].
std::unique_ptr<Convolution> grouped_convolution(const Kernels& kernels, Window window, std::size_t out_channels,
                                                 std::size_t groups);

/// Rows that begin `stride` floats apart.
template <class Float>
struct Strided {
  Float* first;
  std::size_t stride;
};

void copy_rows(std::size_t rows, std::size_t width, Strided<const float> from, Strided<float> to);
/// Transposes each of `count` matrices of rows x columns.
void transpose(std::size_t count, std::size_t rows, std::size_t columns, const float* from, float* to);
/// Sums each column of a row-major matrix.
void sum_columns(std::size_t rows, std::size_t columns, const float* matrix, float* sums);
/// Adds a vector to each row of a row-major matrix.
void add_to_rows(std::size_t rows, std::size_t columns, const float* vector, float* matrix);

}  // namespace troupe
