#include <algorithm>

#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Embedding final : public SequenceLayer {
 public:
  explicit Embedding(EmbeddingOptions options) : options_(options) {}

  LayerSpec declare(const Shape& /*input*/) override {
    const auto [tokens, width, padding] = options_;
    require(tokens > 0 && tokens <= 1U << 24U && width > 0,
            "embedding: tokens must be from 1 to 16777216, and width above 0");
    require(padding.value_or(0) < tokens, "embedding: padding must be one of its {} tokens", tokens);
    return {.tensors = {{"weight", {tokens, width}}},
            .description = padding ? fmt::format("embedding padding={}", *padding) : "embedding"};
  }

  [[nodiscard]] LayerSettings settings() const override {
    LayerSettings settings{"embedding", {{"tokens", options_.tokens}, {"width", options_.width}}};
    if (options_.padding) settings.keys.emplace_back("padding", *options_.padding);
    return settings;
  }

  void add_to(LayerSite& site) const override {
    const auto [tokens, width, padding] = options_;
    site.input = site.graph.add(op::Lookup{{tokens, width, false, padding.value_or(SIZE_MAX)}},
                                {site.parameter({tokens, width}), site.input})[0];
  }

  void initialize(std::span<float> weights, Random& random) const override {
    for (float& weight : weights) weight = random.normal();
    if (options_.padding) std::ranges::fill(weights.subspan(*options_.padding * options_.width, options_.width), 0.0F);
  }

 private:
  EmbeddingOptions options_;
};

class PositionEmbedding final : public SequenceLayer {
 public:
  explicit PositionEmbedding(std::size_t length) : length_(length) {}

  LayerSpec declare(const Shape& input) override {
    require_sequence("position_embedding", input);
    if (length_ == 0) length_ = input[0];
    return {.tensors = {{"weight", {length_, input[1]}}}, .description = "position_embedding"};
  }

  [[nodiscard]] LayerSettings settings() const override { return {"position_embedding", {{"length", length_}}}; }

  void add_to(LayerSite& site) const override {
    const Shape shape = site.shape();
    require(shape[0] <= length_, "position_embedding: it has {} positions, but the sequence has {}", length_, shape[0]);
    const op::Rearrange first_rows{graph::View::of(shape, graph::strides_of(shape)), {shape}};
    site.apply(op::Add{}, site.graph.add(first_rows, {site.parameter({length_, shape[1]})}));
  }

  void initialize(std::span<float> weights, Random& random) const override {
    for (float& weight : weights) weight = random.normal();
  }

 private:
  std::size_t length_;
};

}  // namespace

LayerFactory embedding(EmbeddingOptions options) { return factory_of<Embedding>(options); }
LayerFactory position_embedding(std::size_t length) { return factory_of<PositionEmbedding>(length); }

}  // namespace troupe
