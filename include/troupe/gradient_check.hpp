#pragma once

// Checks a host's own gradient against finite differences of its loss.

#include <string>
#include <vector>

#include "troupe/layers.hpp"

namespace troupe {

struct GradientCheckOptions {
  /// The share of a tensor's gradient by which it may differ.
  double tolerance = 0.01;
  std::uint64_t seed = 0;
};

/// Both return a sentence for each tensor whose gradient is wrong, and so nothing if all are right. They compute as in
/// training, near the model's first weights. Keep the model and the batch small: float32 then shows the most.
/// A gradient that is left out on purpose, as for an embedding's padding, is reported too.
[[nodiscard]] TROUPE_API std::vector<std::string> check_gradient(const ModelFactory& model, const Batch& batch,
                                                                 GradientCheckOptions options = {});
/// On random samples of that shape. The gradient by the layer's input is named "input".
[[nodiscard]] TROUPE_API std::vector<std::string> check_gradient(const LayerFactory& layer, const Shape& input,
                                                                 GradientCheckOptions options = {});

}  // namespace troupe
