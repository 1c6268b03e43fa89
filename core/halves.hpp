#pragma once

// 16-bit floats, two to the room of one float. All round to the nearest, and ties to even.

#include <bit>
#include <cstdint>
#include <span>

#include "troupe/averaging.hpp"

namespace troupe {

constexpr std::size_t packed_size(std::size_t count) { return (count + 1) / 2; }

/// Every NaN stays one.
constexpr std::uint32_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return ((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC00000U : bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
}

constexpr float from_bf16(std::uint32_t half) { return std::bit_cast<float>(half << 16U); }

/// `rounded` may be `values`.
void round_to(Compression type, const float* values, std::span<float> rounded);
/// These take the values from the `offset`th on in `packed`.
void pack_halves(Compression type, std::span<const float> values, void* packed, std::size_t offset = 0);
void unpack_halves(Compression type, const void* packed, std::size_t offset, std::span<float> values);

}  // namespace troupe
