#include "actors/compute/tree.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "actors/compute/device.hpp"
#include "core/halves.hpp"
#include "core/vector_math.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr std::size_t block_size = 2048;

Range portions_of(std::span<const PartialSum> terms) {
  return {terms.front().portions.begin, terms.back().portions.end};
}

/// The terms under a subtree's two children.
std::pair<std::span<const PartialSum>, std::span<const PartialSum>> children(std::span<const PartialSum> terms) {
  const Range all = portions_of(terms);
  const std::uint64_t middle = all.begin + (std::bit_ceil(all.size()) / 2);
  const auto left = std::ranges::count_if(terms, [&](const PartialSum& term) { return term.portions.begin < middle; });
  if (std::cmp_equal(left, terms.size())) throw Error("a sum of portions does not follow the tree");
  return {terms.first(left), terms.subspan(left)};
}

/// Returns the sum of one block: in `scratch`, or where it lies if that is what it is.
const float* sum_block(std::span<const PartialSum> terms, std::size_t offset, std::span<float> scratch) {
  const PartialSum& first = terms[0];
  const float* sum = scratch.data();
  if (terms.size() > 1) {
    const auto [left, right] = children(terms);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): it is written before it is read
    std::array<float, block_size> right_scratch;
    add(sum_block(left, offset, scratch), sum_block(right, offset, std::span(right_scratch).first(scratch.size())),
        scratch);
  } else if (first.is_packed) {
    unpack_halves(first.rounding, first.gradient.data(), offset, scratch);
    return sum;
  } else {
    sum = first.gradient.data() + offset;
  }
  if (first.rounding == Compression::none) return sum;
  round_to(first.rounding, sum, scratch);
  return scratch.data();
}

void add_losses(PartialSum& left, const PartialSum& right) {
  left.portions.end = right.portions.end;
  left.training += right.training;
  left.scoring += right.scoring;
  left.experience.insert(left.experience.end(), right.experience.begin(), right.experience.end());
}

}  // namespace

bool is_subtree(Range portions, std::uint64_t total) {
  const std::uint64_t width = std::bit_ceil(portions.size());
  return portions.begin % width == 0 && (portions.size() == width || portions.end == total);
}

void put_in_order(std::vector<PartialSum>& terms, Range portions) {
  std::ranges::sort(terms, {}, [](const PartialSum& term) { return term.portions.begin; });
  std::uint64_t next = portions.begin;
  for (const PartialSum& term : terms) {
    if (term.portions.begin != next || term.portions.end <= next)
      throw Error("a portion was computed twice, or not at all");
    next = term.portions.end;
  }
  if (next != portions.end) throw Error("a portion was not computed");
}

std::vector<std::span<const PartialSum>> largest_subtrees(std::span<const PartialSum> terms, std::uint64_t total) {
  std::vector<std::span<const PartialSum>> groups;
  while (!terms.empty()) {
    std::size_t count = terms.size();
    while (count > 1 && !is_subtree(portions_of(terms.first(count)), total)) --count;
    groups.push_back(terms.first(count));
    terms = terms.subspan(count);
  }
  return groups;
}

void merge(PartialSum& left, const PartialSum& right, const Device* device, std::uint32_t trainer) {
  // A member that threw gave no gradient.
  if (left.gradient.empty() || right.gradient.empty()) {
    left.gradient = {};
  } else if (left.rounding != Compression::none) {
    const std::array both = {PartialSum{{0, 1}, left.gradient, {}, {}, left.rounding},
                             PartialSum{{1, 2}, right.gradient, {}, {}, left.rounding}};
    sum_gradients(both, 0, left.gradient.span());
  } else if (right.gradient.is_on_host()) {
    add(left.gradient.data(), right.gradient.data(), left.gradient.span());
  } else {
    device->add(trainer, left.gradient, right.gradient);
  }
  add_losses(left, right);
}

void push_and_merge(std::vector<PartialSum>& stack, PartialSum term, std::uint64_t total, const Device* device,
                    std::uint32_t trainer) {
  stack.push_back(std::move(term));
  while (stack.size() > 1 && stack[stack.size() - 2].portions.end == stack.back().portions.begin &&
         is_subtree(portions_of(std::span(stack).last(2)), total)) {
    merge(stack[stack.size() - 2], stack.back(), device, trainer);
    stack.pop_back();
  }
}

PartialSum sum_losses(std::span<const PartialSum> terms) {
  if (terms.size() == 1)
    return {.portions = terms[0].portions,
            .training = terms[0].training,
            .scoring = terms[0].scoring,
            .experience = terms[0].experience};
  const auto [left, right] = children(terms);
  PartialSum sum = sum_losses(left);
  add_losses(sum, sum_losses(right));
  return sum;
}

void sum_gradients(std::span<const PartialSum> terms, std::size_t offset, std::span<float> sum) {
  for (std::size_t done = 0; done < sum.size(); done += block_size) {
    const std::span<float> block = sum.subspan(done, std::min(block_size, sum.size() - done));
    const float* result = sum_block(terms, offset + done, block);
    if (result != block.data()) std::copy_n(result, block.size(), block.data());
  }
}

void pack_sum(std::span<const PartialSum> terms, Range range, const Floats& packed) {
  std::array<float, block_size> scratch{};
  for (std::size_t offset = range.begin; offset < range.end; offset += block_size) {
    const std::size_t size = std::min(block_size, range.end - offset);
    pack_halves(terms[0].rounding, {sum_block(terms, offset, std::span(scratch).first(size)), size}, packed.data(),
                offset);
  }
}

void sum_segments(std::span<const Segment> segments, Range range, std::span<float> sum) {
  for (const Segment& segment : segments) {
    const std::size_t begin = std::max(range.begin, segment.range.begin);
    const std::size_t end = std::min(range.end, segment.range.end);
    if (begin < end)
      sum_gradients(segment.terms, begin - segment.range.begin, sum.subspan(begin - range.begin, end - begin));
  }
}

}  // namespace troupe
