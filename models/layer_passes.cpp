// A network as graphs, one for each purpose, and their runs on the CPU.

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/check.hpp"
#include "core/text.hpp"
#include "core/tree_sum.hpp"
#include "models/cpu/backend.hpp"
#include "models/layer_graph.hpp"
#include "models/layers/built_in.hpp"

namespace troupe {
namespace {

using Results = GraphPurpose::Results;

graph::ValueId add_column(const std::string& name, const Schema& schema, graph::Graph& graph) {
  const auto column = std::ranges::find(schema, name, &Column::name);
  if (column == schema.end() || column->type == ColumnType::keys)
    reject("an output needs the column \"{}\", but the data has {}", name, to_text(schema));
  return graph.input(name, {{element_count(column->shape)},
                            column->type == ColumnType::dense ? graph::Type::float32 : graph::Type::int64});
}

/// Returns each sample's loss.
graph::ValueId add_loss(const Head& head, graph::ValueId outputs, const Schema& schema, graph::Graph& graph) {
  std::vector<graph::ValueId> made;
  if (head.built_in() == nullptr) {
    made = graph.add(op::HostLoss{std::bind_front(&Head::apply_loss, &head)}, {outputs});
  } else {
    std::vector taken = {outputs, add_column(head.options().target, schema, graph)};
    if (std::ranges::count(schema, "weight", &Column::name) > 0) taken.push_back(add_column("weight", schema, graph));
    made = graph.add(op::Loss{head.built_in()->formula(), static_cast<float>(head.options().weight)}, taken);
  }
  graph.add(op::Seed{}, {made[1], outputs});
  return made[0];
}

/// Of some results, which are losses, over some samples.
double sum_of_losses(const graph::Executable& ran, Range results, Range samples) {
  double sum = 0;
  for (std::size_t i = results.begin; i < results.end; ++i) {
    const auto* losses = static_cast<const double*>(ran.result(i));
    sum += std::accumulate(losses + samples.begin, losses + samples.end, 0.0);
  }
  return sum;
}

}  // namespace

graph::Graph LayerGraph::graph_for(GraphPurpose purpose, const Schema& schema) const {
  graph::Graph graph;
  graph.weights = stages_.empty() ? 0 : stages_.back().weights.end;
  graph.statistics = spec_.statistics;
  const bool has_auxiliaries = purpose.training && purpose.results == Results::losses;
  std::vector values = {
      graph.input(inputs_[0].name, {.shape = inputs_[0].shape, .wants_gradient = wants_input_gradient_})};
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    std::vector<graph::ValueId> sources;
    for (const std::size_t source : stages_[i].sources) sources.push_back(values[source]);
    values.push_back(stages_[i].is_auxiliary && !purpose.training
                         ? 0
                         : add_to_graph(i, purpose.training, std::move(sources), graph));
  }
  for (const Head& head : heads_) {
    if (purpose.results != Results::losses && !head.options().auxiliary)
      graph.results.push_back(values.at(head.value()));
  }
  for (const Head& head : heads_) {
    if (purpose.results != Results::outputs && (has_auxiliaries || !head.options().auxiliary))
      graph.results.push_back(add_loss(head, values.at(head.value()), schema, graph));
  }
  return graph;
}

std::size_t LayerGraph::add_to_graph(std::size_t stage, bool training, std::vector<std::size_t> sources,
                                     graph::Graph& graph) const {
  const Stage& own = stages_[stage];
  if (own.kind == Stage::Kind::relayout) return sources[0];
  if (own.kind == Stage::Kind::input) return graph.input(own.name, {own.output});
  if (own.kind == Stage::Kind::sum) return graph.add(op::Add{}, std::move(sources))[0];
  if (own.kind == Stage::Kind::concat) {
    for (graph::ValueId& part : sources) {
      if (graph.values[part].shape.empty()) part = graph.add(op::Reshape{{1}}, {part})[0];
    }
    return graph.add(op::Concat{}, std::move(sources))[0];
  }
  LayerSite site{graph,         sources[0],        training && !own.is_frozen,
                 own.is_frozen, own.weights.begin, own.statistics.begin,
                 stage,         own.layout,        fmt::format("model.layers[{}].p", own.name)};
  if (const auto* built_in = dynamic_cast<const BuiltInLayer*>(own.layer.get())) {
    built_in->add_to(site);
  } else {
    const graph::Value statistics{{own.statistics.size()},  graph::Type::float64, false, own.layout,
                                  graph::Place::statistics, own.statistics.begin};
    site.apply(op::HostLayer{{own.layer.get(), site.training, stage}, own.output, own.layout, statistics},
               {site.parameter({own.weights.size()}, own.weights.size() > 0)});
  }
  return site.input;
}

LayerGraph::Compiled& LayerGraph::compiled_for(GraphPurpose purpose, const Pass& pass) {
  const Schema& schema = pass.batch.schema();
  const auto found = std::ranges::find_if(compiled_, [&](const Compiled& each) {
    return each.purpose == purpose && each.precision == pass.precision && each.schema == schema;
  });
  if (found != compiled_.end()) return *found;
  check_input(pass.batch);
  const bool rounds = pass.precision == Precision::bf16 && cpu::has_bf16();
  graph::Graph graph = graph::lower(graph_for(purpose, schema), {.differentiates = purpose.results == Results::losses,
                                                                 .bf16 = rounds ? cpu::bf16_rule : nullptr,
                                                                 .chains = !rounds});
  std::vector<std::string> columns = graph.inputs;
  return compiled_.emplace_back(
      Compiled{purpose, pass.precision, schema, std::move(columns), cpu::compile(std::move(graph))});
}

const graph::Executable& LayerGraph::run(Results results, Pass& pass, graph::Bindings bindings) {
  const Compiled& compiled = compiled_for({results, pass.training}, pass);
  const Batch& batch = pass.batch;
  if (results != Results::outputs) check_targets(batch, pass.training && results == Results::losses);
  columns_.assign(1, input_of(pass).data());
  for (const std::string& name : std::span(compiled.columns).subspan(1)) {
    const bool is_dense = batch.find(name)->type == ColumnType::dense;
    columns_.push_back(is_dense ? static_cast<const void*>(batch.dense(name).data()) : batch.integers(name).data());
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
  return *compiled.executable;
}

std::size_t LayerGraph::copy_outputs(const graph::Executable& ran, Pass& pass) const {
  pass.outputs.resize(pass.batch.size() * output_width_);
  std::size_t count = 0;
  std::size_t place = 0;
  for (const Head& head : heads_) {
    if (head.options().auxiliary) continue;
    const auto* values = static_cast<const float*>(ran.result(count++));
    const std::size_t width = head.width();
    for (std::size_t sample = 0; sample < pass.batch.size(); ++sample)
      std::copy_n(values + (sample * width), width, &pass.outputs[(sample * output_width_) + place]);
    place += width;
  }
  return count;
}

void LayerGraph::predict(Pass& pass) {
  const Range all{0, pass.batch.size()};
  if (all.size() == 0) return pass.outputs.clear();
  copy_outputs(run(Results::outputs, pass, {pass, {&all, 1}, &pass.random}), pass);
}

double LayerGraph::score(Pass& pass) {
  const Range all{0, pass.batch.size()};
  pass.outputs.clear();
  if (all.size() == 0) return 0;
  const graph::Executable& ran = run(Results::scores, pass, {pass, {&all, 1}, &pass.random});
  const std::size_t outputs = copy_outputs(ran, pass);
  return sum_of_losses(ran, {outputs, 2 * outputs}, all);
}

double LayerGraph::loss_of(std::span<const float> outputs, const Batch& batch) const {
  double loss = 0;
  Range own;
  for (const Head& head : heads_) {
    if (head.options().auxiliary) continue;
    own = {own.end, own.end + head.width()};
    std::vector<float> unused_gradient(batch.size() * head.width());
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
  const graph::Executable& ran =
      run(Results::losses, pass,
          {.pass = pass, .portions = portions, .random = random, .gradient = gradient.data(), .complete = complete});
  const auto losses = static_cast<std::size_t>(
      std::ranges::count_if(heads_, [&](const Head& head) { return pass.training || !head.options().auxiliary; }));
  if (wants_input_gradient_) input_gradient_ = static_cast<const float*>(ran.result(losses));
  return sum_along_tree(portions.size(),
                        [&](std::size_t portion) { return sum_of_losses(ran, {0, losses}, portions[portion]); });
}

std::size_t LayerGraph::portions_at_once(std::size_t samples) const {
  // Very few rows take another kernel, with other bits. A host's layer may keep state from one direction to the other.
  if (samples < 4 || has_host_parts() || wants_input_gradient_) return 1;
  std::size_t matrices = 0;
  for (const Tensor& tensor : spec_.tensors) matrices += tensor.shape.size() == 2 ? element_count(tensor.shape) : 0;
  std::size_t activations = element_count(inputs_[0].shape);
  for (const Stage& stage : stages_) activations += element_count(stage.output);
  // The activations may take as much room as the weights and their gradient do, or as a core's cache has.
  constexpr std::size_t cached = std::size_t{1} << 16U;
  return std::bit_floor(std::max<std::size_t>(((2 * matrices) + cached) / (samples * activations), 1));
}

}  // namespace troupe
