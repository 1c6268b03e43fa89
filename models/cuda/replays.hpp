#pragma once

#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "models/cuda/resources.hpp"

namespace troupe::gpu {

/// Records a model's launches as CUDA graphs, and replays them. A graph has addresses built in, and weights and
/// gradients take turns among a few buffers, so there is one for each pair.
class Replays {
 public:
  /// The first call for each number of samples is not recorded, so that the model can allocate and choose kernels.
  void run(cudaStream_t stream, std::size_t samples, const void* weights, const void* gradient,
           const std::function<void()>& launch);

 private:
  std::set<std::size_t> rehearsed_;
  std::map<std::tuple<std::size_t, const void*, const void*>, std::shared_ptr<CUgraphExec_st>> graphs_;
};

}  // namespace troupe::gpu
