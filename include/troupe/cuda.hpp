#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "troupe/model.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): a cudaStream_t points to one
struct CUstream_st;

/// The program's own cudaGetLastError, or null if it has no CUDA runtime. Troupe's runtime does not see its errors.
extern "C" int troupe_last_cuda_error() __asm__("cudaGetLastError") __attribute__((weak));

namespace troupe {

/// One call of a model on a GPU. Its spans and pointers, apart from those in `host`, are in the GPU's memory.
struct CudaPass {
  /// What a model on the CPU would get, with the batch but without weights and statistics.
  Pass& host;
  /// Put all work on it, and do not wait. The GPU is the thread's current device.
  CUstream_st* stream = nullptr;
  std::span<const float> weights{};
  /// The batch's columns, by name.
  std::map<std::string, std::span<const float>> dense{};
  std::map<std::string, std::span<const std::int64_t>> integers{};
  /// A copy of `host.random`.
  const Random* random = nullptr;

  /// For the loss, summed over the batch. It arrives zeroed.
  double* loss = nullptr;
  /// Zeroed sums for untrained state, when training.
  std::span<double> statistics{};
  /// Optional: says that the work on the stream so far completes the gradient from that float on, for NCCL to send.
  std::function<void(std::size_t offset)> gradient_ready = [](std::size_t /*offset*/) {};
  /// For `cuda_score` to point at the outputs, if there are metrics. They must last until the next call.
  std::span<const float> outputs{};
};

/// A model with CUDA code of its own. If it also overrides Model's `gradient`, it runs on both devices.
class TROUPE_API CudaModel : public Model {
 public:
  /// The default is bound in the code of the derived class, and so to the CUDA runtime that launches its kernels.
  // NOLINTNEXTLINE(*-explicit-*): a derived aggregate may be made with {}
  CudaModel(int (*last_error)() = troupe_last_cuda_error) : last_error_(last_error) {}

  /// The calling thread's last cudaError_t, which it clears. A launch that failed ends the run through it.
  [[nodiscard]] int last_cuda_error() const { return last_error_ == nullptr ? 0 : last_error_(); }

  /// Adds the gradient of the summed loss to `gradient`, which arrives zeroed.
  virtual void cuda_gradient(CudaPass& pass, std::span<float> gradient) = 0;
  virtual void cuda_score(CudaPass& pass) = 0;
  /// Launches what `update_state` does, if the spec asks for statistics.
  virtual void cuda_update_state(CUstream_st* /*stream*/, std::span<float> /*weights*/,
                                 std::span<const double> /*statistics*/) {}

  /// A promise that `cuda_gradient` does nothing but launch work, which depends on `host` only through the batch's
  /// size and the hyperparameters, and leaves it as it is. It is then replayed as a CUDA graph, perhaps a step ahead.
  /// The model may allocate in its first call for each size, and free when the size is the largest so far.
  [[nodiscard]] virtual bool is_replayable() const { return false; }

  // For the CPU. They throw InputError. A node without trainers calls only the second.
  double gradient(Pass& pass, std::span<float> gradient) override;
  void update_state(std::span<float> weights, std::span<const double> statistics) const override;

 private:
  int (*last_error_)();
};

}  // namespace troupe
