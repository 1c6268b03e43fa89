#include "actors/tree.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/vector_math.hpp"
#include "models/card.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr std::size_t block_size = 2048;

Range portions_of(std::span<const Term> terms) { return {terms.front().portions.begin, terms.back().portions.end}; }

/// The terms under a subtree's two children.
std::pair<std::span<const Term>, std::span<const Term>> children(std::span<const Term> terms) {
  const Range all = portions_of(terms);
  const std::uint64_t middle = all.begin + (std::bit_ceil(all.size()) / 2);
  const auto left = std::ranges::count_if(terms, [&](const Term& term) { return term.portions.begin < middle; });
  if (std::cmp_equal(left, terms.size())) throw Error("a sum of portions does not follow the tree");
  return {terms.first(left), terms.subspan(left)};
}

/// Returns the sum of one block: in `scratch`, or where it lies if there is only one term.
const float* sum_block(std::span<const Term> terms, std::size_t offset, std::span<float> scratch) {
  if (terms.size() == 1) return terms[0].gradient.data() + offset;
  const auto [left, right] = children(terms);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): it is written before it is read
  std::array<float, block_size> right_scratch;
  add(sum_block(left, offset, scratch), sum_block(right, offset, std::span(right_scratch).first(scratch.size())),
      scratch);
  return scratch.data();
}

void add_tallies(Term& left, const Term& right) {
  left.portions.end = right.portions.end;
  left.training += right.training;
  left.scoring += right.scoring;
}

}  // namespace

bool is_subtree(Range portions, std::uint64_t total) {
  const std::uint64_t width = std::bit_ceil(portions.size());
  return portions.begin % width == 0 && (portions.size() == width || portions.end == total);
}

void put_in_order(std::vector<Term>& terms, Range portions) {
  std::ranges::sort(terms, {}, [](const Term& term) { return term.portions.begin; });
  std::uint64_t next = portions.begin;
  for (const Term& term : terms) {
    if (term.portions.begin != next || term.portions.end <= next)
      throw Error("a portion was computed twice, or not at all");
    next = term.portions.end;
  }
  if (next != portions.end) throw Error("a portion was not computed");
}

std::vector<std::span<const Term>> largest_subtrees(std::span<const Term> terms, std::uint64_t total) {
  std::vector<std::span<const Term>> groups;
  while (!terms.empty()) {
    std::size_t count = terms.size();
    while (count > 1 && !is_subtree(portions_of(terms.first(count)), total)) --count;
    groups.push_back(terms.first(count));
    terms = terms.subspan(count);
  }
  return groups;
}

void merge(Term& left, const Term& right, Card* card) {
  // A member that threw gave no gradient.
  if (left.gradient.empty() || right.gradient.empty()) {
    left.gradient = {};
  } else if (right.gradient.mirror() != nullptr) {
    card->add(left.gradient, right.gradient);
  } else {
    add(left.gradient.data(), right.gradient.data(), left.gradient.span());
  }
  add_tallies(left, right);
}

void push_and_merge(std::vector<Term>& stack, Term term, std::uint64_t total, Card* card) {
  stack.push_back(std::move(term));
  while (stack.size() > 1 && is_subtree(portions_of(std::span(stack).last(2)), total)) {
    merge(stack[stack.size() - 2], stack.back(), card);
    stack.pop_back();
  }
}

Term sum_tallies(std::span<const Term> terms) {
  if (terms.size() == 1)
    return {.portions = terms[0].portions, .training = terms[0].training, .scoring = terms[0].scoring};
  const auto [left, right] = children(terms);
  Term sum = sum_tallies(left);
  add_tallies(sum, sum_tallies(right));
  return sum;
}

void sum_gradients(std::span<const Term> terms, std::size_t offset, std::span<float> sum) {
  for (std::size_t done = 0; done < sum.size(); done += block_size) {
    const std::span<float> block = sum.subspan(done, std::min(block_size, sum.size() - done));
    const float* result = sum_block(terms, offset + done, block);
    if (result != block.data()) std::copy_n(result, block.size(), block.data());
  }
}

}  // namespace troupe
