#pragma once

#include <set>

#include "models/cuda/vector_kernels.hpp"
#include "models/gpu.hpp"
#include "troupe/cuda.hpp"

namespace troupe::gpu {

/// Applies optimizer steps on the current GPU. Whether one was finite comes back through pinned memory.
class Stepper {
 public:
  Stepper(const GpuJob& job, cudaStream_t stream);

  /// `vectors` has the step's gradient, weights and slots.
  void begin(const GpuStep& step, StepLaunch vectors, CudaModel& model);
  [[nodiscard]] std::optional<GpuOutcome> outcome() const;

 private:
  const GpuJob& job_;
  cudaStream_t stream_;
  std::set<std::int32_t> groups_;
  Memory pieces_;
  /// The blocks' squares, and then the scale.
  Memory measures_;
  /// StepResult, and then the blocks' squares.
  Memory news_;
  Event finished_ = make_event();
  bool has_measured_ = false;
};

}  // namespace troupe::gpu
