#include "models/cpu/kernels.hpp"

namespace troupe::cpu {

Kernel kernel_for(const op::Loss& op, const Signature& values) {
  const auto run = [op, width = values.in[0].size()](const Call& call) {
    const Operand& targets = call.in[1];
    const auto target = [&](std::size_t i) {
      return targets.type == graph::Type::int64 ? static_cast<double>(targets.as<std::int64_t>()[i]) : targets.as()[i];
    };
    Tiling(call.samples, numbers_in_a_tile / 4 / width).for_each([&](Range samples) {
      for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
        const std::span<float> slopes = call.out[1].span().subspan(sample * width, width);
        const float loss =
            formula::loss_of_sample(op.formula, sample, {call.in[0].as() + (sample * width), width}, target, slopes);
        const float weight = op.weight * (call.in.size() > 2 ? call.in[2].as()[sample] : 1);
        call.out[0].as<double>()[sample] = double{weight} * loss;
        for (float& slope : slopes) slope *= weight;
      }
    });
  };
  return {run, true};
}

}  // namespace troupe::cpu
