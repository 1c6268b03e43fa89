#pragma once

#include <deque>

#include "models/cuda/resources.hpp"
#include "models/gpu.hpp"
#include "troupe/cuda.hpp"

namespace troupe::gpu {

/// A batch's dense and integer columns, one after another.
struct Slot final : StagedBatch {
  Memory pinned{};
  Memory on_card{};
  std::size_t capacity = 0;
  std::size_t bytes = 0;
  /// After the copy to the GPU, and then again after each use.
  Event idle = make_event();
};

/// Carries batches to the current GPU, on a stream of its own. One thread at a time may use it.
class Staging {
 public:
  std::shared_ptr<Slot> send(const Batch& batch);

 private:
  std::shared_ptr<Slot> free_slot();

  Stream stream_ = make_stream();
  /// The one that was used longest ago comes first.
  std::deque<std::shared_ptr<Slot>> slots_;
  /// Freeing waits for the GPU, and could hold up the launch that an NCCL sum on it is waiting for.
  std::vector<Memory> outgrown_;
};

/// Points the pass at the columns of its batch, in a copy of a slot.
void find_columns(const std::byte* copy_of_slot, CudaPass& pass);

}  // namespace troupe::gpu
