#pragma once

#include "troupe/data.hpp"

namespace troupe {

/// The most features of rankings, whose model has a dense weight for each.
inline constexpr std::size_t most_ranking_features = std::size_t{1} << 28U;

/// The options that read a file as the model with those notes expects it. Throws InputError if they contradict them.
LibsvmOptions options_for(LibsvmOptions options, const Notes& model);

}  // namespace troupe
