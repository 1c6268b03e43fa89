#include "models/cpu/backend.hpp"

#include <bit>

#include "core/check.hpp"
#include "core/tree_sum.hpp"
#include "models/cpu/kernels.hpp"
#include "models/cpu/onednn.hpp"
#include "troupe/error.hpp"

namespace troupe::cpu {
namespace {

using graph::Place;

/// Null unless the node is a convolution or one of its gradients.
const op::Filters* filters_of(const graph::Node& node) {
  const auto find = [](const auto& op) -> const op::Filters* {
    if constexpr (requires { op.filters; }) return &op.filters;
    return nullptr;
  };
  return std::visit(find, node.operation);
}

bool suits_onednn(const graph::Node& node) {
  const op::Filters* filters = filters_of(node);
  return node.is<op::Product>() || node.is<op::OuterProducts>() || (filters != nullptr && filters->groups == 1);
}

Kernel kernel_of(const graph::Graph& graph, const graph::Node& node, [[maybe_unused]] FloatProducts products) {
  if (const auto* chain = std::get_if<graph::Chain>(&node.operation)) {
    std::vector<Kernel> kernels;
    for (const graph::Node& link : *chain->nodes) kernels.push_back(kernel_of(graph, link, FloatProducts::own));
    return chain_kernel(graph, *chain->nodes, std::move(kernels));
  }
  Signature values;
  for (const graph::ValueId id : node.inputs) values.in.push_back(graph.values[id]);
  for (const graph::ValueId id : node.outputs) values.out.push_back(graph.values[id]);
#ifdef TROUPE_WITH_ONEDNN
  if (suits_onednn(node) && (products == FloatProducts::onednn || values.in[0].type == graph::Type::bfloat16))
    return onednn_kernel(node.operation, values);
#endif
  const auto make = [&]<class Op>(const Op& op) -> Kernel {
    if constexpr (graph::has_kernels<Op>) return kernel_for(op, values);
    throw Error("a graph must be lowered before it is compiled");
  };
  return std::visit(make, node.operation);
}

class CpuExecutable final : public graph::Executable {
 public:
  CpuExecutable(graph::Graph graph, FloatProducts products)
      : graph_(std::move(graph)), rooms_(graph_.buffers.size()), buffers_(rooms_.size()) {
    for (const graph::Value& value : graph_.values) sizes_.push_back(value.size());
    for (const graph::Node& node : graph_.nodes) {
      Kernel& kernel = kernels_.emplace_back(kernel_of(graph_, node, products));
      // A buffer for the whole batch has a copy for each portion.
      for (const std::vector<graph::ValueId>* ids : {&node.inputs, &node.outputs}) {
        for (const graph::ValueId id : *ids)
          kernel.spans_portions &= graph_.values[id].per_sample || graph_.values[id].place != Place::buffer;
      }
      operands_.resize(std::max(operands_.size(), node.inputs.size() + node.outputs.size()));
    }
  }

  void run(const graph::Bindings& bindings) override {
    const std::unique_ptr<Scratch, void (*)(Scratch*)> lent(
        bindings.serving != nullptr ? &bindings.serving->scratch : nullptr, [](Scratch*) { Scratch::lend(nullptr); });
    if (lent) Scratch::lend(lent.get());
    for (std::size_t i = 0; i < rooms_.size(); ++i) {
      const graph::Buffer& buffer = graph_.buffers[i];
      buffers_[i] = rooms_[i].bytes(buffer.per_sample ? buffer.bytes * bindings.samples()
                                                      : stride_of(buffer) * bindings.portions.size());
    }
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      throw_if_stopped(bindings.pass.stop);
      const graph::Node& node = graph_.nodes[i];
      if (kernels_[i].spans_portions || bindings.portions.size() == 1) {
        bind(node, bindings, {0, bindings.samples()}, 0);
        call(i, bindings, bindings.samples(), 0);
      } else {
        run_each_portion(i, bindings);
      }
      if (node.completes && bindings.complete != nullptr) (*bindings.complete)(*node.completes);
    }
    results_.clear();
    for (const graph::ValueId id : graph_.results) results_.push_back(operand(id, bindings, {}, 0).data);
  }

  [[nodiscard]] const void* result(std::size_t index) const override { return results_.at(index); }

 private:
  static std::size_t stride_of(const graph::Buffer& buffer) { return round_up(buffer.bytes, 64); }

  [[nodiscard]] Operand operand(graph::ValueId id, const graph::Bindings& bindings, Range samples,
                                std::size_t portion) const {
    const graph::Value& value = graph_.values[id];
    const auto at = [&](const void* first, std::size_t skipped) {
      auto* bytes = static_cast<std::byte*>(const_cast<void*>(first));
      if (!value.per_sample) return Operand{bytes + skipped, sizes_[id], value.type};
      return Operand{bytes + (samples.begin * sizes_[id] * graph::bytes_of(value.type)), samples.size() * sizes_[id],
                     value.type};
    };
    switch (value.place) {
      case Place::buffer: return at(buffers_[value.offset], portion * stride_of(graph_.buffers[value.offset]));
      case Place::input: return at(bindings.inputs[value.offset], 0);
      case Place::weights: return at(bindings.weights + value.offset, 0);
      case Place::gradient: return at(bindings.gradient + value.offset, 0);
      case Place::constants: return at(graph_.constants.data() + value.offset, 0);
      case Place::statistics: break;
    }
    return bindings.statistics == nullptr ? Operand{}
                                          : at(bindings.statistics + (portion * graph_.statistics) + value.offset, 0);
  }

  void bind(const graph::Node& node, const graph::Bindings& bindings, Range samples, std::size_t portion) {
    std::size_t next = 0;
    for (const graph::ValueId id : node.inputs) operands_[next++] = operand(id, bindings, samples, portion);
    for (const graph::ValueId id : node.outputs) operands_[next++] = operand(id, bindings, samples, portion);
  }

  void call(std::size_t index, const graph::Bindings& bindings, std::size_t samples, std::size_t portion) {
    const graph::Node& node = graph_.nodes[index];
    const std::span<const Operand> all(operands_);
    const Range whole{0, samples};
    const bool has_fixed_weights =
        bindings.serving != nullptr && node.inputs.size() > 1 && graph_.values[node.inputs[1]].place == Place::weights;
    kernels_[index].run(
        {bindings.pass, samples, samples == bindings.samples() ? bindings.portions : std::span(&whole, 1),
         bindings.random[portion], all.first(node.inputs.size()), all.subspan(node.inputs.size(), node.outputs.size()),
         workspace_, has_fixed_weights ? &bindings.serving->weights : nullptr});
  }

  /// Calls `visit(output, total, offset)` for each output that is part of the flat gradient.
  template <class Visit>
  void for_each_gradient(const graph::Node& node, const graph::Bindings& bindings, const Visit& visit) const {
    std::size_t offset = 0;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const graph::Value& value = graph_.values[node.outputs[i]];
      if (value.place != Place::gradient) continue;
      visit(i, std::span(bindings.gradient + value.offset, sizes_[node.outputs[i]]), offset);
      offset += sizes_[node.outputs[i]];
    }
  }

  void run_each_portion(std::size_t index, const graph::Bindings& bindings) {
    const graph::Node& node = graph_.nodes[index];
    std::size_t size = 0;
    for_each_gradient(node, bindings, [&](std::size_t, std::span<float> total, std::size_t) { size += total.size(); });
    float* above = levels_.floats(std::bit_width(bindings.portions.size()) * size);
    const auto at = [&](std::size_t level, std::span<float> total, std::size_t offset) {
      return level == 0 ? total.data() : above + ((level - 1) * size) + offset;
    };
    sum_along_tree(
        bindings.portions.size(),
        [&](std::size_t portion, std::size_t level) {
          bind(node, bindings, bindings.portions[portion], portion);
          for_each_gradient(node, bindings, [&](std::size_t output, std::span<float> total, std::size_t offset) {
            operands_[node.inputs.size() + output].data = reinterpret_cast<std::byte*>(at(level, total, offset));
          });
          call(index, bindings, bindings.portions[portion].size(), portion);
        },
        [&](std::size_t level) {
          for_each_gradient(node, bindings, [&](std::size_t, std::span<float> total, std::size_t offset) {
            float* sum = at(level, total, offset);
            vector_code().add(total.size(), sum, at(level + 1, total, offset), sum);
          });
        });
  }

  graph::Graph graph_;
  /// Of each value, for one sample.
  std::vector<std::size_t> sizes_;
  std::vector<Kernel> kernels_;
  std::vector<ScratchBuffer> rooms_;
  std::vector<std::byte*> buffers_;
  std::vector<Operand> operands_;
  std::vector<const void*> results_;
  Workspace workspace_;
  /// The partial sums of a gradient over portions.
  ScratchBuffer levels_;
};

}  // namespace

#ifndef TROUPE_WITH_ONEDNN
bool has_bf16() { return false; }
#endif

graph::Bf16 bf16_rule(const graph::Graph& graph, const graph::Node& node) {
  using graph::Bf16;
  if (node.inputs.empty() || !graph.values[node.inputs[0]].per_sample) return Bf16::never;
  const op::Filters* filters = filters_of(node);
  if (filters != nullptr && filters->is_depthwise()) return Bf16::if_its_input_is;
  if (filters != nullptr) {
    // A first layer has too few channels for bf16's instructions, and zeros are quicker skipped than multiplied.
    const bool gains = filters->channels() >= 8 && !graph.values[node.inputs[0]].is_mostly_zeros;
    return has_bf16() && suits_onednn(node) && gains ? Bf16::always : Bf16::never;
  }
  if (suits_onednn(node)) return has_bf16() ? Bf16::always : Bf16::never;
  const bool takes_both =
      node.is<op::Slice, op::Concat, op::Add, op::Activation, op::ActivationGradient, op::Dropout, op::ColumnSums,
              op::MaxPool, op::MaxPoolGradient, op::Means, op::BatchNorm, op::BatchNormGradient>();
  return takes_both ? Bf16::if_its_input_is : Bf16::never;
}

std::unique_ptr<graph::Executable> compile(graph::Graph graph, FloatProducts products) {
  return std::make_unique<CpuExecutable>(std::move(graph), products);
}

}  // namespace troupe::cpu
