#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "troupe/batch.hpp"
#include "troupe/metric.hpp"
#include "troupe/random.hpp"
#include "troupe/weights.hpp"

namespace troupe {

/// What makes a job the job that it is, by key. Nodes compare settings, and so does a resumed run.
using Settings = std::map<std::string, std::string>;

/// Named numbers that may change during a run.
using Hyperparameters = std::map<std::string, double>;

/// The least precision that built-in layers may compute in. Weights, gradients and optimizer state are always float32.
enum class Precision : std::uint8_t {
  float32,
  /// On a GPU, matrix products and convolutions round their inputs to 11 significant bits.
  tf32,
  /// They round them to 8, on a GPU or on a processor with bf16 instructions. A GPU also stores activations so.
  bf16,
};

/// How a classifier's outputs line up with its labels. A sample may have many labels: one for each position of a
/// sequence or an image. Metrics then see each position as a sample.
struct ClassOutputs {
  std::size_t classes = 0;
  /// Each position's scores lie together. Otherwise each class's do, as in an image.
  bool are_last = true;
  /// A position with this label is left out of the loss and the metrics.
  double ignored = -100;
  std::string target = "target";
};

struct ModelSpec {
  std::vector<Tensor> tensors{};
  Metrics metrics{};
  /// How many sums a training pass collects for `Model::update_state`.
  std::size_t statistics = 0;
  /// Set it if `Model::gradient` writes every element, to save the zeroing.
  bool overwrites_gradient = false;
  /// Whatever else changes the model's arithmetic.
  Settings settings{};
  /// A model with tables needs the parameter server, and `Model::name_keys`.
  std::vector<Table> tables{};
  /// The records that can stop a run or rank a population, and for each whether higher is better. In training, the
  /// mean of the record NAME is reported as "train_NAME".
  std::map<std::string, bool> scores{};
  /// Parts that not every portion uses. The policy NAME has the tensors whose names begin with "NAME.".
  std::vector<std::string> policies{};
  /// For a built-in model, the JSON from which it can be built again. It is saved with the weights.
  std::string architecture{};
  /// The fewest samples that a portion can learn from: 2 with a batch norm over one value for each channel.
  std::size_t smallest_portion = 1;
  /// With it, a sample weighs only the share of its labels that are not ignored.
  std::optional<ClassOutputs> class_outputs{};
  /// Lines that a run logs at its start, such as what was made of an ONNX file.
  std::vector<std::string> remarks{};
};

/// The rows that a batch needs of one table.
struct Rows {
  std::size_t width = 0;
  /// For each key that the model named, the number of its row here. Equal keys share a row.
  std::span<const std::uint32_t> numbers{};
  const float* weights = nullptr;
  float* gradients = nullptr;

  /// The row of the `i`th key that the model named.
  [[nodiscard]] std::span<const float> operator[](std::size_t i) const {
    return {weights + (numbers[i] * width), width};
  }
  /// Where `Model::gradient` adds that row's gradient.
  [[nodiscard]] std::span<float> gradient(std::size_t i) const { return {gradients + (numbers[i] * width), width}; }
};

/// One call of a model, on one portion of a batch.
struct Pass {
  std::span<const float> weights;
  const Batch& batch;
  /// True when the gradient will be applied: the time for dropout and batch statistics.
  bool training = false;
  std::uint64_t step = 0;
  /// Follows from the seed, the step and the portion. Draw from nothing else, and results will repeat.
  Random random{};
  /// Requested when the run is ending. A long call should then return or throw; its result is not used.
  std::stop_token stop{};
  Hyperparameters hyperparameters{};
  /// For each of the model's tables.
  std::span<const Rows> rows{};
  Precision precision = Precision::float32;

  /// What this portion counts for in the mean. It starts as the sum of the samples' weights;
  /// a model that makes its own data may change it.
  double weight = 0;
  /// Zeroed sums for untrained state, when training.
  std::span<double> statistics{};
  /// For `score` and `predict` to fill, one sample after another. Metrics read it.
  std::vector<float> outputs{};
  /// For counters and statistics, which are merged over all portions: `pass.records["return"].add(9)`.
  Records records{};
  /// As `weight`, for each of the model's policies. One that no portion counts for is left as it is by the step.
  std::map<std::string, double> policy_weights{};
};

/// Each trainer has a model of its own, which it makes, calls and destroys on one thread. The weights are the
/// runtime's: a model keeps nothing between calls that changes a result.
class TROUPE_API Model {
 public:
  virtual ~Model() = default;

  [[nodiscard]] virtual ModelSpec spec() const = 0;
  /// Returns the loss *summed* over the batch, and adds that sum's gradient to `gradient`, which arrives zeroed.
  /// The runtime divides by the weight of the whole batch.
  virtual double gradient(Pass& pass, std::span<float> gradient) = 0;

  /// Is called in place of `gradient` when sending can overlap the backward pass. `complete(n)` says that the elements
  /// from n on are final: other threads then read them.
  virtual double gradient_in_stages(Pass& pass, std::span<float> result,
                                    const std::function<void(std::size_t)>& /*complete*/) {
    return gradient(pass, result);
  }
  /// Comes before any other call if the model is for saved weights, so that it can read them as they were meant.
  virtual void prepare_for(const Notes& /*saved*/) {}
  /// Sets the first weights, which arrive zeroed.
  virtual void initialize(std::span<float> /*weights*/, Random& /*random*/) const {}
  /// Throws InputError if the model cannot train on such data.
  virtual void check(const Schema& /*schema*/) const {}
  /// Appends to `keys[t]` the keys that the batch needs of table t, in any order and with any repeats.
  /// Several threads call it at once.
  virtual void name_keys(const Batch& batch, std::span<std::vector<std::uint64_t>> keys) const;
  /// Returns the summed loss, and fills `pass.outputs` if there are metrics. The default calls `gradient`.
  virtual double score(Pass& pass);
  /// Fills `pass.outputs` from a batch that may lack targets.
  virtual void predict(Pass& pass);
  /// Updates the untrained tensors after a step, from the statistics summed over all portions.
  virtual void update_state(std::span<float> /*weights*/, std::span<const double> /*statistics*/) const {}
};

using ModelFactory = std::function<std::unique_ptr<Model>()>;

}  // namespace troupe
