#pragma once

// Owners of CUDA's handles. Each belongs to the GPU that was current when it was made, and any thread may destroy it.

#include <cuda_runtime_api.h>

#include <memory>

struct CUctx_st;

namespace troupe {
class CudaModel;
}

namespace troupe::gpu {

/// Throws Error.
void check(cudaError_t status, const char* doing);

/// Throws Error if one of the model's launches has failed, in whichever CUDA runtime it was linked with.
void check_launches(const CudaModel& model);

/// Makes a GPU current for a while, on a thread that may be the host's.
class OnCard {
 public:
  explicit OnCard(int ordinal);
  OnCard(const OnCard&) = delete;
  OnCard& operator=(const OnCard&) = delete;
  ~OnCard();

 private:
  CUctx_st* before_ = nullptr;
};

int current_card();

/// Shares `handle`, and calls `destroy` on it with its GPU current.
template <class Handle, class Destroy>
std::shared_ptr<Handle> own(Handle* handle, Destroy destroy) {
  return {handle, [destroy, ordinal = current_card()](Handle* last) {
            const OnCard on_card(ordinal);
            destroy(last);
          }};
}

using Stream = std::shared_ptr<CUstream_st>;
using Event = std::shared_ptr<CUevent_st>;
using Memory = std::shared_ptr<std::byte>;

/// An urgent stream's kernels overtake those that wait on others.
Stream make_stream(bool is_urgent = false);
Event make_event();
Memory allocate(std::size_t bytes);
/// In the host's memory, where kernels can reach it too.
Memory allocate_pinned(std::size_t bytes);

template <class Number>
Number* as(const Memory& memory, std::size_t byte_offset = 0) {
  return reinterpret_cast<Number*>(memory.get() + byte_offset);
}

constexpr std::size_t aligned(std::size_t bytes) { return (bytes + 255) / 256 * 256; }

void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream);
void record(const Event& event, cudaStream_t stream);
void wait_on_card(cudaStream_t stream, const Event& event);
void wait_on_host(cudaStream_t stream);
bool has_happened(const Event& event);

/// Lends out memory that comes back when its last handle goes, from any thread. It may be lent again at once, so
/// whatever uses it must be in the order of one stream.
class MemoryPool {
 public:
  MemoryPool();
  [[nodiscard]] Memory take(std::size_t bytes) const;

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace troupe::gpu
