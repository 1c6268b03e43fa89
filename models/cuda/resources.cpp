#include "models/cuda/resources.hpp"

#include <cudaTypedefs.h>
#include <fmt/format.h>

#include <map>
#include <mutex>
#include <vector>

#include "troupe/cuda.hpp"
#include "troupe/error.hpp"

namespace troupe::gpu {
namespace {

// The runtime cannot make a thread's device unset again, and the driver is not linked, so that it may be absent.
template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  constexpr unsigned since_cuda_4 = 4000;
  cudaGetDriverEntryPointByVersion(name, &function, since_cuda_4, cudaEnableDefault);
  return reinterpret_cast<Function>(function);
}

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1U << 20U); }

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  // Or the next launch would be blamed for it.
  cudaGetLastError();
  throw Error(fmt::format("CUDA failed {}: {}", doing, cudaGetErrorString(status)));
}

void check_launches(const CudaModel& model) {
  check(static_cast<cudaError_t>(model.last_cuda_error()), "to launch the model's kernels");
}

OnCard::OnCard(int ordinal) {
  if (const auto get = driver_function<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent")) get(&before_);
  cudaSetDevice(ordinal);
}

OnCard::~OnCard() {
  if (const auto set = driver_function<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent")) set(before_);
}

int current_card() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "to name the current card");
  return ordinal;
}

Stream make_stream(bool is_urgent) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, is_urgent ? -1 : 0), "to make a stream");
  return own(stream, cudaStreamDestroy);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "to make an event");
  return own(event, cudaEventDestroy);
}

Memory allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    throw Error(
        fmt::format("cuda:{} is out of memory: it has {:.0f} of {:.0f} MiB left, and {:.1f} MiB more were asked for; "
                    "activations take less with more topology.portions",
                    current_card(), mebibytes(free), mebibytes(total), mebibytes(bytes)));
  }
  check(status, "to allocate memory");
  return own(static_cast<std::byte*>(memory), cudaFree);
}

Memory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes),
        fmt::format("to pin {:.1f} MiB of the host's memory", mebibytes(bytes)).c_str());
  return own(static_cast<std::byte*>(memory), cudaFreeHost);
}

void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "to copy");
}

void record(const Event& event, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &capture), "to record an event");
  // In a graph, only an external event can be waited for from outside it.
  const unsigned flags = capture == cudaStreamCaptureStatusNone ? cudaEventRecordDefault : cudaEventRecordExternal;
  check(cudaEventRecordWithFlags(event.get(), stream, flags), "to record an event");
}

void wait_on_card(cudaStream_t stream, const Event& event) {
  check(cudaStreamWaitEvent(stream, event.get()), "to order two streams");
}

void wait_on_host(cudaStream_t stream) { check(cudaStreamSynchronize(stream), "on the card"); }

bool has_happened(const Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  status == cudaErrorNotReady ? void(cudaGetLastError()) : check(status, "on the card");
  return status == cudaSuccess;
}

struct MemoryPool::Shelf {
  std::mutex mutex;
  /// By size.
  std::map<std::size_t, std::vector<Memory>> spares;
};

MemoryPool::MemoryPool() : shelf_(std::make_shared<Shelf>()) {}

Memory MemoryPool::take(std::size_t bytes) const {
  std::unique_lock lock(shelf_->mutex);
  std::vector<Memory>& spares = shelf_->spares[aligned(bytes)];
  Memory memory;
  if (!spares.empty()) {
    memory = std::move(spares.back());
    spares.pop_back();
  }
  lock.unlock();
  if (!memory) memory = allocate(aligned(bytes));
  std::byte* address = memory.get();
  return {address, [lent = std::move(memory), bytes, shelf = std::weak_ptr(shelf_)](std::byte*) mutable {
            Memory returned = std::move(lent);
            const auto alive = shelf.lock();
            if (!alive) return;
            const std::scoped_lock guard(alive->mutex);
            alive->spares[aligned(bytes)].push_back(std::move(returned));
          }};
}

}  // namespace troupe::gpu
