#pragma once

#include <cstdint>

#include "troupe/random.hpp"

namespace troupe {

/// The independent streams that follow from a job's seed. Their numbers are part of every job's result.
enum class Draw : std::uint8_t {
  first_weights = 1,
  order = 2,
  samples = 3,
  training = 4,
  scoring = 5,
  first_rows = 6,
  members = 7,
  selection = 8,
  noise = 9,
  method = 10,
};

inline Random random_for(std::uint64_t seed, Draw purpose) {
  return Random(seed).fork(static_cast<std::uint64_t>(purpose));
}

/// A random order of [0, size) that takes no memory, so any node can look up any position.
class Permutation {
 public:
  Permutation(std::uint64_t size, Random random);
  std::uint64_t operator()(std::uint64_t position) const;

 private:
  std::uint64_t size_;
  unsigned half_bits_;
  Random random_;
};

}  // namespace troupe
