#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace troupe {

constexpr std::uint64_t divide_up(std::uint64_t count, std::uint64_t size) {
  return (count / size) + (count % size == 0 ? 0 : 1);
}

constexpr std::uint64_t round_up(std::uint64_t count, std::uint64_t unit) { return divide_up(count, unit) * unit; }

/// From `begin` up to, but without, `end`.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
  /// The `index`th of `parts` nearly equal parts.
  [[nodiscard]] Range part(std::uint64_t index, std::uint64_t parts) const {
    const auto edge = [&](std::uint64_t i) { return begin + (i * (size() / parts)) + std::min(i, size() % parts); };
    return {edge(index), edge(index + 1)};
  }
  /// This range of a vector, or nothing if there is no vector.
  template <class Number>
  [[nodiscard]] std::span<Number> of(std::span<Number> whole) const {
    return whole.empty() ? whole : whole.subspan(begin, size());
  }
  bool operator==(const Range&) const = default;
  void serialize(auto& archive) { archive(begin, end); }
};

}  // namespace troupe
