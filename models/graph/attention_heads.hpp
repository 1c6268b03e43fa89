#pragma once

#include <cstddef>
#include <cstdint>

namespace troupe::graph {

/// The sizes of an attention, and where its numbers lie. It is constexpr, so that a GPU's kernels can use it too.
struct Heads {
  enum class Part : std::uint8_t { query, key, value };

  std::size_t count = 1;
  std::size_t queries = 0;
  std::size_t keys = 0;
  /// Of one head's queries and keys, and of its values.
  std::size_t depth = 0;
  std::size_t value_depth = 0;
  /// What the products of queries and keys are multiplied by.
  float scale = 1;
  /// A query sees no key at a later position.
  bool is_causal = false;
  /// One input has each position's queries, keys and values side by side.
  bool is_packed = false;
  /// A mask has a number for each key, and may have them for each head or each query.
  bool masks_each_head = false;
  bool masks_each_query = false;

  /// From one position's row to the next.
  [[nodiscard]] constexpr std::size_t stride(Part part) const {
    if (is_packed) return count * ((2 * depth) + value_depth);
    return count * (part == Part::value ? value_depth : depth);
  }
  /// Where a head's first row begins in the part's input. `head` counts over all samples.
  [[nodiscard]] constexpr std::size_t first(Part part, std::size_t head) const {
    return (head / count * (part == Part::query ? queries : keys) * stride(part)) +
           (is_packed ? static_cast<std::size_t>(part) * count * depth : 0) +
           (head % count * (part == Part::value ? value_depth : depth));
  }
  [[nodiscard]] constexpr std::size_t output_stride() const { return count * value_depth; }
  [[nodiscard]] constexpr std::size_t first_output(std::size_t head) const {
    return (head / count * queries * output_stride()) + (head % count * value_depth);
  }

  [[nodiscard]] constexpr std::size_t keys_seen_by(std::size_t query) const {
    return is_causal && query < keys ? query + 1 : keys;
  }
  [[nodiscard]] constexpr std::size_t mask_size() const {
    return (masks_each_head ? count : 1) * (masks_each_query ? queries : 1) * keys;
  }
  /// `sample_stride` is 0 for a mask that all samples share.
  [[nodiscard]] constexpr std::size_t mask_row(std::size_t head, std::size_t query, std::size_t sample_stride) const {
    const std::size_t of_head = masks_each_head ? head % count : 0;
    return (head / count * sample_stride) + ((masks_each_query ? (of_head * queries) + query : of_head) * keys);
  }
};

}  // namespace troupe::graph
