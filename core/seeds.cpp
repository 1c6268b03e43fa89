#include "core/seeds.hpp"

#include <algorithm>
#include <bit>

namespace troupe {

// Halves narrower than 4 bits would give only some of the orders of a tiny data set.
Permutation::Permutation(std::uint64_t size, Random random)
    : size_(size),
      half_bits_(std::max(4U, (static_cast<unsigned>(std::bit_width(size - 1)) + 1) / 2)),
      random_(random) {}

// A Feistel network permutes a power of four; applying it until the value is in range permutes [0, size).
std::uint64_t Permutation::operator()(std::uint64_t position) const {
  constexpr std::uint64_t rounds = 6;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
  while (true) {
    std::uint64_t left = position >> half_bits_;
    std::uint64_t right = position & mask;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      left ^= random_.fork((right * rounds) + round)() & mask;
      std::swap(left, right);
    }
    position = (left << half_bits_) | right;
    if (position < size_) return position;
  }
}

}  // namespace troupe
