#include "models/blocks.hpp"

#include "core/tensors.hpp"

namespace troupe {

std::vector<Block> blocks_of(const std::vector<Tensor>& tensors, std::size_t most) {
  std::vector<Block> blocks;
  std::size_t begin = 0;
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const std::size_t end = begin + element_count(tensors[tensor].shape);
    for (; begin < end; begin = blocks.back().range.end)
      blocks.push_back({tensor, {begin, std::min(begin + most, end)}});
  }
  return blocks;
}

std::vector<Range> buckets_of(const std::vector<Tensor>& tensors, std::size_t least) {
  std::vector<Range> buckets;
  Range open{total_size(tensors), total_size(tensors)};
  for (std::size_t i = tensors.size(); i-- > 0;) {
    open.begin -= element_count(tensors[i].shape);
    if (open.size() == 0 || (open.size() < least && i > 0)) continue;
    buckets.push_back(open);
    open.end = open.begin;
  }
  return buckets;
}

}  // namespace troupe
