#pragma once

// A host's own layers and losses, which only the CPU can run.

#include "models/graph/operation.hpp"

namespace troupe::op {

/// What both directions of a host's layer need for its LayerPass.
struct HostCall {
  Layer* layer = nullptr;
  bool training = false;
  /// What it forks a pass's random numbers by.
  std::size_t key = 0;
};

/// (gradient, x, weights, y, statistics) -> the gradients of (x, weights)
struct HostLayerGradient {
  HostCall call;
  bool wants_input = false;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[1]), like(in[2])}; }
};

/// (x, all of the layer's weights) -> (y, statistics)
struct HostLayer {
  HostCall call;
  Shape output;
  Layout layout = Layout::channels_first;
  Value statistics;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const { return {{output}, statistics}; }
  void differentiate(auto& d) const {
    const std::vector<ValueId> grads =
        d.add(HostLayerGradient{call, d.wants(0)}, {d.grad(), d.input(0), d.input(1), d.output(0), d.output(1)});
    for (std::size_t i = 0; i < grads.size(); ++i) d.give(i, grads[i]);
  }
};

/// (outputs) -> as for `Loss`. It reads the targets from the batch itself.
struct HostLoss {
  std::function<void(std::span<const float> outputs, const Batch&, std::span<double> losses, std::span<float> grad)>
      compute;
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {{{}, Type::float64}, like(in[0])}; }
};

}  // namespace troupe::op
