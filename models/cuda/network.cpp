#include "models/cuda/network.hpp"

#include <list>

#include "models/cuda/backend.hpp"
#include "models/cuda/vector_kernels.hpp"
#include "models/layer_graph.hpp"

namespace troupe::gpu {
namespace {

class CudaNetwork final : public CudaModel {
 public:
  CudaNetwork(std::shared_ptr<const GpuJob> job, cudaStream_t stream)
      : job_(std::move(job)), context_(stream, job_->precision) {}

  [[nodiscard]] ModelSpec spec() const override { return job_->spec; }

  void cuda_gradient(CudaPass& pass, std::span<float> gradient) override {
    const Compiled& ran = run(GraphPurpose::Results::losses, pass, gradient.data());
    add_losses(ran, 0, pass);
  }

  void cuda_score(CudaPass& pass) override {
    const Compiled& ran = run(GraphPurpose::Results::scores, pass, nullptr);
    const std::span outputs = std::span(ran.graph.results).first(ran.graph.results.size() / 2);
    add_losses(ran, outputs.size(), pass);
    const std::size_t samples = pass.host.batch.size();
    std::size_t width = 0;
    for (const graph::ValueId id : outputs) width += ran.graph.values[id].size();
    // Nothing else takes it from the pool before the next call.
    const Memory all = context_.pool().take(context_.most_samples() * width * sizeof(float));
    for (std::size_t i = 0, first = 0; i < outputs.size(); ++i) {
      const std::size_t own = ran.graph.values[outputs[i]].size();
      copy_band(context_.queue(), {samples, own}, {{const_cast<void*>(ran.executable->result(i))}, own},
                {{all.get()}, width, first});
      first += own;
    }
    pass.outputs = {as<float>(all), samples * width};
  }

  void cuda_update_state(cudaStream_t stream, std::span<float> weights, std::span<const double> statistics) override {
    // A GPU that has had no portion yet applies the step too. This graph needs no columns.
    if (!forward_) forward_ = job_->network->lowered({GraphPurpose::Results::outputs, true}, {}, nullptr);
    for (const graph::Node& node : forward_->nodes) {
      const auto* norm = std::get_if<op::BatchNorm>(&node.operation);
      if (norm == nullptr || !norm->training) continue;
      blend_statistics(stream, forward_->values[node.inputs[0]].channels(), norm->options.momentum,
                       &statistics[norm->offset], &weights[forward_->values[node.inputs[3]].offset]);
    }
  }

 private:
  struct Compiled {
    GraphPurpose purpose;
    Schema schema;
    graph::Graph graph;
    std::unique_ptr<graph::Executable> executable;
  };

  const Compiled& compiled_for(GraphPurpose purpose, const Schema& schema) {
    for (const Compiled& each : compiled_) {
      if (each.purpose == purpose && each.schema == schema) return each;
    }
    const graph::Graph graph =
        job_->network->lowered(purpose, schema, job_->precision == Precision::bf16 ? bf16_rule : nullptr);
    return compiled_.emplace_back(Compiled{purpose, schema, graph, compile(graph, context_)});
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): the kernels write it
  const Compiled& run(GraphPurpose::Results results, const CudaPass& pass, float* gradient) {
    const Compiled& compiled = compiled_for({results, pass.host.training}, pass.host.batch.schema());
    std::vector<const void*> columns;
    columns.reserve(compiled.graph.inputs.size());
    for (const std::string& name : compiled.graph.inputs)
      columns.push_back(pass.dense.contains(name) ? static_cast<const void*>(pass.dense.at(name).data())
                                                  : pass.integers.at(name).data());
    const Range all{0, pass.host.batch.size()};
    compiled.executable->run({pass.host,
                              {&all, 1},
                              pass.random,
                              columns,
                              pass.weights.data(),
                              gradient,
                              pass.statistics.data(),
                              &pass.gradient_ready});
    return compiled;
  }

  void add_losses(const Compiled& ran, std::size_t first, const CudaPass& pass) const {
    for (std::size_t i = first; i < ran.graph.results.size(); ++i)
      add_to_total(context_.queue(), pass.host.batch.size() * ran.graph.values[ran.graph.results[i]].size(),
                   static_cast<const double*>(ran.executable->result(i)), pass.loss);
  }

  std::shared_ptr<const GpuJob> job_;
  Context context_;
  std::list<Compiled> compiled_;
  std::optional<graph::Graph> forward_;
};

}  // namespace

std::unique_ptr<CudaModel> make_network(std::shared_ptr<const GpuJob> job, cudaStream_t stream) {
  return std::make_unique<CudaNetwork>(std::move(job), stream);
}

}  // namespace troupe::gpu
