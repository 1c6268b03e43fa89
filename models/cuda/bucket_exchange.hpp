#pragma once

#include "models/cuda/vector_kernels.hpp"
#include "models/gpu.hpp"

namespace troupe::gpu {

/// Sums a gradient over a group, bucket by bucket, on a stream beside the one that computes it. The sums stay out of
/// the model's graphs, which therefore outlive a group.
class BucketExchange {
 public:
  BucketExchange(const GpuJob& job, cudaStream_t computing);

  /// The work that is on the computing stream completes these buckets.
  void mark_complete(Range buckets) const;
  /// Of the two, only `last` may still be being computed. Either may be empty.
  void all_reduce(const Gradient& earlier, const Gradient& last, Communicator& group, NumberType travels_as,
                  const Gradient& sum);

 private:
  const GpuJob& job_;
  cudaStream_t computing_;
  Stream stream_ = make_stream(true);
  std::vector<Event> complete_;
  Event handover_ = make_event();
  Memory rounded_;
};

}  // namespace troupe::gpu
