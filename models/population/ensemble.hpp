#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// The members' tensors, as "ensemble.0.NAME" and so on.
Weights join_ensemble(std::span<const Weights> members);
/// 0 for the weights of a single model.
std::size_t ensemble_size(const Weights& weights);

/// Scores and predicts with the mean of the members' probabilities, or of their outputs if the loss has none.
std::unique_ptr<Model> ensemble_of(std::shared_ptr<Model> model, std::size_t size);

}  // namespace troupe
