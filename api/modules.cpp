#include "api/modules.hpp"

#include "api/load_module.hpp"

namespace troupe {

const GpuMaker& load_cuda() { return load_module<decltype(troupe_cuda)>("CUDA", "troupe_cuda"); }

const Collectives& load_nccl() { return load_module<decltype(troupe_nccl)>("NCCL", "troupe_nccl"); }

}  // namespace troupe
