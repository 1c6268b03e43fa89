#include "models/cuda/context.hpp"

namespace troupe::gpu {

Context::Context(cudaStream_t stream, Precision precision)
    : stream_(stream), precision_(precision), scratch_(allocate(Queue::scratch_bytes)) {}

void Context::prepare(std::size_t samples) {
  if (samples <= most_samples_) return;
  most_samples_ = samples;
  wait_on_host(stream_);
  pool_ = {};
}

Products& Context::products() { return products_ ? *products_ : products_.emplace(stream_, precision_); }

Convolutions& Context::convolutions() {
  return convolutions_ ? *convolutions_ : convolutions_.emplace(stream_, precision_);
}

}  // namespace troupe::gpu
