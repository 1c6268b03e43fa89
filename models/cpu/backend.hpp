#pragma once

#include <memory>

#include "models/graph/executable.hpp"
#include "models/graph/passes.hpp"

namespace troupe::cpu {

/// Whether the build has oneDNN and the processor instructions for bf16.
bool has_bf16();

/// For `Lowering::bf16`. Without `has_bf16`, products and convolutions stay float32.
graph::Bf16 bf16_rule(const graph::Graph& graph, const graph::Node& node);

/// Who multiplies and convolves floats: oneDNN only so that tests and benchmarks can compare. It always does so in
/// bf16.
enum class FloatProducts : std::uint8_t { own, onednn };

/// Takes a lowered graph.
std::unique_ptr<graph::Executable> compile(graph::Graph graph, FloatProducts products = FloatProducts::own);

}  // namespace troupe::cpu
