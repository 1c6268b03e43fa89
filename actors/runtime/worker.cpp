#include "actors/runtime/worker.hpp"

#include "troupe/error.hpp"

namespace troupe {

Worker::Worker(WorkerId id, ThreadStarter threads, std::stop_token stop, TilePool* tiles)
    : id_(id), threads_(std::move(threads)), stop_(std::move(stop)), tiles_(tiles) {
  start_thread();
}

Worker::~Worker() { quit(); }

void Worker::start_thread() {
  thread_ = threads_.start(id_.role, id_.index, [this, generation = generation_] { serve(generation); });
}

void Worker::push(Item item) {
  std::unique_lock lock(mutex_);
  (item.kind == TaskKind::prefetch ? prefetches_ : urgent_).push_back(std::move(item));
  lock.unlock();
  has_news_ = true;
  signal_.notify_one();
}

void Worker::wake() {
  // Without the lock, this could come between its look at the tiles and its sleep.
  {
    const std::scoped_lock lock(mutex_);
  }
  signal_.notify_one();
}

bool Worker::is_idle() const {
  const std::scoped_lock lock(mutex_);
  return !running_ && urgent_.empty() && prefetches_.empty();
}

std::optional<Worker::Running> Worker::running() const {
  const std::scoped_lock lock(mutex_);
  return running_;
}

void Worker::give_up_on(Time since, const std::string& error) {
  std::unique_lock lock(mutex_);
  if (!running_ || running_->since != since) return;
  running_.reset();
  const auto report = std::move(report_);
  ++generation_;
  ++stuck_threads_;
  given_up_.push_back(std::move(thread_));
  start_thread();
  lock.unlock();
  report({.error = error});
}

void Worker::quit() {
  const std::scoped_lock lock(mutex_);
  quitting_ = true;
  urgent_.clear();
  prefetches_.clear();
  has_news_ = true;
  signal_.notify_one();
}

bool Worker::join() {
  if (thread_.joinable()) thread_.join();
  const std::scoped_lock lock(mutex_);
  return stuck_threads_ == 0;
}

// Within a step, the next task or tile comes sooner than a sleeping core would wake. So a trainer's thread first waits
// awake for a moment, giving way to any other thread that wants the core.
void Worker::wait_for_work(std::unique_lock<std::mutex>& lock) {
  constexpr std::chrono::microseconds wakeful_wait{1000};
  const auto has_work = [this] { return quitting_ || !urgent_.empty() || !prefetches_.empty(); };
  if (tiles_ == nullptr) return signal_.wait(lock, has_work);
  if (has_work()) return;
  ++tiles_->helpers;
  while (!has_work()) {
    has_news_ = false;
    lock.unlock();
    for (Time until = Clock::now() + wakeful_wait; !has_news_ && Clock::now() < until;) {
      if (tiles_->help()) {
        until = Clock::now() + wakeful_wait;
      } else {
        std::this_thread::yield();
      }
    }
    lock.lock();
    ++tiles_->sleepers;
    if (!has_work() && !tiles_->has_tiles()) signal_.wait(lock);
    --tiles_->sleepers;
  }
  --tiles_->helpers;
}

void Worker::serve(std::uint64_t generation) {
  if (tiles_ != nullptr) tiles_->enter(id_.index);
  std::unique_lock lock(mutex_);
  for (wait_for_work(lock); !quitting_; wait_for_work(lock)) {
    std::deque<Item>& queue = urgent_.empty() ? prefetches_ : urgent_;
    Item item = std::move(queue.front());
    queue.pop_front();
    running_ = {item.kind, Clock::now()};
    report_ = std::move(item.report);
    lock.unlock();
    const TaskOutcome outcome = perform(item);
    // Lets go of its buffers before anyone hears that it is done.
    item.work = nullptr;
    lock.lock();
    if (generation != generation_) {
      --stuck_threads_;
      return;
    }
    running_.reset();
    item.report = std::move(report_);
    lock.unlock();
    std::exchange(item.report, nullptr)(outcome);
    lock.lock();
  }
}

TaskOutcome Worker::perform(const Item& item) const {
  const auto is_pointless = [&] {
    return (item.kind == TaskKind::compute || item.kind == TaskKind::prefetch) && stop_.stop_requested();
  };
  TaskOutcome outcome;
  try {
    if (!is_pointless()) item.work();
    outcome.completed = true;
  } catch (const InputError& error) {
    outcome = {.error = error.what(), .bad_input = true};
  } catch (...) {
    outcome = {.error = current_exception_message()};
  }
  // A call that saw the stop token may have returned half a result.
  return is_pointless() ? TaskOutcome{} : outcome;
}

}  // namespace troupe
