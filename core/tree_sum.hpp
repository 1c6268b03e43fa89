#pragma once

#include <array>
#include <cstddef>

namespace troupe {

/// Sums terms along the fixed binary tree: 0+1, 2+3, (0+1)+(2+3), and so on. The caller keeps a stack of partial sums,
/// of at most `bit_width(count)` levels, whose level 0 ends as the total. `compute(term, level)` writes a term to a
/// level, and `add(level)` adds the level above to that one.
template <class Compute, class Add>
void sum_along_tree(std::size_t count, const Compute& compute, const Add& add) {
  std::size_t levels = 0;
  for (std::size_t term = 0; term < count; ++term) {
    compute(term, levels++);
    for (std::size_t done = term + 1; levels > 1 && (done % 2 == 0 || term + 1 == count); done /= 2) add(--levels - 1);
  }
}

/// The same for the numbers `term(0)`, `term(1)` and so on.
template <class Term>
double sum_along_tree(std::size_t count, const Term& term) {
  std::array<double, 64> levels{};
  sum_along_tree(
      count, [&](std::size_t index, std::size_t level) { levels.at(level) = term(index); },
      [&](std::size_t level) { levels.at(level) += levels.at(level + 1); });
  return levels[0];
}

}  // namespace troupe
