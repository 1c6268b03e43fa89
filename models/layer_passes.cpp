// A network as graphs, one for each purpose, and their runs on the CPU.

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "core/tree_sum.hpp"
#include "models/cpu/backend.hpp"
#include "models/cpu/serving.hpp"
#include "models/layer_graph.hpp"
#include "models/layers/built_in.hpp"
#include "models/losses.hpp"

namespace troupe {
namespace {

using Results = GraphPurpose::Results;

/// Serving takes so many samples at once that their activations are at most these numbers.
constexpr std::size_t activations_to_serve = std::size_t{1} << 22U;
/// A model that serves sequences of every length forgets the oldest graphs.
constexpr std::size_t most_compiled = 256;

}  // namespace

LayerGraph::Compiled& LayerGraph::compiled_for(GraphPurpose purpose, const Pass& pass) {
  const Batch& batch = pass.batch;
  const bool has_weights = purpose.results != Results::outputs && batch.find("weight") != nullptr;
  const auto is_as_before = [&](const Column& column) {
    const Column* given = batch.find(column.name);
    return given == nullptr ? column.name.empty() : given->type == column.type && given->shape == column.shape;
  };
  const auto found = std::ranges::find_if(compiled_, [&](const Compiled& each) {
    return each.purpose == purpose && each.precision == pass.precision && each.has_weights == has_weights &&
           std::ranges::all_of(each.columns, is_as_before);
  });
  if (found != compiled_.end()) return *found;
  check_input(batch);
  const bool rounds = pass.precision == Precision::bf16 && cpu::has_bf16();
  graph::Graph graph =
      graph::lower(graph_for(purpose, batch.schema()), {.differentiates = purpose.results == Results::losses,
                                                        .bf16 = rounds ? cpu::bf16_rule : nullptr,
                                                        .chains = !rounds});
  Compiled compiled{purpose, pass.precision, has_weights, {}, {}, {}};
  for (const std::string& name : graph.inputs)
    compiled.columns.push_back(batch.find(name) != nullptr ? *batch.find(name) : Column());
  for (const graph::ValueId id : graph.results) compiled.result_sizes.push_back(graph.values[id].size());
  compiled.executable = cpu::compile(std::move(graph));
  if (compiled_.size() == most_compiled) compiled_.erase(compiled_.begin());
  return compiled_.emplace_back(std::move(compiled));
}

const LayerGraph::Compiled& LayerGraph::run(Results results, Pass& pass, graph::Bindings bindings, std::size_t first) {
  const Compiled& compiled = compiled_for({results, pass.training}, pass);
  const Batch& batch = pass.batch;
  if (results != Results::outputs) check_numbers(batch, pass.training && results == Results::losses);
  if (results == Results::outputs && first == 0) check_whole_numbers(batch);
  columns_.clear();
  for (const auto& [name, type, shape, classes] : compiled.columns) {
    const std::size_t skipped = first * element_count(shape);
    if (type == ColumnType::integer) {
      columns_.push_back(batch.integers(name).data() + skipped);
    } else {
      columns_.push_back((columns_.empty() ? input_of(pass) : batch.dense(name)).data() + skipped);
    }
  }
  const std::size_t count = pass.training ? spec_.statistics : 0;
  statistics_.assign(bindings.portions.size() * count, 0);
  bindings.inputs = columns_;
  bindings.weights = pass.weights.data();
  bindings.statistics = pass.training ? statistics_.data() : nullptr;
  compiled.executable->run(bindings);

  // The stack of partial sums grows over the portions that it has taken in.
  const auto row = [&](std::size_t index) { return std::span(statistics_).subspan(index * count, count); };
  sum_along_tree(
      bindings.portions.size(),
      [&](std::size_t portion, std::size_t level) {
        if (level < portion) std::ranges::copy(row(portion), row(level).begin());
      },
      [&](std::size_t level) { std::ranges::transform(row(level), row(level + 1), row(level).begin(), std::plus()); });
  std::copy_n(statistics_.begin(), std::min(count, pass.statistics.size()), pass.statistics.begin());
  return compiled;
}

std::size_t LayerGraph::width_of(const Compiled& compiled) const {
  const std::span sizes = std::span(compiled.result_sizes).first(outputs_);
  return std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
}

std::size_t LayerGraph::output_width(const Pass& pass) {
  return width_of(compiled_for({Results::outputs, pass.training}, pass));
}

void LayerGraph::copy_outputs(const Compiled& ran, std::span<float> outputs) const {
  const std::size_t all = width_of(ran);
  for (std::size_t i = 0, place = 0; i < outputs_; place += ran.result_sizes[i++]) {
    const auto* values = static_cast<const float*>(ran.executable->result(i));
    const std::size_t width = ran.result_sizes[i];
    for (std::size_t sample = 0; sample < outputs.size() / all; ++sample)
      std::copy_n(values + (sample * width), width, &outputs[(sample * all) + place]);
  }
}

double LayerGraph::sum_of_losses(const Compiled& ran, Range results, Range samples) {
  double sum = 0;
  for (std::size_t i = results.begin; i < results.end; ++i) {
    const auto* losses = static_cast<const double*>(ran.executable->result(i));
    sum += std::accumulate(losses + (samples.begin * ran.result_sizes[i]), losses + (samples.end * ran.result_sizes[i]),
                           0.0);
  }
  return sum;
}

void LayerGraph::predict(Pass& pass) {
  const Range all{0, pass.batch.size()};
  if (all.size() == 0) return pass.outputs.clear();
  const Compiled& ran = run(Results::outputs, pass, {pass, {&all, 1}, &pass.random});
  pass.outputs.resize(all.size() * width_of(ran));
  copy_outputs(ran, pass.outputs);
}

std::size_t LayerGraph::positions() const {
  if (!takes_any_length()) return 1;
  const graph::Graph graph = graph_for({Results::outputs, false}, {});
  std::size_t weights = 0;
  std::size_t terms = 0;
  for (const graph::Node& node : graph.nodes) {
    if (!node.is<op::Product>()) continue;
    weights += graph.values[node.inputs[1]].size();
    terms += graph.values[node.inputs[0]].size() * graph.values[node.outputs[0]].shape.back();
  }
  return weights == 0 ? 1 : (terms + weights - 1) / weights;
}

std::size_t LayerGraph::samples_to_serve() const {
  return std::clamp<std::size_t>(activations_to_serve / activations_, 1, 256);
}

void LayerGraph::serve(Pass& pass, cpu::FixedWeights& weights, cpu::Scratch& scratch, std::span<float> outputs) {
  const std::size_t all = pass.batch.size();
  const std::size_t width = output_width(pass);
  require(outputs.size() == all * width, "there is room for {} outputs, but there are {}", outputs.size(), all * width);
  const cpu::Serving serving{weights, scratch};
  for (std::size_t first = 0, most = samples_to_serve(); first < all; first += most) {
    const Range own{0, std::min(most, all - first)};
    copy_outputs(run(Results::outputs, pass,
                     {.pass = pass, .portions = {&own, 1}, .random = &pass.random, .serving = &serving}, first),
                 outputs.subspan(first * width, own.size() * width));
  }
}

double LayerGraph::score(Pass& pass) {
  const Range all{0, pass.batch.size()};
  pass.outputs.clear();
  if (all.size() == 0) return 0;
  const Compiled& ran = run(Results::scores, pass, {pass, {&all, 1}, &pass.random});
  pass.outputs.resize(all.size() * width_of(ran));
  copy_outputs(ran, pass.outputs);
  return sum_of_losses(ran, {outputs_, 2 * outputs_}, all);
}

double LayerGraph::loss_of(std::span<const float> outputs, const Batch& batch) const {
  double loss = 0;
  Range own;
  for (const Head& head : heads_) {
    if (head.options().auxiliary) continue;
    own = {own.end, own.end + (outputs_ == 1 && batch.size() > 0 ? outputs.size() / batch.size() : head.width())};
    std::vector<float> unused_gradient(batch.size() * own.size());
    loss += head.summed_loss(outputs_at(own, outputs, batch.size()), batch, unused_gradient);
  }
  return loss;
}

double LayerGraph::gradient(Pass& pass, std::span<float> gradient) {
  const Range all{0, pass.batch.size()};
  return gradient_of_portions(pass, {&all, 1}, &pass.random, gradient, nullptr);
}

double LayerGraph::gradient_in_stages(Pass& pass, std::span<float> gradient,
                                      const std::function<void(std::size_t)>& complete) {
  const Range all{0, pass.batch.size()};
  return gradient_of_portions(pass, {&all, 1}, &pass.random, gradient, &complete);
}

double LayerGraph::gradient_of_portions(Pass& pass, std::span<const Range> portions, const Random* random,
                                        std::span<float> gradient, const std::function<void(std::size_t)>* complete) {
  if (pass.batch.size() == 0) {
    std::ranges::fill(gradient, 0.0F);
    return 0;
  }
  const Compiled& ran =
      run(Results::losses, pass,
          {.pass = pass, .portions = portions, .random = random, .gradient = gradient.data(), .complete = complete});
  const auto losses = static_cast<std::size_t>(
      std::ranges::count_if(heads_, [&](const Head& head) { return pass.training || !head.options().auxiliary; }));
  if (wants_input_gradient_) input_gradient_ = static_cast<const float*>(ran.executable->result(losses));
  return sum_along_tree(portions.size(),
                        [&](std::size_t portion) { return sum_of_losses(ran, {0, losses}, portions[portion]); });
}

std::size_t LayerGraph::portions_at_once(std::size_t samples) const {
  // Very few rows take another kernel, with other bits. A host's layer may keep state from one direction to the other.
  if (samples < 4 || has_host_parts() || wants_input_gradient_) return 1;
  std::size_t matrices = 0;
  for (const Tensor& tensor : spec_.tensors) matrices += tensor.shape.size() == 2 ? element_count(tensor.shape) : 0;
  // The activations may take as much room as the weights and their gradient do, or as a core's cache has.
  constexpr std::size_t cached = std::size_t{1} << 16U;
  return std::bit_floor(std::max<std::size_t>(((2 * matrices) + cached) / (samples * activations_), 1));
}

}  // namespace troupe
