#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace troupe {

template <class Value>
struct CacheLineAllocator {
  using value_type = Value;
  static constexpr std::align_val_t line{64};

  Value* allocate(std::size_t count) { return static_cast<Value*>(::operator new(count * sizeof(Value), line)); }
  void deallocate(Value* values, std::size_t /*count*/) { ::operator delete(values, line); }
  bool operator==(const CacheLineAllocator&) const = default;
};

/// For the kernels' operands: a wide load that spans two cache lines counts as two.
using AlignedFloats = std::vector<float, CacheLineAllocator<float>>;

}  // namespace troupe
