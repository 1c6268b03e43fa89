#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "troupe/tensor.hpp"

namespace troupe {

// The built-in optimizers have the rules and defaults of PyTorch's.

struct Sgd {
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

struct AdaGrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double weight_decay = 0;
};

/// One tensor's share of an optimizer step. The spans are copies: if they end up non-finite, they are thrown away.
struct Update {
  const Tensor& tensor;
  std::span<float> weights;
  /// The mean over the batch, after clipping.
  std::span<const float> gradient;
  /// The rule's vectors, each as long as `weights`. They start at zero.
  std::span<const std::span<float>> state;
  /// After the schedule and the tensor's group.
  float lr = 0;
  float weight_decay = 0;
  /// 1 for the first update.
  std::uint64_t count = 0;
};

/// A host's own optimizer. Several threads call it at once, on different tensors.
class TROUPE_API UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  virtual void apply(const Update& update) const = 0;
  /// How many floats of state it keeps for each weight. The runtime stores them, also in checkpoints.
  [[nodiscard]] virtual std::size_t state_count() const { return 0; }
  /// The rule and its settings, for comparing jobs.
  [[nodiscard]] virtual std::string description() const { return "custom"; }
};

struct CustomOptimizer {
  std::shared_ptr<const UpdateRule> rule{};
  double lr = 1e-3;
  double weight_decay = 0;
};

using Optimizer = std::variant<Sgd, Adam, AdamW, AdaGrad, CustomOptimizer>;

/// Paddle's AdaGrad for tables, which keeps one sum G for a whole row:
/// w -= lr * g * sqrt(initial_sum / (initial_sum + G)), and then G += mean(g * g).
/// As in Paddle, g is the mean over the key's sightings in the batch, and not over all of the batch's samples.
struct RowAdaGrad {
  double lr = 0.05;
  double initial_sum = 3;
  double weight_decay = 0;
};

/// Only the rows in a batch are updated, and Adam counts each row's updates by itself.
using RowOptimizer = std::variant<Sgd, Adam, AdamW, AdaGrad, RowAdaGrad>;

/// Another rate or decay for some tensors. The first group that matches a tensor counts.
struct ParameterGroup {
  /// A shell pattern over tensor names: "*.bias".
  std::string match{};
  double lr_scale = 1;
  std::optional<double> weight_decay{};
};

/// Limits on the mean gradient: first on its norm over all tensors, then on each element. 0 means none.
struct Clipping {
  double norm = 0;
  double value = 0;
};

// A schedule multiplies the rate. Below, t counts the updates before the current one.

struct ConstantRate {};

/// Multiplies by `gamma` every so many updates, and after each listed epoch.
struct StepDecay {
  double gamma = 0.1;
  std::uint64_t every_steps = 0;
  std::vector<std::uint64_t> at_epochs{};
};

/// Half a cosine from 1 down to `final_scale`, starting after any warm-up.
struct Cosine {
  /// Where it ends; 0 means the end of the job.
  std::uint64_t steps = 0;
  double final_scale = 0;
};

/// 1 / (1 + gamma * t)
struct InverseTime {
  double gamma = 0;
};

/// d_model^-0.5 * min(t^-0.5, t * warmup_steps^-1.5)
struct Noam {
  std::uint64_t d_model = 1;
  std::uint64_t warmup_steps = 4000;
};

using Schedule = std::variant<ConstantRate, StepDecay, Cosine, InverseTime, Noam>;

/// Multiplies any schedule by a line from `start_scale` up to 1.
struct Warmup {
  std::uint64_t steps = 0;
  double start_scale = 0;
};

}  // namespace troupe
