#pragma once

#include <optional>

#include "models/cuda/convolutions.hpp"
#include "models/cuda/products.hpp"

namespace troupe::gpu {

/// What the kernels on one stream share.
class Context {
 public:
  Context(cudaStream_t stream, Precision precision);

  /// Before each run. Memory stays where it is, as a CUDA graph needs, unless this is the most samples so far.
  void prepare(std::size_t samples);

  [[nodiscard]] Queue queue() const { return {stream_, as<double>(scratch_)}; }
  [[nodiscard]] std::size_t most_samples() const { return most_samples_; }
  /// For what a kernel needs only while it runs.
  [[nodiscard]] const MemoryPool& pool() const { return pool_; }
  Products& products();
  Convolutions& convolutions();

 private:
  cudaStream_t stream_;
  Precision precision_;
  std::size_t most_samples_ = 0;
  MemoryPool pool_;
  Memory scratch_;
  std::optional<Products> products_;
  std::optional<Convolutions> convolutions_;
};

}  // namespace troupe::gpu
