#include <algorithm>

#include "models/layers/common.hpp"
#include "models/presets/preset.hpp"

namespace troupe {
namespace {

class Gpt final : public Preset {
 public:
  Gpt(const GptOptions& options, std::shared_ptr<const Loss> loss)
      : Preset({options.context}, std::move(loss), {}), options_(options) {
    require(options.depth <= 1024, "gpt: depth must be at most 1024");
    Value value = add("tokens", embedding({options.tokens, options.width}), input());
    value = dropped("dropout", add("places", position_embedding(), value));
    for (std::size_t i = 0; i < options.depth; ++i) value = add_block(fmt::format("blocks.{}.", i), value);
    finish(add("logits", tied("tokens", linear(options.tokens, false)), add("norm", norm(), value)));
  }

  // As in GPT-2, what is added to the residual stream starts smaller the more layers there are.
  void initialize(std::span<float> weights, Random& random) const override {
    for (const Tensor& tensor : spec().tensors) {
      const std::span<float> own = weights.first(element_count(tensor.shape));
      weights = weights.subspan(own.size());
      const float deviation =
          0.02F / (tensor.name.ends_with("_out.weight") ? std::sqrt(2 * static_cast<float>(options_.depth)) : 1);
      if (tensor.shape.size() == 2) std::ranges::generate(own, [&] { return deviation * random.normal(); });
      if (tensor.name.ends_with("norm.weight")) std::ranges::fill(own, 1.0F);
    }
  }

 private:
  [[nodiscard]] LayerFactory norm() const { return layer_norm({.bias = options_.bias}); }

  Value dropped(const std::string& name, const Value& value) {
    return options_.dropout == 0 ? value : add(name, dropout(options_.dropout), value);
  }

  Value add_block(const std::string& prefix, Value stream) {
    const auto project = [&](const char* name, std::size_t widths, const Value& value) {
      return add(prefix + name, linear(widths * options_.width, options_.bias), value);
    };
    Value value = project("qkv", 3, add(prefix + "attention_norm", norm(), stream));
    value = add(prefix + "attention", packed_attention({options_.heads, true, false, options_.dropout}), value);
    stream = sum(stream, dropped(prefix + "attention_dropout", project("attention_out", 1, value)));
    value = add(prefix + "gelu", gelu(), project("mlp_in", 4, add(prefix + "mlp_norm", norm(), stream)));
    return sum(stream, dropped(prefix + "mlp_dropout", project("mlp_out", 1, value)));
  }

  GptOptions options_;
};

}  // namespace

ModelFactory gpt(GptOptions options, std::shared_ptr<const Loss> loss) {
  return [options, loss = std::move(loss)] { return std::make_unique<Gpt>(options, loss); };
}

}  // namespace troupe
