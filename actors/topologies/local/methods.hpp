#pragma once

// The built-in methods. They use only the public API, as a host's own would. Each throws InputError for bad options.

#include "troupe/averaging.hpp"
#include "troupe/method.hpp"

namespace troupe {

std::shared_ptr<const Method> method_for(const LocalSgd& options);
std::shared_ptr<const Method> method_for(const Mixing& options);
std::shared_ptr<const Method> method_for(const Gossip& options);
std::shared_ptr<const Method> method_for(const ThresholdSharing& options);

}  // namespace troupe
