#pragma once

// Classifiers whose samples have a label for each position, some of which are ignored.

#include <functional>

#include "core/range.hpp"
#include "troupe/loss.hpp"
#include "troupe/model.hpp"

namespace troupe {

ClassOutputs class_outputs_of(const Shape& output, const CrossEntropyOptions& options);

/// Where one position's score for each class lies among a batch's outputs.
struct ScoresAt {
  std::size_t first;
  std::size_t stride;

  std::size_t operator[](std::size_t number) const { return first + (number * stride); }
};

/// `row` counts the positions of all samples.
inline ScoresAt scores_at(const ClassOutputs& layout, std::size_t positions, std::size_t row) {
  if (layout.are_last) return {row * layout.classes, 1};
  return {(row / positions * positions * layout.classes) + (row % positions), positions};
}

/// What those samples count for in a mean. Throws InputError if one's weight is negative.
double weight_of(const std::optional<ClassOutputs>& layout, const Batch& batch, Range samples);

/// Calls `use` with a sample for each position that is not ignored, unless there is none.
void with_counted_positions(const std::optional<ClassOutputs>& layout, std::span<const float> outputs,
                            const Batch& batch, const std::function<void(std::span<const float>, const Batch&)>& use);

}  // namespace troupe
