#include "core/tile_pool.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace troupe {
namespace {

constexpr std::uint64_t high_one = std::uint64_t{1} << 32U;

thread_local TilePool* own_pool = nullptr;
thread_local std::size_t own_index = 0;

}  // namespace

bool TilePool::Job::has_tiles() const {
  const std::uint64_t seen = open;
  return seen % high_one < seen / high_one;
}

bool TilePool::Job::run_one(bool from_front) {
  std::uint64_t seen = open;
  do {
    if (seen % high_one >= seen / high_one) return false;
  } while (!open.compare_exchange_weak(seen, from_front ? seen + 1 : seen - high_one));
  // The owner waits for this tile, so the job stays as it is until then.
  try {
    run(context, from_front ? seen % high_one : (seen / high_one) - 1);
  } catch (...) {
    if (!has_failed.exchange(true)) failure = std::current_exception();
  }
  ++done;
  return true;
}

void TilePool::enter(std::size_t index) {
  own_pool = this;
  own_index = index;
}

bool TilePool::help() {
  for (std::size_t i = 1; i < jobs_.size(); ++i) {
    if (jobs_[(own_index + i) % jobs_.size()].run_one(false)) return true;
  }
  return false;
}

bool TilePool::has_tiles() const { return std::ranges::any_of(jobs_, &Job::has_tiles); }

std::size_t TilePool::idle_helpers() {
  return own_pool == nullptr || own_pool->jobs_[own_index].is_in_use ? 0 : own_pool->helpers.load();
}

void TilePool::run(std::size_t tiles, void (*run)(const void*, std::size_t), const void* context) {
  TilePool* pool = tiles > 1 && tiles < high_one ? own_pool : nullptr;
  if (pool == nullptr || pool->jobs_[own_index].is_in_use.exchange(true)) {
    for (std::size_t tile = 0; tile < tiles; ++tile) run(context, tile);
    return;
  }
  Job& job = pool->jobs_[own_index];
  job.run = run;
  job.context = context;
  job.done = 0;
  job.open = tiles * high_one;
  if (pool->sleepers > 0) pool->wake_();
  while (job.run_one(true)) {
  }
  while (job.done < tiles) std::this_thread::yield();
  const std::exception_ptr failure = std::exchange(job.failure, nullptr);
  job.has_failed = false;
  job.is_in_use = false;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace troupe
