#pragma once

#include "actors/compute/gradient_estimator.hpp"
#include "actors/topologies/population/topology.hpp"

namespace troupe {

/// Evolution strategies have one model, so they are sync averaging with each member as a variant of its weights.
std::shared_ptr<const GradientEstimator> evolution_strategies(const CheckedPopulation& population);

}  // namespace troupe
