#include "models/cuda/network.hpp"

#include <functional>
#include <ranges>

#include "models/cuda/layers.hpp"
#include "models/cuda/vector_kernels.hpp"

namespace troupe::gpu {
namespace {

class CudaNetwork final : public CudaModel {
 public:
  CudaNetwork(std::shared_ptr<const CardJob> job, cudaStream_t stream)
      : job_(std::move(job)), blueprint_(*job_->blueprint), shop_(stream, job_->precision) {}

  [[nodiscard]] ModelSpec spec() const override { return job_->spec; }

  void cuda_gradient(CudaPass& pass, std::span<float> gradient) override {
    std::vector<LayerCall> calls;
    std::vector<std::vector<Values>> parts(blueprint_.values.size());
    const auto pass_back = [&](std::size_t value, const Values& part) {
      if (blueprint_.values[value].needs_gradient) parts[value].push_back(part);
    };
    // The values end with the loop, so that each layer's memory is free once its turn is over.
    for (const std::vector<Values> values = run_forward(pass, calls);
         const Blueprint::Output& output : blueprint_.outputs) {
      if (pass.host.training || !output.is_auxiliary)
        pass_back(output.value, find_loss(pass, output, values[output.value]));
    }
    for (; !calls.empty(); calls.pop_back()) {
      const Blueprint::Step& step = calls.back().step;
      const std::span<float> by_weights = step.wiring.weights.of(gradient);
      if (!parts[step.output].empty()) {
        LayerGradient of_layer{std::move(parts[step.output]), blueprint_.values[step.wiring.input].needs_gradient,
                               by_weights.data()};
        backward(shop_, calls.back(), of_layer);
        pass_back(step.wiring.input, of_layer.by_input);
        if (step.wiring.addend) pass_back(*step.wiring.addend, of_layer.by_addend);
      } else if (!by_weights.empty()) {
        gpu::check(cudaMemsetAsync(by_weights.data(), 0, by_weights.size_bytes(), pass.stream), "to clear a gradient");
      }
      pass.gradient_ready(step.wiring.weights.begin);
    }
  }

  void cuda_score(CudaPass& pass) override {
    std::vector<LayerCall> calls;
    const std::vector<Values> values = run_forward(pass, calls);
    auto scored = blueprint_.outputs | std::views::filter(std::not_fn(&Blueprint::Output::is_auxiliary));
    std::size_t width = 0;
    for (const Blueprint::Output& output : scored) width += blueprint_.values[output.value].size;
    // Nothing else takes it from the pool before the next call.
    const Values floats{shop_.take_for_samples(width * sizeof(float))};
    for (std::size_t first = 0; const Blueprint::Output& output : scored) {
      const std::size_t own = blueprint_.values[output.value].size;
      find_loss(pass, output, values[output.value]);
      copy_band(shop_.queue(), {shop_.samples(), own}, {values[output.value], own}, {floats, width, first});
      first += own;
    }
    pass.outputs = {as<float>(floats.memory), shop_.samples() * width};
  }

  void cuda_update_state(cudaStream_t stream, std::span<float> weights, std::span<const double> statistics) override {
    for (const Blueprint::Step& step : blueprint_.steps) {
      const auto* norm = std::get_if<operation::BatchNorm>(&step.operation);
      if (norm != nullptr && !step.is_frozen)
        blend_statistics(stream, *norm, step.wiring.statistics.of(statistics).data(),
                         step.wiring.weights.of(weights).data());
    }
  }

 private:
  /// A transposition at the start rounds the input as it goes.
  [[nodiscard]] Values working_input(const CudaPass& pass) const {
    const std::span<const float> given = pass.dense.at(blueprint_.input);
    const bool is_only_transposed = blueprint_.values[0].uses == 1 && !blueprint_.steps.empty() &&
                                    std::holds_alternative<operation::Transpose>(blueprint_.steps[0].operation);
    return is_only_transposed ? borrowed(given.data()) : shop_.in_working_precision(given);
  }

  std::vector<Values> run_forward(const CudaPass& pass, std::vector<LayerCall>& calls) {
    shop_.prepare(pass.host.batch.size());
    std::vector<Values> values(blueprint_.values.size());
    values[0] = working_input(pass);
    for (const Blueprint::Step& step : blueprint_.steps) {
      if (step.is_auxiliary && !pass.host.training) continue;
      const Wiring& wiring = step.wiring;
      calls.push_back({step, pass, blueprint_.values[wiring.input].size, values[wiring.input],
                       wiring.addend ? values[*wiring.addend] : Values{}});
      forward(shop_, calls.back());
      values[step.output] = calls.back().output;
    }
    return values;
  }

  /// Returns its gradient by the outputs.
  Values find_loss(const CudaPass& pass, const Blueprint::Output& output, const Values& outputs) {
    const auto column = [](const auto& columns, const std::string& name) {
      return columns.contains(name) ? columns.at(name).data() : nullptr;
    };
    const std::size_t width = blueprint_.values[output.value].size;
    Values gradient = shop_.take_values(width);
    const Memory losses = shop_.take_for_samples(sizeof(double));
    apply_loss(shop_.queue(), output.loss,
               {.table = {shop_.samples(), width},
                .outputs = outputs,
                .dense_targets = column(pass.dense, output.target),
                .integer_targets = column(pass.integers, output.target),
                .weights = column(pass.dense, "weight"),
                .scale = output.weight,
                .gradient = gradient,
                .losses = as<double>(losses),
                .total = pass.loss});
    return gradient;
  }

  std::shared_ptr<const CardJob> job_;
  const Blueprint& blueprint_;
  Workshop shop_;
};

}  // namespace

std::unique_ptr<CudaModel> make_network(std::shared_ptr<const CardJob> job, cudaStream_t stream) {
  return std::make_unique<CudaNetwork>(std::move(job), stream);
}

}  // namespace troupe::gpu
