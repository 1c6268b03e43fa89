#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>

#include "actors/runtime/context.hpp"
#include "core/tile_pool.hpp"

namespace troupe {

/// A thread that runs tasks in order. Every task is reported exactly once, even one that never returns.
class Worker {
 public:
  struct Item {
    TaskKind kind = TaskKind::compute;
    std::function<void()> work{};
    std::function<void(const TaskOutcome&)> report{};
  };

  struct Running {
    TaskKind kind;
    Time since;
  };

  /// Between its tasks, it helps with the tiles of a pool, unless that is null.
  Worker(WorkerId id, ThreadStarter threads, std::stop_token stop, TilePool* tiles);
  /// Waits for every thread, also for those that were given up on.
  ~Worker();

  void push(Item item);
  /// If it is asleep, it looks for tiles again.
  void wake();
  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] std::optional<Running> running() const;
  /// Reports the task that began at `since` as failed, if it is still running, and goes on with a new thread.
  void give_up_on(Time since, const std::string& error);

  /// Drops the tasks that are waiting, and lets the thread end.
  void quit();
  /// After `quit`. Returns whether no thread that was given up on is still running.
  bool join();

 private:
  void start_thread();
  void serve(std::uint64_t generation);
  void wait_for_work(std::unique_lock<std::mutex>& lock);
  [[nodiscard]] TaskOutcome perform(const Item& item) const;

  WorkerId id_;
  ThreadStarter threads_;
  std::stop_token stop_;
  TilePool* tiles_;

  mutable std::mutex mutex_;
  std::condition_variable signal_;
  std::deque<Item> urgent_;
  std::deque<Item> prefetches_;
  std::atomic<bool> has_news_ = false;
  bool quitting_ = false;
  std::optional<Running> running_;
  std::function<void(const TaskOutcome&)> report_;
  std::uint64_t generation_ = 0;
  std::size_t stuck_threads_ = 0;

  std::list<std::jthread> given_up_;
  std::jthread thread_;
};

}  // namespace troupe
