#pragma once

// The CPU's kernel for each operation. A kernel is made once for a node, and then runs on any number of samples.

#include "models/cpu/serving.hpp"
#include "models/graph/graph.hpp"

namespace troupe::cpu {

/// A value's numbers, for the samples of one call.
struct Operand {
  std::byte* data = nullptr;
  std::size_t size = 0;
  graph::Type type = graph::Type::float32;

  template <class Number = float>
  [[nodiscard]] Number* as() const {
    return reinterpret_cast<Number*>(data);
  }
  template <class Number = float>
  [[nodiscard]] std::span<Number> span() const {
    return {as<Number>(), size};
  }
  [[nodiscard]] Numbers numbers() const { return {data, type == graph::Type::bfloat16}; }
};

struct Call {
  const Pass& pass;
  std::size_t samples;
  /// Only for a kernel that spans portions.
  std::span<const Range> portions;
  /// Only for one that does not.
  Random random;
  std::span<const Operand> in;
  std::span<const Operand> out;
  Workspace& workspace;
  /// Null unless the second input is a tensor of weights that never change.
  FixedWeights* fixed = nullptr;

  /// For an operation whose third input is a bias, if it has one.
  [[nodiscard]] Epilogue epilogue(const formula::Activation& activation) const {
    return {in.size() > 2 ? in[2].as() : nullptr, activation.index()};
  }
};

struct Kernel {
  std::function<void(const Call&)> run;
  /// One call on several portions gives the bits of a call on each. Otherwise it gets one portion at a time.
  bool spans_portions = false;
};

/// The values that a node takes and gives.
struct Signature {
  std::vector<graph::Value> in;
  std::vector<graph::Value> out;
};

// basic_kernels.cpp
Kernel kernel_for(const op::Zeros& op, const Signature& values);
Kernel kernel_for(const op::Convert& op, const Signature& values);
Kernel kernel_for(const op::Transpose& op, const Signature& values);
Kernel kernel_for(const op::Slice& op, const Signature& values);
Kernel kernel_for(const op::Concat& op, const Signature& values);
Kernel kernel_for(const op::Add& op, const Signature& values);
Kernel kernel_for(const op::Activation& op, const Signature& values);
Kernel kernel_for(const op::ActivationGradient& op, const Signature& values);
Kernel kernel_for(const op::Dropout& op, const Signature& values);
Kernel kernel_for(const op::Unary& op, const Signature& values);
Kernel kernel_for(const op::UnaryGradient& op, const Signature& values);
Kernel kernel_for(const op::Binary& op, const Signature& values);
Kernel kernel_for(const op::BinaryGradient& op, const Signature& values);
// indexing_kernels.cpp
Kernel kernel_for(const op::Rearrange& op, const Signature& values);
Kernel kernel_for(const op::Accumulate& op, const Signature& values);
Kernel kernel_for(const op::Lookup& op, const Signature& values);
Kernel kernel_for(const op::LookupGradient& op, const Signature& values);
// row_kernels.cpp
Kernel kernel_for(const op::LayerNorm& op, const Signature& values);
Kernel kernel_for(const op::LayerNormGradient& op, const Signature& values);
Kernel kernel_for(const op::Softmax& op, const Signature& values);
Kernel kernel_for(const op::SoftmaxGradient& op, const Signature& values);
Kernel kernel_for(const op::Recurrence& op, const Signature& values);
Kernel kernel_for(const op::RecurrenceGradient& op, const Signature& values);
// attention_kernels.cpp
Kernel kernel_for(const op::Attention& op, const Signature& values);
Kernel kernel_for(const op::AttentionGradient& op, const Signature& values);
// product_kernels.cpp
Kernel kernel_for(const op::MatrixProducts& op, const Signature& values);
Kernel kernel_for(const op::Product& op, const Signature& values);
Kernel kernel_for(const op::OuterProducts& op, const Signature& values);
// convolution_kernels.cpp
Kernel kernel_for(const op::Convolution& op, const Signature& values);
Kernel kernel_for(const op::ConvolutionInputGradient& op, const Signature& values);
Kernel kernel_for(const op::ConvolutionFilterGradient& op, const Signature& values);
// window_kernels.cpp
Kernel kernel_for(const op::MaxPool& op, const Signature& values);
Kernel kernel_for(const op::MaxPoolGradient& op, const Signature& values);
Kernel kernel_for(const op::Means& op, const Signature& values);
Kernel depthwise_kernel(const op::Convolution& op);
Kernel depthwise_kernel(const op::ConvolutionInputGradient& op);
Kernel depthwise_kernel(const op::ConvolutionFilterGradient& op);
// normalization_kernels.cpp
Kernel kernel_for(const op::ColumnSums& op, const Signature& values);
Kernel kernel_for(const op::BatchNorm& op, const Signature& values);
Kernel kernel_for(const op::BatchNormGradient& op, const Signature& values);
Kernel kernel_for(const op::LocalResponse& op, const Signature& values);
Kernel kernel_for(const op::LocalResponseGradient& op, const Signature& values);
// chain_kernel.cpp
/// `kernels` are those of the chain's nodes.
Kernel chain_kernel(const graph::Graph& graph, std::span<const graph::Node> nodes, std::vector<Kernel> kernels);
// loss_kernels.cpp
Kernel kernel_for(const op::Loss& op, const Signature& values);
// host_kernels.cpp
Kernel kernel_for(const op::HostLayer& op, const Signature& values);
Kernel kernel_for(const op::HostLayerGradient& op, const Signature& values);
Kernel kernel_for(const op::HostLoss& op, const Signature& values);

}  // namespace troupe::cpu
