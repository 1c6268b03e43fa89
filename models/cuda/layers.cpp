#include "models/cuda/layers.hpp"

#include <limits>

#include "core/check.hpp"

namespace troupe::gpu {

Workshop::Workshop(cudaStream_t stream, Precision precision)
    : stream_(stream), precision_(precision), scratch_(allocate(Queue::scratch_bytes)) {}

void Workshop::prepare(std::size_t samples) {
  samples_ = samples;
  if (samples <= most_samples_) return;
  most_samples_ = samples;
  wait_on_host(stream_);
  pool_ = {};
}

Products& Workshop::products() { return products_ ? *products_ : products_.emplace(stream_, precision_); }

Convolutions& Workshop::convolutions() {
  return convolutions_ ? *convolutions_ : convolutions_.emplace(stream_, precision_);
}

Values Workshop::take_fixed(std::size_t count) const { return {pool_.take(count * (is_bf16() ? 2 : 4)), is_bf16()}; }

Values Workshop::in_working_precision(std::span<const float> column) const {
  if (!is_bf16()) return borrowed(column.data());
  Values rounded = take_values(column.size() / samples_);
  transpose(queue(), 1, {1, column.size()}, borrowed(column.data()), rounded);
  return rounded;
}

Values borrowed(const float* floats) {
  return {Memory(Memory(), reinterpret_cast<std::byte*>(const_cast<float*>(floats)))};
}

namespace {

using Wanted = Convolutions::Wanted;

const float* weights_of(const LayerCall& call) { return call.step.wiring.weights.of(call.pass.weights).data(); }

bool has_activation(const LayerCall& call) { return !std::holds_alternative<formula::Identity>(call.step.activation); }

/// As rows of that many numbers.
Table output_table(const Workshop& shop, const LayerCall& call, std::size_t columns) {
  return {shop.samples() * call.step.wiring.output_size / columns, columns};
}

const Values& new_output(const Workshop& shop, LayerCall& call) {
  return call.output = shop.take_values(call.step.wiring.output_size);
}

const Values& new_input_gradient(const Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  return gradient.by_input = shop.take_values(call.input_size);
}

/// Adds up the gradient's parts until no more than `most` are left, and returns the first.
Values gather(const Workshop& shop, const LayerCall& call, LayerGradient& gradient, std::size_t most = 1) {
  for (std::vector<Values>& parts = gradient.parts; parts.size() > most; parts.pop_back()) {
    const Values sum = shop.take_values(call.step.wiring.output_size);
    add(shop.queue(), shop.samples() * call.step.wiring.output_size, parts.front(), parts.back(), sum);
    parts.front() = sum;
  }
  return gradient.parts.front();
}

// Linear layers and convolutions end alike: in a bias, which follows their weights, and an activation.

template <class Layer>
std::size_t bias_offset(const Layer& layer, const LayerCall& call) {
  return call.step.wiring.weights.size() - layer.out;
}

template <class Layer>
void finish_forward(const Layer& layer, const Workshop& shop, const LayerCall& call) {
  if (!layer.bias && !has_activation(call)) return;
  activate(shop.queue(), output_table(shop, call, layer.out), call.step.activation,
           layer.bias ? weights_of(call) + bias_offset(layer, call) : nullptr, call.output, call.output);
}

/// Returns the gradient by the product.
template <class Layer>
Values begin_backward(const Layer& layer, const Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  Values by_output = gather(shop, call, gradient);
  if (!layer.bias && !has_activation(call)) return by_output;
  Values by_product = has_activation(call) ? shop.take_values(call.step.wiring.output_size) : Values{};
  activate_backward(shop.queue(), output_table(shop, call, layer.out), call.step.activation, call.output, by_output,
                    by_product, layer.bias ? gradient.by_weights + bias_offset(layer, call) : nullptr);
  return has_activation(call) ? by_product : by_output;
}

void run(const operation::Linear& layer, Workshop& shop, LayerCall& call) {
  call.working_weights = borrowed(weights_of(call));
  if (shop.is_bf16()) {
    const Values rounded = shop.take_fixed(layer.out * layer.in);
    transpose(shop.queue(), layer.out, {1, layer.in}, call.working_weights, rounded);
    call.working_weights = rounded;
  }
  shop.products().multiply(output_table(shop, call, layer.out), layer.in, {call.input}, {call.working_weights, true},
                           new_output(shop, call));
  finish_forward(layer, shop, call);
}

void run(const operation::Linear& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_product = begin_backward(layer, shop, call, gradient);
  const std::size_t rows = shop.samples() * layer.rows;
  shop.products().multiply({layer.out, layer.in}, rows, {by_product, true}, {call.input}, {gradient.by_weights});
  if (!gradient.wants_input) return;
  shop.products().multiply({rows, layer.in}, layer.out, {by_product}, {call.working_weights},
                           new_input_gradient(shop, call, gradient));
}

void run(const operation::Convolution& layer, Workshop& shop, LayerCall& call) {
  const Table filter{layer.filter_channels(), layer.window.kernel * layer.window.kernel};
  call.working_weights = shop.take_fixed(layer.out * filter.rows * filter.columns);
  transpose(shop.queue(), layer.out, filter, borrowed(weights_of(call)), call.working_weights);
  shop.convolutions().run(Wanted::output, layer, shop.samples(),
                          {call.input, call.working_weights, new_output(shop, call)}, shop.pool());
  finish_forward(layer, shop, call);
}

void run(const operation::Convolution& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_product = begin_backward(layer, shop, call, gradient);
  const Table filter{layer.window.kernel * layer.window.kernel, layer.filter_channels()};
  const Values by_filters = shop.take_fixed(layer.out * filter.rows * filter.columns);
  shop.convolutions().run(Wanted::filters, layer, shop.samples(), {call.input, by_filters, by_product}, shop.pool());
  transpose(shop.queue(), layer.out, filter, by_filters, {gradient.by_weights});
  if (!gradient.wants_input) return;
  shop.convolutions().run(Wanted::input, layer, shop.samples(),
                          {new_input_gradient(shop, call, gradient), call.working_weights, by_product}, shop.pool());
}

NormPass norm_pass(const operation::BatchNorm& layer, const Workshop& shop, const LayerCall& call) {
  return {.table = output_table(shop, call, layer.channels),
          .eps = layer.options.eps,
          .weights = weights_of(call),
          .statistics = call.step.is_frozen ? nullptr : call.step.wiring.statistics.of(call.pass.statistics).data(),
          .input = call.input,
          .channels = call.channels.get(),
          .mask = as<std::uint8_t>(call.choices)};
}

void run(const operation::BatchNorm& layer, Workshop& shop, LayerCall& call) {
  call.channels = shop.pool().take(layer.channels * NormPass::bytes_per_channel);
  if (has_activation(call))
    call.choices = shop.take_for_samples(call.input_size / lanes_for(layer.channels, shop.is_bf16()));
  normalize(shop.queue(), norm_pass(layer, shop, call), call.addend, new_output(shop, call));
}

void run(const operation::BatchNorm& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values first = gather(shop, call, gradient, 2);
  const Values second = gradient.parts.size() == 2 ? gradient.parts[1] : Values{};
  if (call.addend.memory || second.memory) gradient.by_addend = shop.take_values(call.input_size);
  if (gradient.wants_input) new_input_gradient(shop, call, gradient);
  normalize_backward(shop.queue(), norm_pass(layer, shop, call),
                     {first, second, gradient.by_addend, gradient.by_input, gradient.by_weights});
}

template <class Layer>
concept Pooling = std::is_same_v<Layer, operation::MaxPool> || std::is_same_v<Layer, operation::AveragePool>;

template <Pooling Layer>
void run(const Layer& layer, Workshop& shop, LayerCall& call) {
  if constexpr (std::is_same_v<Layer, operation::MaxPool>)
    call.choices = shop.take_for_samples(call.step.wiring.output_size * sizeof(std::int32_t));
  pool(shop.queue(), shop.samples(), layer.window, call.input, new_output(shop, call), as<std::int32_t>(call.choices));
}

void run(const Pooling auto& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_output = gather(shop, call, gradient);
  pool_backward(shop.queue(), shop.samples(), layer.window, by_output, as<std::int32_t>(call.choices),
                new_input_gradient(shop, call, gradient));
}

void run(const operation::ChannelMeans& layer, Workshop& shop, LayerCall& call) {
  take_means(shop.queue(), shop.samples(), {call.input_size / layer.channels, layer.channels}, call.input,
             new_output(shop, call));
}

void run(const operation::ChannelMeans& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_output = gather(shop, call, gradient);
  take_means_backward(shop.queue(), shop.samples(), {call.input_size / layer.channels, layer.channels}, by_output,
                      new_input_gradient(shop, call, gradient));
}

void run(const operation::Transpose& layer, Workshop& shop, LayerCall& call) {
  transpose(shop.queue(), shop.samples(), {layer.rows, layer.columns}, call.input, new_output(shop, call));
}

void run(const operation::Transpose& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_output = gather(shop, call, gradient);
  transpose(shop.queue(), shop.samples(), {layer.columns, layer.rows}, by_output,
            new_input_gradient(shop, call, gradient));
}

void run(const operation::Reshape& /*layer*/, Workshop& /*shop*/, LayerCall& call) { call.output = call.input; }

void run(const operation::Reshape& /*layer*/, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  gradient.by_input = gather(shop, call, gradient);
}

void run(const operation::Sum& /*layer*/, Workshop& shop, LayerCall& call) {
  add(shop.queue(), shop.samples() * call.input_size, call.input, call.addend, new_output(shop, call));
}

void run(const operation::Sum& /*layer*/, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  gradient.by_input = gradient.by_addend = gather(shop, call, gradient);
}

void run(const operation::Insert& layer, Workshop& shop, LayerCall& call) {
  call.output = call.step.wiring.addend ? call.addend : new_output(shop, call);
  const std::size_t own = layer.channels.size();
  copy_band(shop.queue(), {shop.samples() * call.input_size / own, own}, {call.input, own},
            {call.output, layer.all_channels, layer.channels.begin});
}

void run(const operation::Insert& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  gradient.by_addend = gather(shop, call, gradient);
  if (!gradient.wants_input) return;
  const std::size_t own = layer.channels.size();
  copy_band(shop.queue(), {shop.samples() * call.input_size / own, own},
            {gradient.by_addend, layer.all_channels, layer.channels.begin},
            {new_input_gradient(shop, call, gradient), own});
}

void run(const operation::Column& column, Workshop& shop, LayerCall& call) {
  call.output = shop.in_working_precision(call.pass.dense.at(column.name));
}

// No weights come before it, so no gradient reaches it.
void run(const operation::Column& /*column*/, Workshop& /*shop*/, const LayerCall& /*call*/,
         LayerGradient& /*gradient*/) {}

void run(const formula::Neighbourhood& layer, Workshop& shop, LayerCall& call) {
  gather_values(shop.queue(), shop.samples() * call.step.wiring.output_size, layer, call.input, new_output(shop, call));
}

void run(const formula::Neighbourhood& layer, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_output = gather(shop, call, gradient);
  gather_gradient(shop.queue(), shop.samples() * call.input_size, layer, call.input, call.output, by_output,
                  new_input_gradient(shop, call, gradient));
}

void run(const formula::Activation& function, Workshop& shop, LayerCall& call) {
  activate(shop.queue(), {shop.samples(), call.input_size}, function, nullptr, call.input, new_output(shop, call));
}

void run(const formula::Activation& function, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_output = gather(shop, call, gradient);
  activate_backward(shop.queue(), {shop.samples(), call.input_size}, function, call.output, by_output,
                    new_input_gradient(shop, call, gradient), nullptr);
}

void run(const formula::Dropout& dropout, Workshop& shop, LayerCall& call) {
  call.output = call.input;
  if (!call.pass.host.training) return;
  drop(shop.queue(), shop.samples() * call.input_size, dropout, call.pass.random, call.step.layer, call.input,
       new_output(shop, call));
}

void run(const formula::Dropout& dropout, Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  const Values by_output = gather(shop, call, gradient);
  drop(shop.queue(), shop.samples() * call.input_size, dropout, call.pass.random, call.step.layer, by_output,
       new_input_gradient(shop, call, gradient));
}

}  // namespace

void forward(Workshop& shop, LayerCall& call) {
  const Wiring& wiring = call.step.wiring;
  const std::size_t largest =
      std::max(shop.samples() * std::max(call.input_size, wiring.output_size), wiring.weights.size());
  require(largest <= std::numeric_limits<std::int32_t>::max(),
          "a layer on a GPU must have fewer than 2^31 weights, and inputs and outputs in a portion, but one has {}; "
          "portions are smaller with more topology.portions",
          largest);
  std::visit([&](const auto& layer) { run(layer, shop, call); }, call.step.operation);
}

void backward(Workshop& shop, const LayerCall& call, LayerGradient& gradient) {
  std::visit([&](const auto& layer) { run(layer, shop, call, gradient); }, call.step.operation);
}

}  // namespace troupe::gpu
