#pragma once

// Where a backward pass begins.

#include "models/graph/operation.hpp"

namespace troupe::op {

/// (outputs, targets, [the samples' weights]) -> (each position's weighted loss, the gradient of the outputs)
struct Loss {
  formula::Loss formula;
  /// Of this loss among the network's.
  float weight = 1;
  /// In memory, a sample's outputs are a row for each. They share the sample's weight.
  std::size_t positions = 1;
  Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    const bool takes_classes = std::holds_alternative<formula::CrossEntropy>(formula);
    expect_shape("loss", {{in[1].size()}}, {takes_classes ? positions : in[0].size()});
    return {{{positions}, Type::float64}, like(in[0])};
  }
};

/// (gradient, x) -> nothing. It tells the backward pass that this is a gradient of x, and has no kernel.
struct Seed {
  [[nodiscard]] static Outputs outputs(Inputs in) {
    expect_shape("seed", in[0], in[1].shape);
    return {};
  }
  static void differentiate(auto& d) { d.give(1, d.input(0)); }
};

}  // namespace troupe::op
