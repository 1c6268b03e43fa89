#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <vector>

namespace troupe {

/// Lets a node's idle trainer threads help the busy ones. The shapes alone decide the order of a kernel's sums, and
/// any thread may run a tile, so the result does not depend on the number of threads. The pool starts none itself.
class TilePool {
 public:
  /// `wake` rouses the threads that are asleep.
  TilePool(std::size_t threads, std::function<void()> wake) : jobs_(threads), wake_(std::move(wake)) {}

  /// From now on, the calling thread offers its tiles in this pool, as thread `index`.
  void enter(std::size_t index);
  /// Runs one tile of another thread's, if there is one.
  bool help();
  [[nodiscard]] bool has_tiles() const;
  /// The threads of the caller's pool that have no task of their own, and so would take some of its tiles.
  static std::size_t idle_helpers();
  std::atomic<std::size_t> helpers = 0;
  /// A thread counts itself here before it looks at `has_tiles` and sleeps.
  std::atomic<int> sleepers = 0;

  /// Calls `run(context, tile)` for each tile, and returns when all are done. Outside a pool it is a plain loop.
  static void run(std::size_t tiles, void (*run)(const void*, std::size_t), const void* context);

 private:
  struct alignas(64) Job {
    /// The tiles that nobody has taken: the first in the low half, and the end in the high half.
    std::atomic<std::uint64_t> open = 0;
    std::atomic<std::size_t> done = 0;
    std::atomic<bool> is_in_use = false;
    void (*run)(const void*, std::size_t) = nullptr;
    const void* context = nullptr;
    std::atomic<bool> has_failed = false;
    std::exception_ptr failure;

    [[nodiscard]] bool has_tiles() const;
    /// The owner takes from the front and helpers from the back, so that each tends to find its data in its own cache.
    bool run_one(bool from_front);
  };

  std::vector<Job> jobs_;
  std::function<void()> wake_;
};

/// Calls `body(tile)` for each tile, on any of the pool's threads. Tiles must write to different memory.
template <class Body>
void for_each_tile(std::size_t tiles, const Body& body) {
  TilePool::run(tiles, [](const void* own, std::size_t tile) { (*static_cast<const Body*>(own))(tile); }, &body);
}

}  // namespace troupe
