// Turns a network's layers and losses into a graph of operations.

#include <algorithm>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/layer_graph.hpp"
#include "models/layers/built_in.hpp"
#include "models/losses.hpp"

namespace troupe {
namespace {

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
    op::Loss loss{head.built_in()->formula(), static_cast<float>(head.options().weight)};
    if (const auto& classes = head.classes()) {
      loss.positions = graph.values[outputs].size() / classes->classes;
      loss.layout = classes->are_last ? Layout::channels_first : Layout::channels_last;
    }
    made = graph.add(loss, taken);
  }
  graph.add(op::Seed{}, {made[1], outputs});
  return made[0];
}

}  // namespace

std::size_t LayerGraph::add_input(const Column& declared, const Schema& schema, graph::Graph& graph) const {
  graph::Value value{.shape = declared.shape, .wants_gradient = wants_input_gradient_ && graph.inputs.empty()};
  const auto given = std::ranges::find(schema, declared.name, &Column::name);
  if (given == schema.end()) return graph.input(declared.name, value);
  if (given->shape.size() == value.shape.size() && takes_any_length()) value.shape = given->shape;
  if (given->type != ColumnType::integer) return graph.input(declared.name, value);
  value.type = graph::Type::int64;
  return graph.add(op::Convert{}, {graph.input(declared.name, value)})[0];
}

graph::Graph LayerGraph::graph_for(GraphPurpose purpose, const Schema& schema) const {
  graph::Graph graph;
  graph.weights = total_size(spec_.tensors);
  graph.statistics = spec_.statistics;
  const bool has_auxiliaries = purpose.training && purpose.results == GraphPurpose::Results::losses;
  std::vector values = {add_input(inputs_[0], schema, graph)};
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    std::vector<graph::ValueId> sources;
    for (const std::size_t source : stages_[i].sources) sources.push_back(values[source]);
    values.push_back(stages_[i].is_auxiliary && !purpose.training
                         ? 0
                         : add_to_graph(i, purpose.training, std::move(sources), schema, graph));
  }
  for (const Head& head : heads_) {
    if (purpose.results != GraphPurpose::Results::losses && !head.options().auxiliary)
      graph.results.push_back(values.at(head.value()));
  }
  for (const Head& head : heads_) {
    if (purpose.results != GraphPurpose::Results::outputs && (has_auxiliaries || !head.options().auxiliary))
      graph.results.push_back(add_loss(head, values.at(head.value()), schema, graph));
  }
  return graph;
}

std::size_t LayerGraph::add_to_graph(std::size_t stage, bool training, std::vector<std::size_t> sources,
                                     const Schema& schema, graph::Graph& graph) const {
  const Stage& own = stages_[stage];
  if (own.kind == Stage::Kind::relayout) return sources[0];
  if (own.kind == Stage::Kind::input) return add_input({own.name, ColumnType::dense, own.output}, schema, graph);
  if (own.kind == Stage::Kind::sum) return graph.add(op::Add{}, std::move(sources))[0];
  if (own.kind == Stage::Kind::concat) {
    for (graph::ValueId& part : sources) {
      if (graph.values[part].shape.empty()) part = graph.add(op::Reshape{{1}}, {part})[0];
    }
    return graph.add(op::Concat{}, std::move(sources))[0];
  }
  LayerSite site{graph,
                 sources[0],
                 training && !own.is_frozen,
                 own.is_frozen,
                 own.weights.begin,
                 own.statistics.begin,
                 stage,
                 own.layout,
                 fmt::format("model.layers[{}].p", own.name),
                 {sources.begin() + 1, sources.end()},
                 own.tensors.of(std::span(spec_.tensors))};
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

}  // namespace troupe
