#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/floats.hpp"

namespace troupe {

/// Floats in one GPU's memory.
class CardMemory {
 public:
  virtual ~CardMemory() = default;

  /// For any thread, once the GPU has finished writing them.
  virtual void copy_to(std::span<float> host) const = 0;
};

/// The copies of one vector on a node's GPUs and in its own memory. Each is made when it is first needed.
struct Mirror {
  /// Each is set by its GPU's thread.
  std::vector<std::shared_ptr<CardMemory>> cards{};
  std::mutex host_mutex{};
  Floats host{};
};

}  // namespace troupe
