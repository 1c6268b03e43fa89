#pragma once

#include "models/gpu.hpp"
#include "troupe/cuda.hpp"

namespace troupe::gpu {

/// The job's network, as a model for the current GPU and that stream.
std::unique_ptr<CudaModel> make_network(std::shared_ptr<const GpuJob> job, CUstream_st* stream);

}  // namespace troupe::gpu
