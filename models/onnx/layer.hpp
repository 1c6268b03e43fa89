#pragma once

// An ONNX file as one layer of a network.

#include "models/layers/built_in.hpp"
#include "models/onnx/file.hpp"
#include "troupe/network.hpp"
#include "troupe/onnx.hpp"

namespace troupe {

class OnnxLayer : public BuiltInLayer {
 public:
  /// Its initializers have no numbers if it comes from a saved model.
  [[nodiscard]] virtual const onnx::File& file() const = 0;
  /// What was made of the file.
  [[nodiscard]] virtual std::vector<std::string> remarks() const = 0;
  /// Throws InputError if training it might train another model than the one that was exported.
  virtual void require_no_doubts() const = 0;

  // These come after `build`.
  [[nodiscard]] virtual bool takes_integers(std::size_t input) const = 0;
  /// Where its output has the channels of its last convolution, or the outputs of its last product.
  [[nodiscard]] virtual ClassAxis class_axis() const = 0;
  /// Of each sample: the numbers that a forward pass computes.
  [[nodiscard]] virtual std::size_t activations() const = 0;
  /// Whether it has a batch norm over one value for each channel.
  [[nodiscard]] virtual bool normalizes_lone_values() const = 0;
};

/// Throws InputError if Troupe lacks an operator.
LayerFactory layer_of_file(onnx::File file, const OnnxOptions& options);
/// From the key "graph" of a saved model's node.
LayerFactory saved_onnx_layer(const std::string& graph);

/// The columns that the layer's file takes: those of its inputs' names or, for a single input, "input". One that
/// `schema` lacks has the file's shape, with `free_size` for a free dimension; without that size, it is an InputError.
Schema onnx_columns(const LayerFactory& layer, const Schema& schema, std::size_t free_size = 0);
/// Sizes to try for a free dimension, where no data gives one.
Shape likely_free_sizes(const LayerFactory& layer);

}  // namespace troupe
