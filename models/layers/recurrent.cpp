#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Recurrent final : public SequenceLayer {
 public:
  Recurrent(formula::Cell::Kind kind, RecurrentOptions options) : cell_{kind, options.width}, options_(options) {}

  LayerSpec declare(const Shape& input) override {
    const char* type = settings().type;
    require_sequence(type, input);
    require(cell_.width > 0 && cell_.width <= 1U << 20U && options_.layers > 0 && options_.layers <= 1024,
            "{}: width must be from 1 to 1048576, and layers from 1 to 1024", type);
    LayerSpec spec{.description = fmt::format("{} padding={}", type, options_.padding)};
    for (std::size_t layer = 0; layer < options_.layers; ++layer) {
      const std::size_t in = layer == 0 ? input[1] : directions() * cell_.width;
      for (std::size_t direction = 0; direction < directions(); ++direction) {
        const std::string suffix = fmt::format("_l{}{}", layer, direction == 0 ? "" : "_reverse");
        spec.tensors.insert(spec.tensors.end(), {{"weight_ih" + suffix, {cell_.gates(), in}},
                                                 {"weight_hh" + suffix, {cell_.gates(), cell_.width}},
                                                 {"bias_ih" + suffix, {cell_.gates()}},
                                                 {"bias_hh" + suffix, {cell_.gates()}}});
      }
    }
    return spec;
  }

  [[nodiscard]] std::size_t most_inputs() const override { return 2; }
  [[nodiscard]] LayerSettings settings() const override {
    const auto [width, layers, bidirectional, last, padding] = options_;
    return {
        cell_.kind == formula::Cell::Kind::lstm ? "lstm" : "gru",
        {{"width", width}, {"layers", layers}, {"bidirectional", bidirectional}, {"last", last}, {"padding", padding}}};
  }

  void add_to(LayerSite& site) const override {
    graph::Graph& graph = site.graph;
    const graph::ValueId is_active = add_activity(graph, site.others, site.shape()[0], options_.padding);
    const graph::ValueId first_state = add_filled(graph, {cell_.state()}, 0);
    for (std::size_t layer = 0; layer < options_.layers; ++layer) {
      const bool gives_state = options_.last && layer + 1 == options_.layers;
      std::vector<graph::ValueId> outputs;
      for (std::size_t direction = 0; direction < directions(); ++direction) {
        const graph::ValueId of_input = site.parameter({cell_.gates(), site.shape()[1]});
        const graph::ValueId of_state = site.parameter({cell_.gates(), cell_.width});
        const graph::ValueId gates =
            graph.add(op::Product{}, {site.input, of_input, site.parameter({cell_.gates()})})[0];
        const std::vector made = graph.add(op::Recurrence{cell_, direction == 1},
                                           {gates, of_state, site.parameter({cell_.gates()}), first_state, is_active});
        const op::Rearrange hidden{graph::View::of({cell_.width}, {1}), {{cell_.width}}};
        outputs.push_back(gives_state ? graph.add(hidden, {made[1]})[0] : made[0]);
      }
      site.input = outputs.size() == 1
                       ? outputs[0]
                       : graph.add(op::Concat{gives_state ? 0U : 1U, Layout::channels_first}, outputs)[0];
    }
  }

  void initialize(std::span<float> weights, Random& random) const override {
    initialize_by_fan_in(weights, cell_.width, random);
  }

 private:
  [[nodiscard]] std::size_t directions() const { return options_.bidirectional ? 2 : 1; }

  formula::Cell cell_;
  RecurrentOptions options_;
};

}  // namespace

LayerFactory lstm(RecurrentOptions options) { return factory_of<Recurrent>(formula::Cell::Kind::lstm, options); }
LayerFactory gru(RecurrentOptions options) { return factory_of<Recurrent>(formula::Cell::Kind::gru, options); }

}  // namespace troupe
