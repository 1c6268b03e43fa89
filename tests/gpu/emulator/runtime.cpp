// Streams are lazy: their work is done only when someone waits for it. So a missing wait reads what is not yet written.

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "tests/gpu/emulator/cuda.hpp"

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the names are NVIDIA's

/// What a graph has recorded: each does again, to a stream, what the call did.
using Recording = std::vector<std::function<void(cudaStream_t)>>;

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
  void run_until(std::size_t position) {
    for (; done < position; ++done) {
      std::exchange(queue.front(), nullptr)();
      queue.pop_front();
    }
  }
  [[nodiscard]] std::size_t end() const { return done + queue.size(); }

  std::deque<std::function<void()>> queue;
  std::size_t done = 0;
  std::optional<Recording> recording;
  bool is_invalidated = false;
};

struct CUevent_st {
  void wait() const {
    if (stream) stream->run_until(position);
  }

  std::shared_ptr<CUstream_st> stream;
  std::size_t position = 0;
  bool was_queried = false;
};

struct CUgraph_st {
  Recording calls;
};
struct CUgraphExec_st {
  Recording calls;
};

namespace {

constexpr int cards = 4;
constexpr std::size_t card_bytes = std::size_t{1} << 31U;
constexpr std::align_val_t alignment{256};

std::recursive_mutex mutex;
using Lock = std::scoped_lock<std::recursive_mutex>;
std::map<cudaStream_t, std::shared_ptr<CUstream_st>> streams;
/// The sizes of the blocks that kernels can reach.
std::map<const std::byte*, std::size_t> blocks;
std::size_t bytes_in_use = 0;
thread_local cudaError_t last_error = cudaSuccess;
thread_local int current_card = 0;

cudaError_t fail(cudaError_t error) { return last_error = error; }

bool is_pageable(const void* memory) {
  const auto* byte = static_cast<const std::byte*>(memory);
  const auto after = blocks.upper_bound(byte);
  return after == blocks.begin() || byte >= std::prev(after)->first + std::prev(after)->second;
}

/// Makes the call now, or records it.
cudaError_t call_on(cudaStream_t stream, std::function<void(cudaStream_t)> call) {
  const Lock lock(mutex);
  if (stream->is_invalidated) return fail(cudaErrorStreamCaptureInvalidated);
  stream->recording ? stream->recording->push_back(std::move(call)) : call(stream);
  return cudaSuccess;
}

cudaError_t refuse_while_recording(cudaStream_t stream) {
  stream->is_invalidated = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}

void finish_all_streams() {
  for (const auto& [handle, stream] : streams) stream->run_until(stream->end());
}

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t status) {
  constexpr std::array names = {"no error",
                                "out of memory",
                                "invalid configuration argument",
                                "invalid device ordinal",
                                "not ready",
                                "not permitted when the stream is capturing",
                                "the capture was invalidated"};
  return names.at(status);
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 13000;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* /*name*/, void** function, unsigned /*version*/,
                                             int /*flags*/) {
  *function = nullptr;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = cards;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current_card;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal >= cards) return fail(cudaErrorInvalidDevice);
  current_card = ordinal;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const Lock lock(mutex);
  cudaError_t status = cudaSuccess;
  for (const auto& [handle, stream] : streams) status = stream->recording ? refuse_while_recording(handle) : status;
  finish_all_streams();
  return status;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  const Lock lock(mutex);
  if (bytes > card_bytes - bytes_in_use) return fail(cudaErrorMemoryAllocation);
  // As floats, these bytes are NaN. Workspaces are large, and only a library's.
  *memory = std::memset(::operator new(bytes, alignment), 0xFF, std::min<std::size_t>(bytes, 4U << 20U));
  bytes_in_use += blocks[static_cast<std::byte*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const Lock lock(mutex);
  finish_all_streams();
  bytes_in_use -= blocks.extract(static_cast<std::byte*>(memory)).mapped();
  ::operator delete(memory, alignment);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const Lock lock(mutex);
  *free = (*total = card_bytes) - bytes_in_use;
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return call_on(stream, [own = std::move(work)](cudaStream_t to) { to->queue.push_back(own); });
}

cudaError_t enqueue_grid(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.x == 0 || grid.y == 0 || grid.y > 65535 || block.x * block.y == 0 || block.x * block.y > 1024)
    return fail(cudaErrorInvalidConfiguration);
  return enqueue(config.stream, [grid, block, own = std::move(thread)] { run_grid(grid, block, own); });
}

// With pageable memory on either side, the call is done with that memory when it returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, int /*kind*/, cudaStream_t stream) {
  const Lock lock(mutex);
  if (is_pageable(from)) {
    const auto* first = static_cast<const std::byte*>(from);
    return enqueue(stream, [to, copy = std::vector(first, first + bytes)] {
      std::ranges::copy(copy, static_cast<std::byte*>(to));
    });
  }
  const cudaError_t status = enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return status == cudaSuccess && is_pageable(to) ? cudaStreamSynchronize(stream) : status;
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  const Lock lock(mutex);
  const auto made = std::make_shared<CUstream_st>();
  streams[*stream = made.get()] = made;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock(mutex);
  stream->run_until(stream->end());
  streams.erase(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock(mutex);
  if (stream->recording) return refuse_while_recording(stream);
  stream->run_until(stream->end());
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  const Lock lock(mutex);
  return enqueue(stream, [recorded = *event] { recorded.wait(); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Lock lock(mutex);
  delete event;
  return cudaSuccess;
}

// In a graph, only an external event is recorded again by each launch.
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  const Lock lock(mutex);
  if (stream->recording && flags != cudaEventRecordExternal) return cudaSuccess;
  return call_on(stream, [event](cudaStream_t on) { *event = {on->shared_from_this(), on->end()}; });
}

// Work that is not done is reported so once.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Lock lock(mutex);
  const bool is_pending = event->stream && event->stream->done < event->position;
  if (is_pending && !std::exchange(event->was_queried, true)) return fail(cudaErrorNotReady);
  return cudaEventSynchronize(event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Lock lock(mutex);
  event->wait();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int /*mode*/) {
  const Lock lock(mutex);
  stream->recording.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const Lock lock(mutex);
  *status = stream->recording ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock lock(mutex);
  Recording calls = std::exchange(stream->recording, std::nullopt).value();
  if (std::exchange(stream->is_invalidated, false)) return fail(cudaErrorStreamCaptureInvalidated);
  *graph = new CUgraph_st{std::move(calls)};
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph) {
  *executable = new CUgraphExec_st{graph->calls};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Lock lock(mutex);
  for (const auto& call : executable->calls) call(stream);
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
