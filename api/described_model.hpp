#pragma once

#include <string_view>

#include "troupe/model.hpp"

namespace troupe {

/// The built-in model that the weights describe. `user` begins the InputError if there is none.
ModelFactory described_model(const Weights& weights, std::string_view user);

}  // namespace troupe
