#pragma once

// 16-bit floats, two to the room of one float. All round to the nearest, and ties to even.

#include <span>

#include "troupe/averaging.hpp"

namespace troupe {

constexpr std::size_t packed_size(std::size_t count) { return (count + 1) / 2; }

/// `rounded` may be `values`.
void round_to(Compression type, const float* values, std::span<float> rounded);
/// These take the values from the `offset`th on in `packed`.
void pack_halves(Compression type, std::span<const float> values, void* packed, std::size_t offset = 0);
void unpack_halves(Compression type, const void* packed, std::size_t offset, std::span<float> values);

}  // namespace troupe
