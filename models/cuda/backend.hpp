#pragma once

#include "models/cuda/context.hpp"
#include "models/graph/executable.hpp"
#include "models/graph/passes.hpp"

namespace troupe::gpu {

/// For `Lowering::bf16`.
graph::Bf16 bf16_rule(const graph::Graph& graph, const graph::Node& node);

/// Takes a lowered graph without a host's operations. Its runs only queue work, on the context's stream.
std::unique_ptr<graph::Executable> compile(graph::Graph graph, Context& context);

}  // namespace troupe::gpu
