#pragma once

// Stands in for the GPU modules: four cards that compute on the CPU, and an NCCL that sums between threads.

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "core/communicator.hpp"

namespace troupe::test {

struct Pretence {
  /// So many of rank 0's next sums fail.
  std::atomic<int> failures = 0;
  /// Communicators that have connected, and have not been aborted.
  std::atomic<int> connected = 0;
  std::atomic<int> gradients = 0;

  std::mutex mutex;
  std::vector<std::uint32_t> group_sizes;
  std::vector<std::uint32_t> cards_made;
};

inline Pretence pretence;

/// Waits for the work on a stream, whose results the pretended NCCL then sums.
void finish_stream(CUstream_st* stream);

}  // namespace troupe::test
