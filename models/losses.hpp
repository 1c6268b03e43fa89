#pragma once

#include <optional>

#include "models/formulas.hpp"
#include "troupe/loss.hpp"
#include "troupe/model.hpp"

namespace troupe {

class BuiltInLoss : public Loss {
 public:
  [[nodiscard]] virtual formula::Loss formula() const = 0;
  /// Throws InputError if a value in that column is out of range, which a kernel could not report.
  virtual void check_targets(const Batch& /*batch*/, std::string_view /*column*/, std::size_t /*classes*/) const {}
  /// Only of a cross entropy.
  [[nodiscard]] virtual std::optional<CrossEntropyOptions> class_options() const { return std::nullopt; }

  void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
               std::span<float> gradient) const final;
};

}  // namespace troupe
