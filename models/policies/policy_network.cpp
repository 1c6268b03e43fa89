#include "models/policies/policy_network.hpp"

#include <algorithm>
#include <bit>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "models/cpu/backend.hpp"
#include "models/graph/passes.hpp"
#include "models/layers/common.hpp"

namespace troupe {
namespace {

/// A LayerGraph needs a loss. This one is never computed: callers give the gradients.
class CallersLoss final : public Loss {
 public:
  void compute(std::span<const float> /*outputs*/, const Batch& /*batch*/, std::span<float> /*losses*/,
               std::span<float> /*gradient*/) const override {}
};

/// With `grads`, it has a backward pass from its first result, which then is no result any more.
std::unique_ptr<graph::Executable> compile_with(graph::Graph graph, PolicyNetwork::Grads grads) {
  const bool differentiates = grads != nullptr;
  if (differentiates) {
    const graph::ValueId outputs = graph.results[0];
    const std::vector made = graph.add(op::HostLoss{[grads = std::move(grads)](auto values, const Batch&, auto,
                                                                               auto result) { grads(values, result); }},
                                       {outputs});
    graph.add(op::Seed{}, {made[1], outputs});
    graph.results = {made[0]};
  }
  return cpu::compile(graph::lower(std::move(graph), {.differentiates = differentiates, .chains = true}));
}

const float* floats_of(const graph::Executable& ran, std::size_t result) {
  return static_cast<const float*>(ran.result(result));
}

}  // namespace

PolicyNetwork::PolicyNetwork(const std::string& name, const Shape& input, std::span<const LayerFactory> layers,
                             std::size_t memory)
    : layers_(std::make_unique<LayerGraph>(input, std::make_shared<CallersLoss>())),
      inputs_(element_count(input)),
      memory_(memory) {
  LayerGraph::Value value = layers_->input();
  for (std::size_t i = 0; i < layers.size(); ++i) value = layers_->add(fmt::format("{}.{}", name, i), layers[i], value);
  layers_->finish(value);
  outputs_ = element_count(value.shape);
  spec_ = layers_->spec();
  require(!spec_.tensors.empty(), "the policy \"{}\" has no weights", name);
  require(spec_.statistics == 0, "the policy \"{}\" acts on one observation at a time, so it cannot have a batch norm",
          name);
  // Not as in training: dropout would make the policy that learns another than the one that acted.
  body_ = layers_->graph_for({}, {});
  if (const graph::Node& last = body_.nodes.back(); last.is<op::Product>() && value.shape.size() == 1) {
    const auto range_of = [&](std::size_t i) {
      const graph::Value& parameter = body_.values[last.inputs[i]];
      return Range{parameter.offset, parameter.offset + parameter.size()};
    };
    last_matrix_ = range_of(1);
    if (last.inputs.size() > 2) last_bias_ = range_of(2);
    features_ = last_matrix_.size() / outputs_;
  }
  if (memory > 0) {
    require(ends_in_linear() && memory <= 1U << 16U,
            "the policy \"{}\" has memory, which must be at most 65536 wide, before a last linear layer", name);
    body_.results = {body_.nodes.back().inputs[0]};
    body_.nodes.pop_back();
    spec_.settings[name + ".memory"] = fmt::to_string(memory);
    spec_.tensors.insert(spec_.tensors.end(), {{name + ".memory.weight_ih", {4 * memory, features_}},
                                               {name + ".memory.weight_hh", {4 * memory, memory}},
                                               {name + ".memory.bias", {4 * memory}},
                                               {name + ".memory.weight_out", {outputs_, memory}}});
  }
  size_ = total_size(spec_.tensors);
}

void PolicyNetwork::initialize(std::span<float> weights, Random& random) const {
  layers_->initialize(weights.first(body_.weights), random);
  if (memory_ == 0) return;
  initialize_by_fan_in(weights.subspan(body_.weights, size_ - body_.weights), memory_, random);
  // Forget gates that start open let the first gradients reach far back.
  const std::size_t biases = size_ - (outputs_ * memory_) - (4 * memory_);
  std::ranges::fill(weights.subspan(biases + memory_, memory_), 1.0F);
}

void PolicyNetwork::rescale_outputs(std::span<float> weights, float factor, float shift) const {
  for (const Range range : {last_matrix_, last_bias_, Range{size_ - (outputs_ * memory_), size_}}) {
    for (float& weight : range.of(weights)) weight *= factor;
  }
  for (float& bias : last_bias_.of(weights)) bias += shift;
}

std::pair<graph::ValueId, graph::ValueId> PolicyNetwork::add_memory(
    graph::Graph& graph, std::size_t offset, std::array<graph::ValueId, 3> features_state_activity) const {
  const auto [features, state, activity] = features_state_activity;
  const formula::Cell cell{formula::Cell::Kind::lstm, memory_};
  LayerSite site{.graph = graph, .weights = offset + body_.weights};
  const graph::ValueId of_input = site.parameter({cell.gates(), features_});
  const graph::ValueId of_state = site.parameter({cell.gates(), memory_});
  const graph::ValueId gates = graph.add(op::Product{}, {features, of_input})[0];
  const std::vector made =
      graph.add(op::Recurrence{cell}, {gates, of_state, site.parameter({cell.gates()}), state, activity});
  const graph::ValueId recalled = graph.add(op::Product{}, {made[0], site.parameter({outputs_, memory_})})[0];
  std::vector last = {features, graph.parameter({outputs_, features_}, offset + last_matrix_.begin)};
  if (ends_in_bias()) last.push_back(graph.parameter({outputs_}, offset + last_bias_.begin));
  return {graph.add(op::Add{}, {graph.add(op::Product{}, last)[0], recalled})[0], made[1]};
}

graph::ValueId PolicyNetwork::add_to(graph::Graph& graph, std::size_t offset, graph::ValueId input,
                                     graph::ValueId& state) const {
  std::map<graph::ValueId, graph::ValueId> copies;
  const auto copy_of = [&](graph::ValueId id) {
    const graph::Value& value = body_.values[id];
    if (value.place == graph::Place::input) return graph.add(op::Reshape{value.shape}, {input})[0];
    if (value.place == graph::Place::weights) return graph.parameter(value.shape, offset + value.offset);
    if (value.place == graph::Place::buffer) return copies.at(id);
    return graph.constant(value.shape, std::span(body_.constants).subspan(value.offset, value.size()));
  };
  for (const graph::Node& node : body_.nodes) {
    std::vector<graph::ValueId> operands;
    std::ranges::transform(node.inputs, std::back_inserter(operands), copy_of);
    const std::vector made = graph.add(node.operation, operands);
    for (std::size_t i = 0; i < made.size(); ++i) copies[node.outputs[i]] = made[i];
  }
  if (memory_ == 0) return copy_of(body_.results[0]);
  const graph::ValueId features = graph.add(op::Reshape{{1, features_}}, {copy_of(body_.results[0])})[0];
  const auto [outputs, next] = add_memory(graph, offset, {features, state, add_filled(graph, {1}, 1)});
  state = next;
  return graph.add(op::Reshape{{outputs_}}, {outputs})[0];
}

void PolicyNetwork::run(graph::Executable& executable, std::size_t samples, std::span<const void* const> inputs) const {
  const Pass pass{.weights = {}, .batch = no_columns_};
  const Range all{0, samples};
  executable.run({pass, {&all, 1}, &pass.random, inputs, call_.weights, call_.gradient});
}

void PolicyNetwork::pad(std::span<const float> rows, std::size_t width, std::span<float> padded) const {
  std::ranges::fill(padded, 0.0F);
  for (std::size_t i = 0; i < call_.count; ++i) {
    const std::size_t size = width * (call_.sequences.lengths.empty() ? 1 : call_.sequences.lengths[i]);
    std::ranges::copy(rows.first(size), &padded[i * call_.length * width]);
    rows = rows.subspan(size);
  }
}

void PolicyNetwork::unpad(const float* padded, std::size_t width, std::span<float> rows) const {
  for (std::size_t i = 0; i < call_.count; ++i) {
    const std::size_t size = width * (call_.sequences.lengths.empty() ? 1 : call_.sequences.lengths[i]);
    std::copy_n(padded + (i * call_.length * width), size, rows.begin());
    rows = rows.subspan(size);
  }
}

const graph::Executable& PolicyNetwork::run_memory(std::span<const float> features) {
  const auto [lengths, states] = call_.sequences;
  const std::size_t rows = features.size() / features_;
  call_.count = states.size() / state_size();
  // Few lengths need few graphs.
  call_.length = lengths.empty() ? 1 : std::bit_ceil(std::ranges::max(lengths));
  padded_.resize(call_.count * call_.length * features_);
  pad(features, features_, padded_);
  rows_.assign(rows, 1);
  activity_.resize(call_.count * call_.length);
  pad(rows_, 1, activity_);
  rows_.resize(rows * outputs_);

  const bool is_backward = call_.grads != nullptr;
  std::unique_ptr<graph::Executable>& executable = memories_[{call_.length, is_backward}];
  if (!executable) {
    graph::Graph graph{.weights = size_};
    const std::array given = {graph.input("features", {.shape = {call_.length, features_}, .wants_gradient = true}),
                              graph.input("state", {{state_size()}}), graph.input("activity", {{call_.length}})};
    const auto [outputs, state] = add_memory(graph, 0, given);
    graph.results = {outputs, state};
    executable = compile_with(std::move(graph),
                              is_backward ? std::bind_front(&PolicyNetwork::loss_of_padded_outputs, this) : Grads());
  }
  run(*executable, call_.count, std::array<const void*, 3>{padded_.data(), states.data(), activity_.data()});
  return *executable;
}

std::span<const float> PolicyNetwork::forward(const float* weights, std::span<const float> inputs,
                                              Sequences sequences) {
  if (!forward_) forward_ = compile_with(body_, nullptr);
  const std::size_t rows = inputs.size() / inputs_;
  call_ = {weights, nullptr, sequences};
  run(*forward_, rows, std::array<const void*, 1>{inputs.data()});
  if (memory_ == 0) return {floats_of(*forward_, 0), rows * outputs_};
  const graph::Executable& ran = run_memory({floats_of(*forward_, 0), rows * features_});
  std::copy_n(floats_of(ran, 1), sequences.states.size(), sequences.states.begin());
  unpad(floats_of(ran, 0), outputs_, rows_);
  return rows_;
}

void PolicyNetwork::backward(const float* weights, std::span<const float> inputs, Sequences sequences,
                             const Grads& grads, float* gradient) {
  if (!backward_) backward_ = compile_with(body_, std::bind_front(&PolicyNetwork::loss_of_features, this));
  call_ = {weights, gradient, sequences, &grads};
  run(*backward_, inputs.size() / inputs_, std::array<const void*, 1>{inputs.data()});
}

// The layers see single rows and the LSTM sees sequences, so its graph runs inside their loss. It zeroes their part of
// the gradient, which they write afterwards.
void PolicyNetwork::loss_of_features(std::span<const float> features, std::span<float> grads) {
  if (memory_ == 0) return (*call_.grads)(features, grads);
  unpad(floats_of(run_memory(features), 1), features_, grads);
}

void PolicyNetwork::loss_of_padded_outputs(std::span<const float> padded, std::span<float> grads) {
  unpad(padded.data(), outputs_, rows_);
  row_grads_.resize(rows_.size());
  (*call_.grads)(rows_, row_grads_);
  pad(row_grads_, outputs_, grads);
}

}  // namespace troupe
