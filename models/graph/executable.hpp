#pragma once

#include <functional>
#include <span>

#include "core/range.hpp"
#include "troupe/model.hpp"

namespace troupe::cpu {
struct Serving;
}

namespace troupe::graph {

/// What one run of a graph works on. Pointers are to the memory of the device that runs it.
struct Bindings {
  /// For the hyperparameters and the stop token, and for what a host's layer or loss may read.
  const Pass& pass;
  /// The samples of each portion. A run over several gives the bits that their own runs would add up to, along the
  /// summation tree. Only the CPU takes several.
  std::span<const Range> portions;
  /// For each portion.
  const Random* random = nullptr;
  std::span<const void* const> inputs{};
  const float* weights = nullptr;
  float* gradient = nullptr;
  /// Zeroed: `Graph::statistics` sums for each portion.
  double* statistics = nullptr;
  /// Hears `Node::completes`, unless it is null.
  const std::function<void(std::size_t)>* complete = nullptr;
  /// Only for the CPU, if the weights never change.
  const cpu::Serving* serving = nullptr;

  [[nodiscard]] std::size_t samples() const { return portions.back().end; }
};

/// A lowered graph with a device's kernels and buffers, for one thread at a time.
class Executable {
 public:
  virtual ~Executable() = default;

  /// It allocates only for more samples than it has had before.
  virtual void run(const Bindings& bindings) = 0;
  /// Where one of `Graph::results` lies, from a run until the next.
  [[nodiscard]] virtual const void* result(std::size_t index) const = 0;
};

}  // namespace troupe::graph
