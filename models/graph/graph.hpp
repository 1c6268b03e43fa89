#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "models/graph/dense_operations.hpp"
#include "models/graph/function_operations.hpp"
#include "models/graph/host_operations.hpp"
#include "models/graph/image_operations.hpp"
#include "models/graph/indexing_operations.hpp"
#include "models/graph/loss_operations.hpp"
#include "models/graph/sequence_operations.hpp"

namespace troupe::graph {

struct Node;

/// Neighbouring nodes that a CPU runs on a few samples at a time, so that the first one's output never leaves the
/// cache. Only `chain_nodes` makes one. Its inputs and outputs are all of their others, in their order.
struct Chain {
  std::shared_ptr<const std::vector<Node>> nodes;

  [[nodiscard]] static op::Outputs outputs(op::Inputs /*in*/) { return {}; }
};

using Operation =
    std::variant<op::Zeros, op::Convert, op::Reshape, op::Transpose, op::Slice, op::Concat, op::Add, op::Activation,
                 op::ActivationGradient, op::Dropout, op::ColumnSums, op::OuterProducts, op::Product, op::Convolution,
                 op::ConvolutionInputGradient, op::ConvolutionFilterGradient, op::MaxPool, op::MaxPoolGradient,
                 op::Means, op::LocalResponse, op::LocalResponseGradient, op::BatchNorm, op::BatchNormGradient,
                 op::Unary, op::UnaryGradient, op::Binary, op::BinaryGradient, op::Rearrange, op::Accumulate,
                 op::Lookup, op::LookupGradient, op::LayerNorm, op::LayerNormGradient, op::Softmax, op::SoftmaxGradient,
                 op::MatrixProducts, op::Attention, op::AttentionGradient, op::Recurrence, op::RecurrenceGradient,
                 op::Loss, op::Seed, op::HostLayer, op::HostLayerGradient, op::HostLoss, Chain>;

/// Lowering removes reshapes and seeds, and a chain uses its nodes' kernels.
template <class Op>
constexpr bool has_kernels =
    !std::is_same_v<Op, op::Reshape> && !std::is_same_v<Op, op::Seed> && !std::is_same_v<Op, Chain>;

struct Node {
  Operation operation;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  /// After this node, the flat gradient is final from that element on.
  std::optional<std::size_t> completes{};

  /// Whether it is any of them.
  template <class... Ops>
  [[nodiscard]] bool is() const {
    return (std::holds_alternative<Ops>(operation) || ...);
  }
};

/// Memory that values take turns in.
struct Buffer {
  std::size_t bytes = 0;
  /// So many bytes for each sample, or else for each portion.
  bool per_sample = true;
};

/// A computation as plain data. Each node reads only inputs, parameters, and what earlier nodes wrote.
struct Graph {
  std::vector<Value> values{};
  std::vector<Node> nodes{};
  /// The names of the caller's inputs, which for a network are columns of the batch.
  std::vector<std::string> inputs{};
  /// What the caller can read after a run.
  std::vector<ValueId> results{};
  /// The lengths of the flat vector and of the statistics.
  std::size_t weights = 0;
  std::size_t statistics = 0;
  std::vector<float> constants{};
  /// Filled by `plan_buffers`.
  std::vector<Buffer> buffers{};

  ValueId input(std::string name, Value value);
  /// A view of the flat vector. Any number of nodes may take it, and the same view is the same value.
  ValueId parameter(Shape shape, std::size_t offset, bool trained = true);
  ValueId constant(Shape shape, std::span<const float> numbers);
  /// Appends a node, and returns its outputs. Throws InputError if the shapes do not fit.
  std::vector<ValueId> add(Operation operation, std::vector<ValueId> operands);
  /// For each value, how many nodes and results take it.
  [[nodiscard]] std::vector<std::size_t> uses() const;
};

/// The layout that a node works in: its operation's, or else that of its first input.
Layout layout_of(const Graph& graph, const Node& node);

}  // namespace troupe::graph
