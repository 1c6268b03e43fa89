// A host's code runs on the trainer's own thread, in one call.

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {
namespace {

LayerPass layer_pass(const op::HostCall& layer, const Call& call, std::span<const Operand> in,
                     std::span<const Operand> out) {
  return {.samples = call.samples,
          .training = layer.training,
          .weights = in[1].span(),
          .input = in[0].span(),
          .output = out[0].span(),
          .random = call.random.fork(layer.key),
          .statistics = out[1].span<double>(),
          .precision = call.pass.precision};
}

}  // namespace

Kernel kernel_for(const op::HostLayer& op, const Signature& /*values*/) {
  return {[own = op.call](const Call& call) { own.layer->forward(layer_pass(own, call, call.in, call.out)); }};
}

Kernel kernel_for(const op::HostLayerGradient& op, const Signature& /*values*/) {
  return {[op](const Call& call) {
    op.call.layer->backward(
        layer_pass(op.call, call, call.in.subspan(1), call.in.subspan(3)),
        {call.in[0].span(), op.wants_input ? call.out[0].span() : std::span<float>(), call.out[1].span()});
  }};
}

Kernel kernel_for(const op::HostLoss& op, const Signature& /*values*/) {
  return {[op](const Call& call) {
    op.compute(call.in[0].span(), call.pass.batch, call.out[0].span<double>(), call.out[1].span());
  }};
}

}  // namespace troupe::cpu
