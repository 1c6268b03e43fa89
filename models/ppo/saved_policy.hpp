#pragma once

// Policies in a saved model's description: {"policies": [...]}. docs/formats.md has the keys.

#include "models/ppo/policies.hpp"

namespace troupe::rl {

/// For `ModelSpec::architecture`.
std::string describe_policies(const Policies& policies);
/// Whether the notes describe policies.
bool has_policies(const Notes& notes);

}  // namespace troupe::rl
