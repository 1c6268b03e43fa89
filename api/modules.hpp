#pragma once

// NVIDIA's libraries are large, so what needs them is in modules beside the library. Both throw InputError.

#include "models/card.hpp"

namespace troupe {

const CardMaker& load_cuda();
const Collectives& load_nccl();

}  // namespace troupe
