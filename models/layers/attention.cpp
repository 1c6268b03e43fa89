#include <algorithm>

#include "models/layers/common.hpp"

namespace troupe {
namespace {

void check_attention(const AttentionOptions& options, std::size_t width) {
  require(options.heads > 0 && width % options.heads == 0, "attention: heads must divide the width of {}", width);
  require(options.dropout >= 0 && options.dropout < 1, "attention: dropout must be at least 0 and below 1");
}

op::Attention attention_at(const LayerSite& site, const AttentionOptions& options, const Shape& queries,
                           std::optional<std::size_t> other_keys) {
  const std::size_t depth = queries[1] / options.heads;
  op::Attention attention{{{options.heads, queries[0], other_keys.value_or(queries[0]), depth, depth,
                            1 / std::sqrt(static_cast<float>(depth)), options.causal, !other_keys}}};
  if (site.training && options.dropout > 0) attention.dropout = {options.dropout, "", site.key.value_or(0)};
  return attention;
}

class PackedAttention final : public SequenceLayer {
 public:
  explicit PackedAttention(AttentionOptions options) : options_(options) {}

  LayerSpec declare(const Shape& input) override {
    require_sequence("attention", input);
    check_attention(options_, input[1] / 3);
    return {.description = fmt::format("packed_attention heads={} causal={} dropout={}", options_.heads,
                                       options_.causal, options_.dropout)};
  }
  [[nodiscard]] LayerSettings settings() const override {
    return {"packed_attention",
            {{"heads", options_.heads}, {"causal", options_.causal}, {"dropout", options_.dropout}}};
  }
  void add_to(LayerSite& site) const override {
    site.apply(attention_at(site, options_, {site.shape()[0], site.shape()[1] / 3}, {}));
  }

 private:
  AttentionOptions options_;
};

class MultiheadAttention final : public SequenceLayer {
 public:
  explicit MultiheadAttention(AttentionOptions options) : options_(options) {}

  LayerSpec declare(const Shape& input) override {
    require_sequence("attention", input);
    check_attention(options_, width_ = input[1]);
    has_memory_ = !other_inputs().empty() && other_inputs()[0].size() == 2;
    require(!has_memory_ || other_inputs()[0][1] == width_, "attention: its memory must have the width {} too", width_);
    LayerSpec spec{.tensors = {{"in_proj_weight", {3 * width_, width_}},
                               {"in_proj_bias", {3 * width_}},
                               {"out_proj.weight", {width_, width_}},
                               {"out_proj.bias", {width_}}},
                   .description = fmt::format("attention heads={} causal={} dropout={} padding={}", options_.heads,
                                              options_.causal, options_.dropout, options_.padding)};
    if (!options_.bias) spec.tensors = {spec.tensors[0], spec.tensors[2]};
    return spec;
  }

  [[nodiscard]] std::size_t most_inputs() const override { return 3; }
  [[nodiscard]] LayerSettings settings() const override {
    const auto [heads, causal, bias, dropout, padding] = options_;
    return {"attention",
            {{"heads", heads}, {"causal", causal}, {"bias", bias}, {"dropout", dropout}, {"padding", padding}}};
  }

  void add_to(LayerSite& site) const override {
    graph::Graph& graph = site.graph;
    const Shape queries = site.shape();
    const graph::ValueId memory = has_memory_ ? site.others[0] : site.input;
    const std::size_t keys = graph.values[memory].shape[0];
    // From one sequence, a single product gives the queries, the keys and the values.
    std::vector<std::vector<graph::ValueId>> products(has_memory_ ? 3 : 1, {memory});
    products[0] = {site.input};
    const std::size_t out = 3 * width_ / products.size();
    for (auto& operands : products) operands.push_back(site.parameter({out, width_}));
    std::vector<graph::ValueId> sources;
    for (auto& operands : products) {
      if (options_.bias) operands.push_back(site.parameter({out}));
      sources.push_back(graph.add(op::Product{}, operands)[0]);
    }
    if (const auto marks = std::span(site.others).subspan(has_memory_ ? 1 : 0); !marks.empty())
      sources.push_back(graph.add(op::Unary{{formula::Unary::Kind::logarithm}},
                                  {add_activity(graph, marks, keys, options_.padding)})[0]);
    site.input =
        graph.add(attention_at(site, options_, queries, has_memory_ ? std::optional(keys) : std::nullopt), sources)[0];
    std::vector parameters = {site.parameter({width_, width_})};
    if (options_.bias) parameters.push_back(site.parameter({width_}));
    site.apply(op::Product{}, parameters);
  }

  void initialize(std::span<float> weights, Random& random) const override {
    const std::size_t square = width_ * width_;
    // Glorot's uniform distribution.
    const float bound = std::sqrt(6 / static_cast<float>(4 * width_));
    for (float& weight : weights.first(3 * square)) weight = random.uniform(-bound, bound);
    initialize_by_fan_in(weights.subspan(3 * (square + (options_.bias ? width_ : 0)), square), width_, random);
  }

 private:
  AttentionOptions options_;
  std::size_t width_ = 0;
  bool has_memory_ = false;
};

}  // namespace

LayerFactory packed_attention(AttentionOptions options) { return factory_of<PackedAttention>(options); }
LayerFactory attention(AttentionOptions options) { return factory_of<MultiheadAttention>(options); }

}  // namespace troupe
