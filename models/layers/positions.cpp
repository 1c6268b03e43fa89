// Padding, and the layers that make one vector of a sequence.

#include "models/layers/common.hpp"

namespace troupe {
namespace {

class MeanPosition final : public SequenceLayer {
 public:
  explicit MeanPosition(std::size_t padding) : padding_(padding) {}

  LayerSpec declare(const Shape& input) override {
    require_sequence("mean_position", input);
    return {.description = fmt::format("mean_position padding={}", padding_)};
  }
  [[nodiscard]] std::size_t most_inputs() const override { return 2; }
  [[nodiscard]] LayerSettings settings() const override { return {"mean_position", {{"padding", padding_}}}; }

  void add_to(LayerSite& site) const override {
    graph::Graph& graph = site.graph;
    const std::size_t length = site.shape()[0];
    const std::size_t width = site.shape()[1];
    const graph::ValueId is_active = add_activity(graph, site.others, length, padding_);
    site.apply(op::Reshape{{1, length, width}});
    site.apply(op::MatrixProducts{true, false}, graph.add(op::Reshape{{1, length, 1}}, {is_active}));
    site.apply(op::Reshape{{width}});
    std::vector count = graph.add(op::Accumulate{graph::View::of({length}, {0}), {{1}}}, {is_active});
    // A sequence that is all padding gives zeros.
    count = graph.add(op::Unary{{formula::Unary::Kind::clip, 1, static_cast<float>(length)}}, count);
    site.apply(op::Binary{{formula::Binary::Kind::divide}},
               graph.add(op::Rearrange{graph::View::of({width}, {0}), {{width}}}, count));
  }

 private:
  std::size_t padding_;
};

class FirstPosition final : public SequenceLayer {
 public:
  LayerSpec declare(const Shape& input) override {
    require_sequence("first_position", input);
    return {.description = "first_position"};
  }
  [[nodiscard]] LayerSettings settings() const override { return {"first_position"}; }
  void add_to(LayerSite& site) const override {
    const Shape row = {site.shape()[1]};
    site.apply(op::Rearrange{graph::View::of(row, {1}), {row}});
  }
};

}  // namespace

graph::ValueId add_filled(graph::Graph& graph, const Shape& shape, float number) {
  return graph.add(op::Rearrange{graph::View::of({element_count(shape)}, {0}), {shape}},
                   {graph.constant({}, {&number, 1})})[0];
}

graph::ValueId add_activity(graph::Graph& graph, std::span<const graph::ValueId> marks, std::size_t length,
                            std::size_t padding) {
  if (marks.empty()) return add_filled(graph, {length}, 1);
  require(marks.size() == 1 && graph.values[marks[0]].shape == Shape{length},
          "the one input that marks the padding needs the shape [{}], not {}", length,
          to_text(graph.values[marks[0]].shape));
  const std::vector is_padding = graph.add(op::Binary{{formula::Binary::Kind::equal}},
                                           {marks[0], add_filled(graph, {length}, static_cast<float>(padding))});
  return graph.add(op::Unary{{formula::Unary::Kind::affine, -1, 1}}, is_padding)[0];
}

LayerFactory mean_position(std::size_t padding) { return factory_of<MeanPosition>(padding); }
LayerFactory first_position() { return factory_of<FirstPosition>(); }

}  // namespace troupe
