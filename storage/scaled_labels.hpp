#pragma once

// Standardized labels, for data whose reader leaves them as they are.

#include "troupe/data.hpp"

namespace troupe {

/// The same samples, with each target less `mean` and over `deviation`. Its notes say so.
Data with_scaled_labels(Data data, double mean, double deviation);

/// The labels standardized, if they are too large or too small for a network to learn, or if `always` is set.
/// Otherwise it is `data` itself.
Data with_learnable_labels(const Data& data, bool always = false);

}  // namespace troupe
