#pragma once

// The topologies in which every node holds the whole model. docs/topologies.md says which to choose.

#include <cstdint>
#include <optional>

namespace troupe {

/// How gradients travel. Every portion's gradient and every partial sum is rounded to it, wherever they are computed.
enum class Compression : std::uint8_t {
  none,
  /// 11 significant bits. A sum over the batch above 65,504 is non-finite.
  fp16,
  /// 8 significant bits, with the range of float32.
  bf16,
};

/// Sync averaging: one optimizer step on the mean gradient of each batch.
struct Sync {
  /// The parts that a batch is cut into, which is the most trainers that can work at once.
  /// 0 means the largest power of two up to batch / 32, from 1 to 16. A built-in or imported model of sequences
  /// may get more: one for each 192 positions.
  std::uint32_t portions = 0;
  Compression compression = Compression::none;
};

// In the rest, replicas take whole batches, and each batch is a step. There is work for one trainer for each replica.

/// SGD with Nesterov momentum, which takes (the old weights - the replicas' mean) for its gradient.
struct OuterOptimizer {
  double lr = 0.7;
  double momentum = 0.9;
};

/// Replicas each take `period` steps from the same weights, and are then averaged.
/// With local data, each node that has some is one replica, and the mean is weighted by their samples.
struct LocalSgd {
  std::uint32_t replicas = 2;
  std::uint32_t period = 10;
  /// Without it, only the weights travel, and the replicas' optimizers start afresh in each round.
  bool average_optimizer_state = true;
  std::optional<OuterOptimizer> outer{};
};

/// Each epoch is cut into `parts`, which are each trained on from the same weights. The results are averaged.
struct Mixing {
  std::uint32_t parts = 8;
  bool average_optimizer_state = true;
  /// The run's model is the mean of the weights after each pass, as in the averaged perceptron.
  bool average_passes = false;
};

/// GoSGD: before a step, a replica may give half its share, with its weights, to a random other. The run's model is the
/// replicas' mean, weighted by their shares.
struct Gossip {
  std::uint32_t replicas = 2;
  double probability = 0.01;
};

/// Each replica adds its optimizer's update to a residual, and sends only the signs of what has grown past a threshold.
/// All apply the sum of those.
struct ThresholdSharing {
  std::uint32_t replicas = 2;
  /// The first one. It then moves to keep 0.01% to 1% of the entries sent.
  double threshold = 1e-4;
};

}  // namespace troupe
