// A warp works on each query of each head, or backward on each key too. Its lanes share a row's columns, and no score
// is stored.

#include <limits>

#include "models/cuda/sequence_kernels.hpp"
#include "models/cuda/warps.cuh"

namespace troupe::gpu {
namespace {

using Part = graph::Heads::Part;

/// One head of one sample.
struct HeadRows {
  [[nodiscard]] __device__ std::size_t place(Part part, std::size_t position) const {
    return pass.heads.first(part, head) + (position * pass.heads.stride(part));
  }
  [[nodiscard]] __device__ const float* source(Part part, std::size_t position) const {
    return pass.sources[static_cast<std::size_t>(part)] + place(part, position);
  }
  [[nodiscard]] __device__ float* grad_of(Part part, std::size_t position) const {
    return pass.source_grads[static_cast<std::size_t>(part)] + place(part, position);
  }
  [[nodiscard]] __device__ std::size_t output_place(std::size_t query) const {
    return pass.heads.first_output(head) + (query * pass.heads.output_stride());
  }
  [[nodiscard]] __device__ float* moments(std::size_t query) const {
    return pass.moments + (2 * ((head * pass.heads.queries) + query));
  }

  [[nodiscard]] __device__ float score(std::size_t query, std::size_t key) const {
    const float* left = source(Part::query, query);
    const float* right = source(Part::key, key);
    const float scaled =
        pass.heads.scale * sum_by_warp(pass.heads.depth, [&](std::size_t i) { return left[i] * right[i]; });
    return pass.mask == nullptr ? scaled : scaled + pass.mask[pass.heads.mask_row(head, query, pass.mask_stride) + key];
  }
  [[nodiscard]] __device__ float factor(std::size_t query, std::size_t key) const {
    if (pass.random == nullptr) return 1;
    return pass.dropout.factor(pass.random->fork(pass.key),
                               (((head * pass.heads.queries) + query) * pass.heads.keys) + key);
  }

  struct Pair {
    /// Of the key's value in the query's output.
    float share;
    /// Of the product of the two.
    float grad;
  };

  [[nodiscard]] __device__ Pair backward(std::size_t query, std::size_t key) const {
    const float share = std::exp(score(query, key) - moments(query)[0]) * moments(query)[1];
    const float kept = factor(query, key);
    const std::size_t first = output_place(query);
    const float* value = source(Part::value, key);
    const float above_mean = sum_by_warp(pass.heads.value_depth, [&](std::size_t i) {
      return pass.grad[first + i] * ((kept * value[i]) - pass.output[first + i]);
    });
    return {share * kept, share * pass.heads.scale * above_mean};
  }

  const AttentionPass& pass;
  std::size_t head;
};

__device__ void clear_row(float* row, std::size_t size) {
  for (std::size_t i = own_lane(); i < size; i += warp_threads) row[i] = 0;
}

/// row = kept * row + share * other
__device__ void blend_row(float* row, std::size_t size, float kept, float share, const float* other) {
  for (std::size_t i = own_lane(); i < size; i += warp_threads) row[i] = (kept * row[i]) + (share * other[i]);
}

struct AttendQuery {
  __device__ void operator()(std::size_t row) const {
    const HeadRows head{pass, row / pass.heads.queries};
    const std::size_t query = row % pass.heads.queries;
    float* output = pass.output + head.output_place(query);
    clear_row(output, pass.heads.value_depth);
    float highest = std::numeric_limits<float>::lowest();
    float total = 0;
    for (std::size_t key = 0; key < pass.heads.keys_seen_by(query); ++key) {
      const float score = head.score(query, key);
      const float kept = std::exp(highest - fmaxf(highest, score));
      highest = fmaxf(highest, score);
      const float odds = std::exp(score - highest);
      total = (kept * total) + odds;
      blend_row(output, pass.heads.value_depth, kept, odds * head.factor(query, key), head.source(Part::value, key));
    }
    const float inverse = total == 0 ? 0 : 1 / total;
    blend_row(output, pass.heads.value_depth, 0, inverse, output);
    if (own_lane() < 2) head.moments(query)[own_lane()] = own_lane() == 0 ? highest : inverse;
  }

  AttentionPass pass;
};

struct QueryGrad {
  __device__ void operator()(std::size_t row) const {
    const HeadRows head{pass, row / pass.heads.queries};
    const std::size_t query = row % pass.heads.queries;
    float* sum = head.grad_of(Part::query, query);
    clear_row(sum, pass.heads.depth);
    for (std::size_t key = 0; key < pass.heads.keys_seen_by(query); ++key)
      blend_row(sum, pass.heads.depth, 1, head.backward(query, key).grad, head.source(Part::key, key));
  }

  AttentionPass pass;
};

struct KeyAndValueGrads {
  __device__ void operator()(std::size_t row) const {
    const HeadRows head{pass, row / pass.heads.keys};
    const std::size_t key = row % pass.heads.keys;
    clear_row(head.grad_of(Part::key, key), pass.heads.depth);
    clear_row(head.grad_of(Part::value, key), pass.heads.value_depth);
    for (std::size_t query = pass.heads.is_causal ? key : 0; query < pass.heads.queries; ++query) {
      const HeadRows::Pair pair = head.backward(query, key);
      blend_row(head.grad_of(Part::key, key), pass.heads.depth, 1, pair.grad, head.source(Part::query, query));
      blend_row(head.grad_of(Part::value, key), pass.heads.value_depth, 1, pair.share,
                pass.grad + head.output_place(query));
    }
  }

  AttentionPass pass;
};

}  // namespace

void attend(Queue queue, const AttentionPass& pass) {
  launch_warps(queue, pass.samples * pass.heads.count * pass.heads.queries, AttendQuery{pass});
}

void attend_backward(Queue queue, const AttentionPass& pass) {
  launch_warps(queue, pass.samples * pass.heads.count * pass.heads.queries, QueryGrad{pass});
  launch_warps(queue, pass.samples * pass.heads.count * pass.heads.keys, KeyAndValueGrads{pass});
}

}  // namespace troupe::gpu
