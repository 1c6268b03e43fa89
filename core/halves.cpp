// Without branches or F16C, so that every vector width has them.

#include "core/halves.hpp"

#include <algorithm>

#include "core/vector_math.hpp"

namespace troupe {
namespace {

using Half [[gnu::may_alias]] = std::uint16_t;

constexpr std::uint32_t infinity = 0x7F800000;
constexpr std::uint32_t sign_bit = 0x80000000;

constexpr std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
constexpr float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }

// From the exponent's bias in fp16 to that in float32.
constexpr std::uint32_t rebias = (127U - 15U) << 23U;
constexpr std::uint32_t least_normal_fp16 = rebias + (1U << 23U);

constexpr std::uint32_t to_fp16(float value) {
  const std::uint32_t size = bits_of(value) & ~sign_bit;
  // The last bit of one half is worth as much as a denormal's, so the addition rounds.
  const std::uint32_t denormal = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
  const std::uint32_t normal = std::min((size - rebias + 0xFFF + ((size >> 13U) & 1U)) >> 13U, 0x7C00U);
  const std::uint32_t number = size < least_normal_fp16 ? denormal : normal;
  return ((bits_of(value) & sign_bit) >> 16U) | (size > infinity ? 0x7E00 : number);
}

constexpr float from_fp16(std::uint32_t half) {
  const std::uint32_t size = half & 0x7FFFU;
  const std::uint32_t denormal = bits_of(float_of(bits_of(0.5F) + size) - 0.5F);
  const std::uint32_t normal = (size << 13U) + (size >= 0x7C00 ? 2 * rebias : rebias);
  return float_of(((half << 16U) & sign_bit) | (size < 0x400 ? denormal : normal));
}

}  // namespace

TROUPE_VECTORIZED void round_to(Compression type, const float* values, std::span<float> rounded) {
  if (type == Compression::fp16) {
    for (std::size_t i = 0; i < rounded.size(); ++i) rounded[i] = from_fp16(to_fp16(values[i]));
  } else {
    for (std::size_t i = 0; i < rounded.size(); ++i) rounded[i] = from_bf16(to_bf16(values[i]));
  }
}

TROUPE_VECTORIZED void pack_halves(Compression type, std::span<const float> values, void* packed, std::size_t offset) {
  Half* halves = static_cast<Half*>(packed) + offset;
  if (type == Compression::fp16) {
    for (std::size_t i = 0; i < values.size(); ++i) halves[i] = static_cast<std::uint16_t>(to_fp16(values[i]));
  } else {
    for (std::size_t i = 0; i < values.size(); ++i) halves[i] = static_cast<std::uint16_t>(to_bf16(values[i]));
  }
}

TROUPE_VECTORIZED void unpack_halves(Compression type, const void* packed, std::size_t offset,
                                     std::span<float> values) {
  const Half* halves = static_cast<const Half*>(packed) + offset;
  if (type == Compression::fp16) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = from_fp16(halves[i]);
  } else {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(halves[i]);
  }
}

}  // namespace troupe
