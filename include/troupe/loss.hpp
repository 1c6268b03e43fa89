#pragma once

#include <memory>
#include <span>
#include <string>

#include "troupe/batch.hpp"
#include "troupe/metric.hpp"

namespace troupe {

/// Scores a network's outputs. Several threads call it at once.
class TROUPE_API Loss {
 public:
  virtual ~Loss() = default;

  /// Writes each sample's loss, and its derivative by each output. The network applies sample weights.
  virtual void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
                       std::span<float> gradient) const = 0;

  [[nodiscard]] virtual std::string name() const { return "custom"; }
  /// Throws InputError if the data does not suit outputs of that shape.
  virtual void check(const Shape& /*output*/, const Schema& /*schema*/) const {}
  /// What is reported beside the loss.
  [[nodiscard]] virtual Metrics metrics() const { return {}; }
};

/// Which dimension of a sample's outputs has the classes, if there are several.
enum class ClassAxis : std::uint8_t {
  /// Last for a sequence, and first for an image.
  usual,
  first,
  last,
};

struct CrossEntropyOptions {
  /// Such a label counts for nothing.
  std::int64_t ignore_label = -100;
  ClassAxis class_axis = ClassAxis::usual;
};

/// Softmax over the outputs; the target is a class, counted from 0. Reports accuracy. For outputs of a sequence or an
/// image, each position has a target, and the loss is the mean over those of the batch that are not ignored.
TROUPE_API std::shared_ptr<const Loss> cross_entropy();
TROUPE_API std::shared_ptr<const Loss> cross_entropy(CrossEntropyOptions options);
/// Outputs are logits, and each has a target in 0..1. Reports accuracy and auc.
TROUPE_API std::shared_ptr<const Loss> logistic();
/// The mean of the outputs' squared errors.
TROUPE_API std::shared_ptr<const Loss> mse();

}  // namespace troupe
