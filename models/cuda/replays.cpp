#include "models/cuda/replays.hpp"

namespace troupe::gpu {
namespace {

/// Null if the recording failed. It does whenever another thread waits for the whole GPU, as destroying a handle of
/// cuBLAS or cuDNN does.
std::shared_ptr<CUgraphExec_st> capture(cudaStream_t stream, const std::function<void()>& launch) {
  // Relaxed, so that other threads of the host may go on using CUDA as they like.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "to record a graph");
  std::exception_ptr thrown;
  try {
    launch();
  } catch (...) {
    thrown = std::current_exception();
  }
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &recorded);
  const std::shared_ptr<CUgraph_st> graph = recorded == nullptr ? nullptr : own(recorded, cudaGraphDestroy);
  if (status != cudaSuccess || thrown) cudaGetLastError();
  if (status != cudaSuccess) return nullptr;
  if (thrown) std::rethrow_exception(thrown);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get()), "to prepare a graph");
  return own(executable, cudaGraphExecDestroy);
}

}  // namespace

void Replays::run(cudaStream_t stream, std::size_t samples, const void* weights, const void* gradient,
                  const std::function<void()>& launch) {
  constexpr std::size_t most_graphs = 256;
  if (!rehearsed_.contains(samples)) {
    launch();
    rehearsed_.insert(samples);
    return;
  }
  if (graphs_.size() >= most_graphs) graphs_.clear();
  std::shared_ptr<CUgraphExec_st>& graph = graphs_[{samples, weights, gradient}];
  if (!graph) graph = capture(stream, launch);
  if (!graph) return launch();
  check(cudaGraphLaunch(graph.get(), stream), "to replay a graph");
}

}  // namespace troupe::gpu
