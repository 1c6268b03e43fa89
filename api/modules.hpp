#pragma once

// NVIDIA's libraries are large, so what needs them is in modules beside the library. Both throw InputError.

#include "models/gpu.hpp"

namespace troupe {

const GpuMaker& load_cuda();
const Collectives& load_nccl();

}  // namespace troupe
