#pragma once

// Threshold sharing's code: which entries of a residual have grown past the threshold, and in which direction.

#include <cstdint>
#include <span>
#include <vector>

namespace troupe {

struct Signs {
  float threshold = 0;
  /// Two bits for every entry, in place of a word for each that is sent: its index, doubled, plus 1 if it is negative.
  bool is_dense = false;
  std::vector<std::uint32_t> words{};

  /// Adds or subtracts the threshold. Throws if they are of a longer vector.
  void add_to(std::span<float> vector) const;
};

/// Takes what it sends off the residual, and moves the threshold for the next step. Only `trained` entries can be sent.
Signs take_signs(std::span<float> residual, std::size_t trained, float& threshold, std::uint64_t step);

}  // namespace troupe
