#include <algorithm>

#include "core/json.hpp"
#include "models/layer_graph.hpp"
#include "models/layers/common.hpp"
#include "models/sparse/sizes.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

/// From a node's row and its neighbours' rows, to the node's row beside their mean.
class NeighbourMean final : public Layer {
 public:
  LayerSpec build(const Shape& input) override {
    require(input.size() == 2 && input[0] > 1, "graph_sage: it needs a row for a node and for each neighbour, not {}",
            to_text(input));
    neighbours_ = input[0] - 1;
    width_ = input[1];
    return {.output = {2 * width_}, .description = "neighbour_mean"};
  }

  void forward(const LayerPass& pass) override {
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      const float* rows = pass.input.data() + (sample * (1 + neighbours_) * width_);
      float* mean = std::copy_n(rows, width_, pass.output.data() + (sample * 2 * width_));
      sum_columns(neighbours_, width_, rows + width_, mean);
      for (std::size_t i = 0; i < width_; ++i) mean[i] /= static_cast<float>(neighbours_);
    }
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    float* rows = gradients.input.data();
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      const float* pair = gradients.output.data() + (sample * 2 * width_);
      rows = std::copy_n(pair, width_, rows);
      for (std::size_t neighbour = 0; neighbour < neighbours_; ++neighbour) {
        rows = std::transform(pair + width_, pair + (2 * width_), rows,
                              [this](float gradient) { return gradient / static_cast<float>(neighbours_); });
      }
    }
  }

 private:
  std::size_t neighbours_ = 0;
  std::size_t width_ = 0;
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
