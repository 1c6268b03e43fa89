#pragma once

#include <cstdint>
#include <limits>

#include "troupe/export.hpp"

namespace troupe {

/// Random numbers that follow from a seed alone (SplitMix64). Usable with the distributions of <random>.
class TROUPE_API Random {
 public:
  using result_type = std::uint64_t;

  explicit constexpr Random(std::uint64_t seed = 0) : state_(mix(seed)) {}

  /// An independent generator named by `key`. This one does not advance.
  [[nodiscard]] constexpr Random fork(std::uint64_t key) const { return Random(state_ ^ mix(key + increment)); }

  /// This generator as it will be after so many draws, for threads that each want one of them.
  [[nodiscard]] constexpr Random after(std::uint64_t draws) const {
    Random later = *this;
    later.state_ += draws * increment;
    return later;
  }

  constexpr result_type operator()() { return mix(state_ += increment); }

  /// Uniform in [low, high).
  constexpr float uniform(float low = 0, float high = 1) {
    return low + ((high - low) * (static_cast<float>((*this)() >> 40U) * 0x1p-24F));
  }
  /// Normal, with mean 0 and deviation 1.
  float normal();
  /// Uniform in [0, bound).
  std::uint64_t below(std::uint64_t bound);

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }

 private:
  static constexpr std::uint64_t increment = 0x9E3779B97F4A7C15;

  static constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27U)) * 0x94D049BB133111EB;
    return x ^ (x >> 31U);
  }

  std::uint64_t state_;
};

}  // namespace troupe
