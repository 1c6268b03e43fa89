#include "core/json.hpp"
#include "models/layer_graph.hpp"
#include "models/layers/common.hpp"
#include "models/sparse/sizes.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

/// From a node's row and its neighbours' rows, to the node's row beside their mean.
class NeighbourMean final : public BuiltInLayer {
 public:
  LayerSpec declare(const Shape& input) override {
    require(input.size() == 2 && input[0] > 1, "graph_sage: it needs a row for a node and for each neighbour, not {}",
            to_text(input));
    return {.description = "neighbour_mean"};
  }

  [[nodiscard]] LayerSettings settings() const override { return {"neighbour_mean"}; }
  void add_to(LayerSite& site) const override {
    const Shape rows = site.graph.values[site.input].shape;
    site.apply(op::Means{{graph::Axis::Kind::first_and_rest, rows[0], 2}, {}, {2 * rows[1]}, Layout::channels_first});
  }
};

class GraphSage final : public LayerGraph {
 public:
  GraphSage(const Shape& shape, const GraphSageOptions& options) : LayerGraph(shape, options.loss), options_(options) {
    require_size("graph_sage: the width", options.width, largest_width);
    require_size("graph_sage: the classes", options.classes, most_classes);
    const std::vector<LayerFactory> layers = {linear(options.width), relu(), dropout(options.dropout),
                                              factory_of<NeighbourMean>(), linear(options.classes)};
    Value value = input();
    for (std::size_t i = 0; i < layers.size(); ++i) value = add(fmt::to_string(i), layers[i], value);
    finish(value);
  }

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec = LayerGraph::spec();
    spec.architecture = to_line({{"preset", "graph_sage"},
                                 {"classes", options_.classes},
                                 {"width", options_.width},
                                 {"dropout", options_.dropout},
                                 {"loss", options_.loss->name()}});
    return spec;
  }

 private:
  GraphSageOptions options_;
};

}  // namespace

ModelFactory graph_sage(Shape input, const GraphSageOptions& options) {
  return [input = std::move(input), options] { return std::make_unique<GraphSage>(input, options); };
}

}  // namespace troupe
