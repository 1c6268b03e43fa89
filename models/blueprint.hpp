#pragma once

// A built-in network as plain data, from which a GPU builds its own.

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/range.hpp"
#include "models/neighbourhoods.hpp"
#include "models/window.hpp"
#include "troupe/layers.hpp"

namespace troupe {

/// Sizes are those of one sample, and images are channels-last.
namespace operation {

struct Linear {
  std::size_t rows;
  std::size_t in;
  std::size_t out;
  bool bias;
};

struct Convolution {
  Window window;
  std::size_t out;
  bool bias;
  std::size_t groups;

  [[nodiscard]] std::size_t filter_channels() const { return window.channels / groups; }
};

struct MaxPool {
  Window window;
};

struct AveragePool {
  Window window;
};

struct ChannelMeans {
  std::size_t channels;
};

struct BatchNorm {
  std::size_t channels;
  BatchNormOptions options;
};

struct Transpose {
  std::size_t rows;
  std::size_t columns;
};

struct Reshape {};

/// Of the input and the addend.
struct Sum {};

/// One part of a concatenation: it puts the input at those channels of the addend, or of a new value if it is the
/// first.
struct Insert {
  Range channels;
  std::size_t all_channels;
};

/// A further input of the network.
struct Column {
  std::string name;
};

}  // namespace operation

using Operation = std::variant<operation::Linear, operation::Convolution, operation::MaxPool, operation::AveragePool,
                               operation::ChannelMeans, operation::BatchNorm, operation::Transpose, operation::Reshape,
                               operation::Sum, operation::Insert, operation::Column, formula::Activation,
                               formula::Dropout, formula::Neighbourhood>;

class MaxPooling;

/// A layer's type and keys, as a job file has them.
struct LayerSettings {
  const char* type;
  std::vector<std::pair<const char*, std::variant<bool, std::size_t, double>>> keys{};
};

class BuiltInLayer : public Layer {
 public:
  /// After `build`. They are what a saved model builds the layer again from.
  [[nodiscard]] virtual LayerSettings settings() const = 0;
  /// After `build`.
  [[nodiscard]] virtual Operation operation() const = 0;
  /// A setting "p" that may change between steps, or null.
  [[nodiscard]] virtual double* tunable() { return nullptr; }
  [[nodiscard]] virtual bool is_relu() const { return false; }
  /// Has its passes on the CPU apply a ReLU to the input, if that is free. Returns whether they will.
  virtual bool absorb_relu() { return false; }
  /// Null unless it is one.
  [[nodiscard]] virtual const MaxPooling* max_pooling() const { return nullptr; }
  /// Has its passes on the CPU pool the output, if that is faster. Returns whether they will.
  virtual bool absorb(const MaxPooling& /*pooling*/) { return false; }
};

class BuiltInLoss : public Loss {
 public:
  [[nodiscard]] virtual formula::Loss formula() const = 0;
  /// Throws InputError if a target is out of range.
  virtual void check_targets(const Batch& /*batch*/, std::size_t /*outputs_per_sample*/) const {}
};

/// Where a layer stands in its network. Value 0 is the network's input, and value i + 1 the output of layer i.
struct Wiring {
  std::size_t input = 0;
  std::optional<std::size_t> addend{};
  std::size_t output_size = 0;
  Range weights{};
  Range statistics{};
};

struct Blueprint {
  struct Value {
    std::size_t size = 0;
    /// Whether any weights come before it.
    bool needs_gradient = false;
    std::size_t uses = 0;
  };

  struct Step {
    Operation operation;
    Wiring wiring;
    /// What it forks the pass's random numbers by.
    std::size_t layer = 0;
    std::size_t output = 0;
    /// Follows the operation, and the sum with any addend.
    formula::Activation activation{};
    /// It computes as in validation.
    bool is_frozen = false;
    /// It is left out of validation.
    bool is_auxiliary = false;
  };

  struct Output {
    std::size_t value = 0;
    formula::Loss loss{};
    std::string target{};
    float weight = 1;
    bool is_auxiliary = false;
  };

  /// The column that is value 0.
  std::string input{};
  /// Those of unfinished concatenations come after the layers'.
  std::vector<Value> values{};
  std::vector<Step> steps{};
  std::vector<Output> outputs{};
  /// Throws InputError if one is out of range, which a kernel could not report.
  std::function<void(const Batch&, bool is_training)> check_targets{};
};

/// Folds activations and sums into the steps before them, which saves their passes over memory.
Blueprint fused(Blueprint blueprint);

}  // namespace troupe
