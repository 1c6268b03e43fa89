#include "models/cuda/network.hpp"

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
    parts.back() = {find_loss(pass, run_forward(pass, calls))};
    const auto pass_back = [&](std::size_t value, const Values& part) {
      if (blueprint_.values[value].needs_gradient) parts[value].push_back(part);
    };
    for (; !calls.empty(); calls.pop_back()) {
      const Blueprint::Step& step = calls.back().step;
      if (!blueprint_.values[step.output].needs_gradient) continue;
      LayerGradient of_layer{std::move(parts[step.output]), blueprint_.values[step.wiring.input].needs_gradient,
                             step.wiring.weights.of(gradient).data()};
      backward(shop_, calls.back(), of_layer);
      pass_back(step.wiring.input, of_layer.by_input);
      if (step.wiring.addend) pass_back(*step.wiring.addend, of_layer.by_addend);
      pass.gradient_ready(step.wiring.weights.begin);
    }
  }

  void cuda_score(CudaPass& pass) override {
    std::vector<LayerCall> calls;
    const Values outputs = run_forward(pass, calls);
    find_loss(pass, outputs);
    // Nothing else takes from the pool before the next call.
    const std::size_t width = blueprint_.values.back().size;
    const Values floats{shop_.take_for_samples(width * sizeof(float))};
    transpose(shop_.queue(), shop_.samples(), {1, width}, outputs, floats);
    pass.outputs = {as<float>(floats.memory), shop_.samples() * width};
  }

  void cuda_update_state(cudaStream_t stream, std::span<float> weights, std::span<const double> statistics) override {
    for (const Blueprint::Step& step : blueprint_.steps) {
      if (const auto* norm = std::get_if<operation::BatchNorm>(&step.operation))
        blend_statistics(stream, *norm, step.wiring.statistics.of(statistics).data(),
                         step.wiring.weights.of(weights).data());
    }
  }

 private:
  /// A transposition at the start rounds the input as it goes.
  Values working_input(const CudaPass& pass) {
    Values given = borrowed(pass.dense.at("input").data());
    const bool is_only_transposed =
        blueprint_.values[0].uses == 1 && std::holds_alternative<operation::Transpose>(blueprint_.steps[0].operation);
    if (!shop_.is_bf16() || is_only_transposed) return given;
    Values rounded = shop_.take_values(blueprint_.values[0].size);
    transpose(shop_.queue(), shop_.samples(), {1, blueprint_.values[0].size}, given, rounded);
    return rounded;
  }

  Values run_forward(const CudaPass& pass, std::vector<LayerCall>& calls) {
    shop_.prepare(pass.host.batch.size());
    std::vector<Values> values(blueprint_.values.size());
    values[0] = working_input(pass);
    for (const Blueprint::Step& step : blueprint_.steps) {
      const Wiring& wiring = step.wiring;
      calls.push_back({step, pass, blueprint_.values[wiring.input].size, values[wiring.input],
                       wiring.addend ? values[*wiring.addend] : Values{}});
      forward(shop_, calls.back());
      values[step.output] = calls.back().output;
    }
    return values.back();
  }

  /// Returns its gradient by the outputs.
  Values find_loss(const CudaPass& pass, const Values& outputs) {
    const auto column = [](const auto& columns, const char* name) {
      return columns.contains(name) ? columns.at(name).data() : nullptr;
    };
    Values gradient = shop_.take_values(blueprint_.values.back().size);
    const Memory losses = shop_.take_for_samples(sizeof(double));
    apply_loss(shop_.queue(), blueprint_.loss->formula(),
               {.table = {shop_.samples(), blueprint_.values.back().size},
                .outputs = outputs,
                .dense_targets = column(pass.dense, "target"),
                .integer_targets = column(pass.integers, "target"),
                .weights = column(pass.dense, "weight"),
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
