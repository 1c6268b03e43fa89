// In this program the modules are linked in, so that the tests can reach their kernels.

#include "api/modules.hpp"

namespace troupe {

const GpuMaker& load_cuda() { return *troupe_cuda(); }
const Collectives& load_nccl() { return *troupe_nccl(); }

}  // namespace troupe
