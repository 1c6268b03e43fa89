#pragma once

#include <string>
#include <vector>

#include "core/floats.hpp"

namespace troupe {

/// A serialized value: Cereal bytes, and the tensors that they refer to.
struct Payload {
  std::string bytes{};
  std::vector<Floats> tensors{};
};

}  // namespace troupe
