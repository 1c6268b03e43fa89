#include "models/cuda/backend.hpp"

#include <limits>

#include "core/check.hpp"
#include "models/cuda/kernels.hpp"

namespace troupe::gpu {
namespace {

class CudaExecutable final : public graph::Executable {
 public:
  CudaExecutable(graph::Graph graph, Context& context) : graph_(std::move(graph)), context_(context) {
    if (graph_.constants.empty()) return;
    const std::span bytes = std::as_bytes(std::span(graph_.constants));
    copy((constants_ = allocate(bytes.size())).get(), bytes.data(), bytes.size(), context.queue().stream);
    wait_on_host(context.queue().stream);
  }

  void run(const graph::Bindings& bindings) override {
    context_.prepare(bindings.samples());
    if (capacity_ < context_.most_samples()) allocate_buffers();
    Call call{context_, context_.queue(), bindings.samples(), bindings.pass.hyperparameters, bindings.random};
    for (const graph::Node& node : graph_.nodes) {
      call.in.clear();
      call.out.clear();
      for (const graph::ValueId id : node.inputs) call.in.push_back(operand(id, bindings));
      for (const graph::ValueId id : node.outputs) call.out.push_back(operand(id, bindings));
      launch_node(node.operation, call);
      if (node.completes && bindings.complete != nullptr) (*bindings.complete)(*node.completes);
    }
    results_.clear();
    for (const graph::ValueId id : graph_.results) results_.push_back(operand(id, bindings).data);
  }

  [[nodiscard]] const void* result(std::size_t index) const override { return results_.at(index); }

 private:
  void allocate_buffers() {
    const std::size_t samples = context_.most_samples();
    for (const graph::Value& value : graph_.values) {
      const std::size_t size = value.size() * (value.per_sample ? samples : 1);
      require(
          size <= std::numeric_limits<std::int32_t>::max(),
          "a layer on a GPU must have fewer than 2^31 weights, and inputs and outputs in a portion, but one has {}; "
          "portions are smaller with more topology.portions",
          size);
    }
    capacity_ = 0;
    buffers_.clear();
    for (const graph::Buffer& buffer : graph_.buffers)
      buffers_.push_back(allocate(buffer.bytes * (buffer.per_sample ? samples : 1)));
    capacity_ = samples;
  }

  [[nodiscard]] Operand operand(graph::ValueId id, const graph::Bindings& bindings) const {
    const graph::Value& value = graph_.values[id];
    return {&value, const_cast<void*>(address(value, bindings)),
            value.size() * (value.per_sample ? bindings.samples() : 1)};
  }

  [[nodiscard]] const void* address(const graph::Value& value, const graph::Bindings& bindings) const {
    switch (value.place) {
      case graph::Place::buffer: return buffers_[value.offset].get();
      case graph::Place::input: return bindings.inputs[value.offset];
      case graph::Place::weights: return bindings.weights + value.offset;
      case graph::Place::gradient: return bindings.gradient + value.offset;
      case graph::Place::constants: return as<float>(constants_) + value.offset;
      case graph::Place::statistics: break;
    }
    return bindings.statistics + value.offset;
  }

  graph::Graph graph_;
  Context& context_;
  /// In samples.
  std::size_t capacity_ = 0;
  std::vector<Memory> buffers_;
  Memory constants_;
  std::vector<const void*> results_;
};

}  // namespace

graph::Bf16 bf16_rule(const graph::Graph& graph, const graph::Node& node) {
  if (node.inputs.empty() || !graph.values[node.inputs[0]].per_sample) return graph::Bf16::never;
  // These may be on their way to an embedding, whose indices must stay whole.
  if (node.is<op::Concat>() && graph.values[node.outputs[0]].layout == Layout::channels_first)
    return graph::Bf16::if_its_input_is;
  const bool takes_bf16 =
      node.is<op::Transpose, op::Slice, op::Concat, op::Add, op::Activation, op::ActivationGradient, op::Dropout,
              op::ColumnSums, op::OuterProducts, op::Product, op::Convolution, op::ConvolutionInputGradient,
              op::ConvolutionFilterGradient, op::MaxPool, op::MaxPoolGradient, op::Means, op::LocalResponse,
              op::LocalResponseGradient, op::BatchNorm, op::BatchNormGradient>();
  return takes_bf16 ? graph::Bf16::always : graph::Bf16::never;
}

std::unique_ptr<graph::Executable> compile(graph::Graph graph, Context& context) {
  return std::make_unique<CudaExecutable>(std::move(graph), context);
}

}  // namespace troupe::gpu
