#pragma once

// What lets a graph serve weights that never change, without allocating or locking.

#include "core/append_only.hpp"
#include "models/cpu/tiles.hpp"

namespace troupe::cpu {

/// Copies of one model's tensors, in the orders in which kernels read them. Any number of threads may use it.
class FixedWeights {
 public:
  enum class Form : std::uint8_t { packed, packed_transpose, winograd };

  /// `write(room)` makes the copy, the first time that it is asked for.
  template <class Write>
  const float* copy_of(std::span<const float> tensor, Form form, const Write& write) {
    const Copy* found = copies_.find([&](const Copy& each) {
      return each.tensor.data() == tensor.data() && each.tensor.size() == tensor.size() && each.form == form;
    });
    if (found == nullptr) {
      Copy copy{tensor, form};
      write(copy.room);
      found = &copies_.add(std::move(copy));
    }
    return static_cast<const float*>(found->room.data());
  }

 private:
  struct Copy {
    std::span<const float> tensor;
    Form form;
    ScratchBuffer room{};
  };

  AppendOnly<Copy> copies_;
};

struct Serving {
  FixedWeights& weights;
  /// In place of the thread's own, which a new thread would have to allocate.
  Scratch& scratch;
};

}  // namespace troupe::cpu
