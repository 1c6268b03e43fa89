#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "troupe/loss.hpp"
#include "troupe/model.hpp"

namespace troupe {

/// How a layer wants each sample in memory. Shapes always name the channels first; the network transposes.
enum class Layout : std::uint8_t { channels_first, channels_last, any };

struct LayerSpec {
  /// Of one sample.
  Shape output{};
  /// The network puts the layer's position before each name: "1.weight".
  std::vector<Tensor> tensors{};
  /// The layer's type and settings, for comparing jobs and for errors.
  std::string description = "custom";
  Layout layout = Layout::channels_first;
  /// How many sums a training pass collects for `Layer::update_state`.
  std::size_t statistics = 0;
};

/// One call of a layer. `weights` and `statistics` are the layer's own parts.
struct LayerPass {
  std::size_t samples = 0;
  bool training = false;
  std::span<const float> weights{};
  std::span<const float> input{};
  std::span<float> output{};
  Random random{};
  std::span<double> statistics{};
  Precision precision = Precision::float32;
};

struct LayerGradients {
  std::span<const float> output{};
  /// Empty when no earlier layer needs it.
  std::span<float> input{};
  /// Summed over the samples.
  std::span<float> weights{};
};

class TROUPE_API Layer {
 public:
  virtual ~Layer() = default;

  /// Called once, first, with the shape of one sample. Throws InputError if the layer cannot take it.
  virtual LayerSpec build(const Shape& input) = 0;
  /// Writes all of `pass.output`.
  virtual void forward(const LayerPass& pass) = 0;
  /// Follows `forward` of the same pass. Writes all of `gradients.input` and `gradients.weights`.
  virtual void backward(const LayerPass& pass, const LayerGradients& gradients) = 0;

  virtual void initialize(std::span<float> /*weights*/, Random& /*random*/) const {}
  virtual void update_state(std::span<float> /*weights*/, std::span<const double> /*statistics*/) const {}
};

using LayerFactory = std::function<std::unique_ptr<Layer>()>;

struct Conv2dOptions {
  std::size_t out = 0;
  std::size_t kernel = 0;
  std::size_t stride = 1;
  std::size_t padding = 0;
  bool bias = true;
  /// Each group of outputs sees only its own share of the input's channels.
  std::size_t groups = 1;
};

struct Pool2dOptions {
  std::size_t kernel = 0;
  /// 0 means the kernel's size.
  std::size_t stride = 0;
  std::size_t padding = 0;
  /// For max pooling: a last window may hang over the edge.
  bool ceil_mode = false;
};

struct LocalResponseNormOptions {
  std::size_t size = 5;
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
};

struct BatchNormOptions {
  double momentum = 0.1;
  double eps = 1e-5;
};

// The built-in layers have the arithmetic, tensor names and initial distributions of PyTorch's.
TROUPE_API LayerFactory linear(std::size_t out, bool bias = true);
TROUPE_API LayerFactory conv2d(Conv2dOptions options);
TROUPE_API LayerFactory max_pool2d(Pool2dOptions options);
TROUPE_API LayerFactory avg_pool2d(Pool2dOptions options);
/// To `size` x `size`, from an image of any size.
TROUPE_API LayerFactory adaptive_avg_pool2d(std::size_t size);
TROUPE_API LayerFactory local_response_norm(LocalResponseNormOptions options = {});
/// Over the first dimension of a sample. It trains on each portion's statistics.
TROUPE_API LayerFactory batch_norm(BatchNormOptions options = {});
TROUPE_API LayerFactory dropout(double probability = 0.5);
TROUPE_API LayerFactory relu();
TROUPE_API LayerFactory tanh();
TROUPE_API LayerFactory sigmoid();
/// The exact GELU, or its approximation with tanh.
TROUPE_API LayerFactory gelu(bool approximate = false);
TROUPE_API LayerFactory silu();
TROUPE_API LayerFactory flatten();

/// That built-in layer, with the tensors of an earlier one in place of its own. They must have the same shapes.
TROUPE_API LayerFactory tied(std::string earlier_layer, LayerFactory layer);

/// A model that passes the column "input", of the given shape, through the layers and into the loss.
TROUPE_API ModelFactory sequential(Shape input, std::vector<LayerFactory> layers, std::shared_ptr<const Loss> loss);

/// "cifar10", or one of torchvision's networks, with its tensor names: "alexnet", "vgg16", "googlenet", "resnet18",
/// "resnet50" or "resnet152".
TROUPE_API ModelFactory preset(const std::string& name, Shape input, std::size_t classes,
                               std::shared_ptr<const Loss> loss);

}  // namespace troupe
