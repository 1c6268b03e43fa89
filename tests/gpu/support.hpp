#pragma once

#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {

class WithGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (cuda_cards() == 0) GTEST_SKIP() << "there is no GPU";
  }
};

/// All trainers share the first card.
inline Result run_on_gpu(const Job& job, const Nodes& trainers = {1}) {
  return Cluster(trainers, {.device = "cuda:0,0,0"}).run(job);
}

inline double distance(std::span<const float> one, std::span<const float> other) {
  double sum = 0;
  for (std::size_t i = 0; i < one.size(); ++i) sum += std::pow(double{one[i]} - other[i], 2);
  return std::sqrt(sum);
}

/// Each tensor has moved from `start` as in `expected`, to within that share of the way.
inline void expect_same_moves(const Weights& start, const Weights& found, const Weights& expected, double share) {
  ASSERT_EQ(found.tensors(), expected.tensors());
  double trained_way = 0;
  for (const Tensor& tensor : start.tensors()) {
    if (tensor.trained) trained_way = std::hypot(trained_way, distance(start[tensor.name], expected[tensor.name]));
  }
  ASSERT_GT(trained_way, 0);
  for (const Tensor& tensor : start.tensors()) {
    // Some hardly move, such as a bias before a batch norm.
    const double way = std::max(distance(start[tensor.name], expected[tensor.name]), 0.1 * trained_way);
    EXPECT_LE(distance(found[tensor.name], expected[tensor.name]) / way, share) << tensor.name;
  }
}

inline Weights first_weights(Job job) {
  job.steps = 0;
  job.validation = nullptr;
  return run(job, {1}).model;
}

}  // namespace troupe::test
