#pragma once

// Networks that are not one chain, and fine-tuning.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "troupe/layers.hpp"

namespace troupe {

struct OutputOptions {
  std::shared_ptr<const Loss> loss{};
  /// The column that the loss gets as "target". With several outputs, metrics are named "TARGET.accuracy".
  std::string target = "target";
  /// The network's loss is the weighted sum.
  double weight = 1;
  /// It only adds to the loss in training, and is not computed otherwise.
  bool auxiliary = false;
};

/// What a graph of layers is built with. Each call throws InputError if the shapes do not fit.
class TROUPE_API Network {
 public:
  /// An input, or what a layer gave. Any number of later ones may take it.
  struct Value {
    std::size_t index = 0;
    Shape shape{};
    Layout layout = Layout::channels_first;
  };

  virtual ~Network() = default;

  /// A dense or integer column.
  virtual Value input(const std::string& column, const Shape& shape) = 0;
  /// The name goes before those of the layer's tensors.
  Value add(const std::string& name, const LayerFactory& layer, Value input) {
    return add(name, layer, std::move(input), {});
  }
  /// For a layer that takes further inputs, such as an attention's memory.
  virtual Value add(const std::string& name, const LayerFactory& layer, Value input, std::vector<Value> others) = 0;
  virtual Value sum(const Value& left, Value right) = 0;
  /// Along the first dimension: the channels of images.
  virtual Value concat(std::vector<Value> parts) = 0;
  /// `predict` gives, for each sample, all outputs that are not auxiliary, in the order of these calls.
  virtual void output(Value value, OutputOptions options) = 0;
};

/// `build` is called for each instance of the model, by several threads at once.
TROUPE_API ModelFactory network(std::function<void(Network&)> build);

// Patterns are the shell's, over tensor names: "layer1.*".

/// The built-in network, with the layers that have a matching tensor left as they start. They compute as in
/// validation, so a batch norm keeps to its running statistics.
TROUPE_API ModelFactory frozen(ModelFactory model, std::vector<std::string> patterns);

/// Weights for `Job::init`: those given, but the model's own first ones for the tensors that match, such as a last
/// layer with another number of classes. Given tensors that match need not be the model's. Of the notes, it
/// keeps what holds for the other tensors.
TROUPE_API Weights with_fresh_tensors(const Weights& given, const ModelFactory& model,
                                      const std::vector<std::string>& patterns, std::uint64_t seed = 0);

}  // namespace troupe
