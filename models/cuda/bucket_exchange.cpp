#include "models/cuda/bucket_exchange.hpp"

#include <algorithm>

namespace troupe::gpu {

BucketExchange::BucketExchange(const GpuJob& job, cudaStream_t computing)
    : job_(job), computing_(computing), complete_(job.buckets.size()) {
  std::ranges::generate(complete_, make_event);
  // Loading a kernel waits for the GPU, which must not happen while a sum on it waits for another GPU.
  add(stream_.get(), nullptr, nullptr, std::span<float>());
  add(stream_.get(), nullptr, nullptr, std::span<double>());
  add_into_bf16(stream_.get(), nullptr, nullptr, {});
  widen_bf16(stream_.get(), nullptr, {});
}

void BucketExchange::mark_complete(Range buckets) const {
  for (const Event& event : buckets.of(std::span(complete_))) record(event, computing_);
}

void BucketExchange::all_reduce(const Gradient& earlier, const Gradient& last, Communicator& group,
                                NumberType travels_as, const Gradient& sum) {
  cudaStream_t stream = stream_.get();
  if (travels_as == NumberType::bfloat16 && !rounded_) rounded_ = allocate(job_.size * sizeof(std::uint16_t));
  if (last.values.empty()) mark_complete({0, complete_.size()});
  const auto hand_over = [&](cudaStream_t from, cudaStream_t to) {
    record(handover_, from);
    wait_on_card(to, handover_);
  };
  try {
    for (std::size_t i = 0; i < job_.buckets.size(); ++i) {
      const Range bucket = job_.buckets[i];
      const float* left = bucket.of(earlier.values).data();
      const float* right = bucket.of(last.values).data();
      wait_on_card(stream, complete_[i]);
      if (travels_as == NumberType::bfloat16) {
        const std::span rounded = bucket.of(std::span(as<std::uint16_t>(rounded_), job_.size));
        add_into_bf16(stream, left, right, rounded);
        group.all_reduce(rounded.data(), rounded.size(), travels_as, stream);
        widen_bf16(stream, rounded.data(), bucket.of(sum.values));
      } else {
        add(stream, left, right, bucket.of(sum.values));
        group.all_reduce(bucket.of(sum.values).data(), bucket.size(), travels_as, stream);
      }
    }
    hand_over(computing_, stream);
    add(stream, earlier.sums.data(), last.sums.data(), sum.sums);
    group.all_reduce(sum.sums.data(), sum.sums.size(), NumberType::float64, stream);
  } catch (const ExchangeError&) {
    // The buffers must not be used again before this stream is done with them.
    hand_over(stream, computing_);
    throw;
  }
  hand_over(stream, computing_);
}

}  // namespace troupe::gpu
