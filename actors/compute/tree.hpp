#pragma once

// Portions are summed along one fixed binary tree, wherever they were computed: 0+1, 2+3, (0+1)+(2+3), and so on.
// Float addition is not associative, so this is what makes a step's bits independent of the cluster.

#include <span>
#include <vector>

#include "actors/compute/work.hpp"

namespace troupe {

class Device;

/// Whether the portions are those under one node of the tree over `total` portions.
bool is_subtree(Range portions, std::uint64_t total);

/// Sorts the terms. Throws unless they cover `portions` exactly once.
void put_in_order(std::vector<PartialSum>& terms, Range portions);

/// Groups consecutive terms into as few subtrees as possible.
std::vector<std::span<const PartialSum>> largest_subtrees(std::span<const PartialSum> terms, std::uint64_t total);

/// Adds a term into the one before it. A trainer has computed both on the device, or else they are in the host's
/// memory.
void merge(PartialSum& left, const PartialSum& right, const Device* device, std::uint32_t trainer);

/// Appends a term, and adds it into those before it as far as they are its neighbours and complete a subtree.
void push_and_merge(std::vector<PartialSum>& stack, PartialSum term, std::uint64_t total,
                    const Device* device = nullptr, std::uint32_t trainer = 0);

// These take the terms of one subtree, in order.

/// All of the sum but its gradient.
PartialSum sum_losses(std::span<const PartialSum> terms);
/// Writes the elements of the gradient's sum from `offset` on.
void sum_gradients(std::span<const PartialSum> terms, std::size_t offset, std::span<float> sum);
/// Writes a range of that sum, in the terms' 16 bits, to its place in `packed`.
void pack_sum(std::span<const PartialSum> terms, Range range, const Floats& packed);

/// Writes a range of the vector that the segments add up to.
void sum_segments(std::span<const Segment> segments, Range range, std::span<float> sum);

}  // namespace troupe
