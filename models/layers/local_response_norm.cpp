#include "models/layers/common.hpp"

namespace troupe {
namespace {

class LocalResponseNorm final : public BuiltInLayer {
 public:
  explicit LocalResponseNorm(LocalResponseNormOptions options) : options_(options) {}

  LayerSpec declare(const Shape& input) override {
    const auto [size, alpha, beta, k] = options_;
    require(input.size() >= 2, "local_response_norm: it needs samples with channels first, not {}", to_text(input));
    require(size > 0 && k > 0 && alpha >= 0 && std::isfinite(alpha + beta + k),
            "local_response_norm: size and k must be above 0, and alpha at least 0");
    formula_ = {input[0], size, static_cast<float>(alpha / static_cast<double>(size)), static_cast<float>(beta),
                static_cast<float>(k)};
    return {.description = fmt::format("local_response_norm size={} alpha={} beta={} k={}", size, alpha, beta, k),
            .layout = Layout::channels_last};
  }

  [[nodiscard]] LayerSettings settings() const override {
    return {"local_response_norm",
            {{"size", options_.size}, {"alpha", options_.alpha}, {"beta", options_.beta}, {"k", options_.k}}};
  }
  void add_to(LayerSite& site) const override { site.apply(op::LocalResponse{formula_}); }

 private:
  LocalResponseNormOptions options_;
  formula::LocalResponse formula_;
};

}  // namespace

LayerFactory local_response_norm(LocalResponseNormOptions options) { return factory_of<LocalResponseNorm>(options); }

}  // namespace troupe
