// In this program the CUDA module is linked in, and runs on the emulator.

#include "api/modules.hpp"

#include "tests/gpu/emulator/cuda.hpp"
#include "tests/gpu/pretended.hpp"

namespace troupe {

void test::finish_stream(CUstream_st* stream) { cudaStreamSynchronize(stream); }

const GpuMaker& load_cuda() { return *troupe_cuda(); }

}  // namespace troupe
