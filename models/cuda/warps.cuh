#pragma once

// For kernels in which a warp works on each row.

#include "models/cuda/launch.cuh"

namespace troupe::gpu {

constexpr unsigned warp_threads = 32;

__device__ inline unsigned own_lane() { return threadIdx.x % warp_threads; }

template <class Number, class Combine>
__device__ Number over_warp(Number value, Combine combine) {
  for (unsigned distance = warp_threads / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, static_cast<int>(distance)));
  return value;
}

template <class Number>
__device__ Number sum_over_warp(Number value) {
  return over_warp(value, [](Number left, Number right) { return left + right; });
}

__device__ inline float highest_in_warp(float value) {
  return over_warp(value, [](float one, float other) { return fmaxf(one, other); });
}

/// Of `term(i)` for each i below `count`. The lanes share the terms, and each gets the sum.
template <class Term>
__device__ float sum_by_warp(std::size_t count, Term term) {
  float sum = 0;
  for (std::size_t i = own_lane(); i < count; i += warp_threads) sum += term(i);
  return sum_over_warp(sum);
}

template <class Work>
__global__ void warps_kernel(std::size_t threads, Work work) {
  const auto thread = thread_index<std::size_t>();
  if (thread < threads) work(thread / warp_threads);
}

/// All lanes of a warp call `work(row)`.
template <class Work>
void launch_warps(Queue queue, std::size_t rows, const Work& work) {
  launch(warps_kernel<Work>, rows * warp_threads, queue.stream, work);
}

}  // namespace troupe::gpu
