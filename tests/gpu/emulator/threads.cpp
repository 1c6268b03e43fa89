// A block's threads run one after another. One that must wait for others keeps its stack, as a fiber.

#include <pmmintrin.h>

#include <array>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "tests/gpu/emulator/cuda.hpp"

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier)
dim3 threadIdx, blockIdx, blockDim, gridDim;
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

namespace {

using boost::context::fiber;
constexpr unsigned warp_size = 32;

struct Barrier {
  unsigned arrived = 0;
  unsigned round = 0;
};

struct Warp {
  Barrier barrier;
  /// By the parity of the round, since the first to go on may give its next value at once.
  std::array<std::array<double, warp_size>, 2> values{};
};

class Block {
 public:
  void run(const std::function<void()>& thread) {
    thread_ = &thread;
    threads_ = blockDim.x * blockDim.y;
    started_ = 0;
    all_ = {};
    warps_.assign((threads_ + warp_size - 1) / warp_size, {});
    while (started_ < threads_) resume(take_fiber());
    for (std::size_t stalled = 0; !waiting_.empty();) {
      const unsigned before = arrivals_;
      fiber next = std::move(waiting_.front());
      waiting_.pop_front();
      resume(std::move(next));
      stalled = is_waiting_ && arrivals_ == before ? stalled + 1 : 0;
      if (stalled <= threads_) continue;
      std::fputs("a kernel's threads wait for others that have ended\n", stderr);
      std::abort();
    }
  }

  void wait_for_block() { wait(all_, threads_); }

  double exchange(double value, unsigned source) {
    const unsigned own = (threadIdx.y * blockDim.x) + threadIdx.x;
    Warp& warp = warps_[own / warp_size];
    auto& values = warp.values.at(warp.barrier.round % 2);
    values.at(own % warp_size) = value;
    wait(warp.barrier, warp_size);
    return values.at(source);
  }

 private:
  /// A fiber runs threads until one of them waits. It never ends, so that the sanitizer's view of its stack stays
  /// right.
  fiber take_fiber() {
    if (spare_.empty()) {
      return {std::allocator_arg, boost::context::fixedsize_stack(64U << 10U), [this](fiber&& scheduler) -> fiber {
                for (scheduler_ = std::move(scheduler);; pause(false)) {
                  while (started_ < threads_) {
                    threadIdx = {started_ % blockDim.x, started_ / blockDim.x};
                    ++started_;
                    (*thread_)();
                  }
                }
              }};
    }
    fiber taken = std::move(spare_.back());
    spare_.pop_back();
    return taken;
  }

  void resume(fiber next) {
    fiber paused = std::move(next).resume();
    is_waiting_ ? waiting_.push_back(std::move(paused)) : spare_.push_back(std::move(paused));
  }

  void pause(bool is_waiting) {
    is_waiting_ = is_waiting;
    scheduler_ = std::move(scheduler_).resume();
  }

  void wait(Barrier& barrier, unsigned threads) {
    const dim3 own = threadIdx;
    const unsigned round = barrier.round;
    ++arrivals_;
    if (++barrier.arrived == threads) barrier = {0, round + 1};
    while (barrier.round == round) pause(true);
    threadIdx = own;
  }

  const std::function<void()>* thread_ = nullptr;
  unsigned threads_ = 0;
  unsigned started_ = 0;
  unsigned arrivals_ = 0;
  Barrier all_;
  std::vector<Warp> warps_;
  fiber scheduler_;
  /// Of the fiber that paused last.
  bool is_waiting_ = false;
  std::deque<fiber> waiting_;
  std::vector<fiber> spare_;
};

/// Never destroyed, as that would unwind its fibers.
Block& running_block() {
  static auto* block = new Block;
  return *block;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming,bugprone-reserved-identifier)
void __syncthreads() { running_block().wait_for_block(); }

double exchange_in_warp(double value, unsigned source) { return running_block().exchange(value, source); }

void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  gridDim = grid;
  blockDim = block;
  // The kernels are compiled to flush denormals. Each fiber has a control word of its own.
  const auto flushing = [&] {
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
    thread();
  };
  // From the last block to the first, since a kernel must not depend on their order.
  for (unsigned i = grid.x * grid.y; i-- > 0;) {
    blockIdx = {i % grid.x, i / grid.x};
    running_block().run(flushing);
  }
}

// The sanitizer would keep such frames apart for each thread, but a kernel's fibers move between threads.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer calls it by this name
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "detect_stack_use_after_return=0";
}
