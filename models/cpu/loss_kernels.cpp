#include "models/cpu/kernels.hpp"

namespace troupe::cpu {

Kernel kernel_for(const op::Loss& op, const Signature& values) {
  const auto run = [op, width = values.in[0].size() / op.positions](const Call& call) {
    const VectorCode& code = vector_code();
    const Operand& targets = call.in[1];
    const auto target = [&](std::size_t i) {
      return targets.type == graph::Type::int64 ? static_cast<double>(targets.as<std::int64_t>()[i]) : targets.as()[i];
    };
    const auto* softmax = std::get_if<formula::CrossEntropy>(&op.formula);
    Tiling(call.out[0].size, numbers_in_a_tile / 4 / width).for_each([&](Range rows) {
      for (std::size_t row = rows.begin; row < rows.end; ++row) {
        const float* outputs = call.in[0].as() + (row * width);
        const std::span<float> grads = call.out[1].span().subspan(row * width, width);
        const float weight = op.weight / static_cast<float>(op.positions) *
                             (call.in.size() > 2 ? call.in[2].as()[row / op.positions] : 1);
        double& loss = call.out[0].as<double>()[row] = 0;
        if (softmax == nullptr) {
          loss = double{weight} * formula::loss_of_sample(op.formula, row, {outputs, width}, target, grads);
          for (float& grad : grads) grad *= weight;
        } else if (target(row) == softmax->ignored) {
          std::ranges::fill(grads, 0.0F);
        } else {
          const auto right = static_cast<std::size_t>(target(row));
          const auto [highest, total] = code.exponentiate(width, outputs, grads.data());
          const float of_right = formula::CrossEntropy::derivative(grads[right], total, true);
          code.apply_unary({formula::Unary::Kind::affine, weight / total}, width, grads.data(), nullptr, grads.data());
          grads[right] = weight * of_right;
          loss = double{weight} * formula::CrossEntropy::loss(outputs[right], highest, total);
        }
      }
    });
  };
  return {run, true};
}

}  // namespace troupe::cpu
