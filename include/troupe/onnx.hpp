#pragma once

// Models from ONNX files, and to them. Whatever is wrong with a file is an InputError.

#include <filesystem>

#include "troupe/layers.hpp"

namespace troupe {

struct OnnxOptions {
  /// Trains the file as it is, even where the exporter has changed the model, as by folding its batch norms.
  bool as_exported = false;
  /// Patterns for tensors of the file that would be taken for constants, such as a learnt scalar.
  std::vector<std::string> trained{};
};

/// The file's graph, with the loss on its first output. Its weights are the first ones. A single input takes the column
/// "input", and several take the columns of their names. `columns`, such as a data source's schema, give the free
/// sizes.
TROUPE_API ModelFactory onnx_model(const std::filesystem::path& file, const Schema& columns,
                                   std::shared_ptr<const Loss> loss, const OnnxOptions& options = {});
/// The same as a layer of a `network`, which takes the file's inputs in their order. With an empty name, its tensors
/// keep their own.
TROUPE_API LayerFactory onnx_layer(const std::filesystem::path& file, const OnnxOptions& options = {});

/// The file's weights, with a description of its graph, as a Predictor takes them.
TROUPE_API Weights load_onnx(const std::filesystem::path& file, const Schema& columns = {});

/// Writes the built-in or imported network that the weights describe, for inference, atomically.
TROUPE_API void export_onnx(const Weights& weights, const std::filesystem::path& file);
/// For weights that do not describe their model.
TROUPE_API void export_onnx(const ModelFactory& model, const Weights& weights, const std::filesystem::path& file);

}  // namespace troupe
