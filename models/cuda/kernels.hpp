#pragma once

#include "models/cuda/context.hpp"
#include "models/graph/graph.hpp"

namespace troupe::gpu {

/// A value's numbers on the GPU, for all samples.
struct Operand {
  const graph::Value* value = nullptr;
  void* data = nullptr;
  std::size_t size = 0;

  template <class Number = float>
  [[nodiscard]] Number* as() const {
    return static_cast<Number*>(data);
  }
  // NOLINTNEXTLINE(*-explicit-*): launchers take only this view
  operator Numbers() const { return {data, value->type == graph::Type::bfloat16}; }
  [[nodiscard]] Table rows_of(std::size_t columns) const { return {size / columns, columns}; }
};

struct Call {
  Context& context;
  Queue queue;
  std::size_t samples = 0;
  const Hyperparameters& hyperparameters;
  /// On the GPU.
  const Random* random = nullptr;
  std::vector<Operand> in{};
  std::vector<Operand> out{};
};

/// Launches the operation's kernels.
void launch_node(const graph::Operation& operation, const Call& call);

}  // namespace troupe::gpu
