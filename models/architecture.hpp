#pragma once

// A network's architecture as JSON, which a saved model carries: {"nodes": [...], "outputs": [...]}. A node is an
// input, a layer, a sum or a concatenation, and "from" lists the nodes that it takes. docs/formats.md has an example.

#include <map>
#include <string>
#include <vector>

#include "troupe/network.hpp"

namespace troupe {

/// For errors: "model.layers[NAME]", or "model.onnx" for the layer without a name.
std::string key_of_layer(const std::string& name);

/// Writes down the calls that a network is built with.
class ArchitectureWriter {
 public:
  void add_input(const std::string& column, const Network::Value& made);
  void add_layer(const std::string& name, const Layer& layer, const LayerSpec& built, const std::string& tied_to,
                 const std::vector<Network::Value>& inputs, const Network::Value& made);
  /// A sum or a concatenation.
  void add_join(const char* type, const std::vector<Network::Value>& parts, const Network::Value& made);
  void add_output(const Network::Value& value, const OutputOptions& options,
                  const std::optional<ClassOutputs>& classes);

  /// For `ModelSpec::architecture`.
  [[nodiscard]] std::string text() const;

 private:
  void add_node(std::string node, const Network::Value& made);

  std::vector<std::string> nodes_;
  std::vector<std::string> outputs_;
  /// By the value's index, which also counts changes of layout.
  std::map<std::size_t, std::size_t> node_of_;
};

/// Builds the "network" of a `ModelSpec::architecture`. Inputs that `schema` has take their shapes from it. It throws
/// InputError if the architecture is damaged, or has a layer of a host's own.
ModelFactory network_from(const std::string& architecture, const Schema& schema);

/// The layers of such a network that is one chain.
std::vector<LayerFactory> layers_from(const std::string& architecture);

/// The layers that have a matrix or filters, in their order, and for each whether those are fresh.
using MixingLayers = std::vector<std::pair<std::string, bool>>;

/// Whether no kept weights depend on how the inputs are prepared, or on how the labels are.
struct FreeEnds {
  bool inputs = false;
  bool labels = false;
};

/// Without a "network", the layers are taken for one chain.
FreeEnds free_ends(const std::string& architecture, const MixingLayers& layers);

/// An output that comes straight from an activation, and so has a limited range.
struct BoundedOutput {
  std::string layer;
  /// "relu", "sigmoid", "tanh" or "softmax"
  std::string activation;
  std::string loss;
  std::string target;
};

std::vector<BoundedOutput> bounded_outputs(const std::string& architecture);

}  // namespace troupe
