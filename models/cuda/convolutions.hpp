#pragma once

#include <array>
#include <map>

#include "models/cuda/layer_kernels.hpp"
#include "models/graph/dense_operations.hpp"

struct cudnnContext;  // NOLINT(readability-identifier-naming)

namespace troupe::gpu {

/// Convolutions, by cuDNN. Images and filters are channels-last. Kernels are chosen by cuDNN's heuristics among those
/// that repeat their bits, and never by timing, so that every GPU of one kind chooses alike.
class Convolutions {
 public:
  /// Which of the three is computed from the other two. For the input and the filters, that is their gradient.
  enum class Wanted : std::uint8_t { output, input, filters };

  struct Operands {
    Numbers input;
    Numbers filters;
    Numbers output;
  };

  Convolutions(cudaStream_t stream, Precision precision);

  void run(Wanted wanted, const op::Filters& layer, std::size_t samples, const Operands& operands,
           const MemoryPool& workspaces);

 private:
  struct Plan {
    std::shared_ptr<void> descriptor;
    std::size_t workspace_bytes;
  };

  [[nodiscard]] Plan make_plan(Wanted wanted, const op::Filters& layer, std::size_t samples) const;

  Precision precision_;
  std::shared_ptr<cudnnContext> handle_;
  std::map<std::array<std::size_t, 10>, Plan> plans_;
};

}  // namespace troupe::gpu
