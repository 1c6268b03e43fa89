#pragma once

#include "models/layer_graph.hpp"

namespace troupe {

/// A network whose first weights are not all its layers' usual ones.
class Preset : public LayerGraph {
 public:
  enum class Start : std::uint8_t {
    usual,
    /// He's normal.
    by_fan_out,
    /// Normal, with the deviation 0.01.
    small,
  };

  struct Starts {
    Start convolutions = Start::usual;
    Start linear = Start::usual;
    bool zeroes_biases = false;
  };

  Preset(const Shape& shape, std::shared_ptr<const Loss> loss, Starts starts)
      : LayerGraph(shape, std::move(loss)), starts_(starts) {}

  void initialize(std::span<float> weights, Random& random) const override;

 private:
  Starts starts_;
};

/// Null if there is none of that name.
std::unique_ptr<Model> make_resnet(std::string_view name, const Shape& input, std::size_t classes,
                                   std::shared_ptr<const Loss> loss);
std::unique_ptr<Model> make_googlenet(const Shape& input, std::size_t classes, const std::shared_ptr<const Loss>& loss);

}  // namespace troupe
