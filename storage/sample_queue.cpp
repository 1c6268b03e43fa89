#include "storage/sample_queue.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {

SampleQueue::SampleQueue(Schema schema, StreamOptions options)
    : schema_(Batch(std::move(schema)).schema()), options_(options) {
  require(options.capacity > 0 && options.window > 0, "stream: the capacity and the window must be above 0");
}

std::uint64_t SampleQueue::size() const {
  const std::scoped_lock lock(mutex_);
  return supply_.pushed;
}

bool SampleQueue::push(const Batch& samples) {
  if (samples.schema() != schema_) {
    reject("stream: the samples have {}, but the stream has {}", to_text(samples.schema()), to_text(schema_));
  }
  require(samples.size() <= options_.capacity, "stream: {} samples are more than its capacity of {}", samples.size(),
          options_.capacity);
  auto shared = std::make_shared<const Batch>(samples);
  std::unique_lock lock(mutex_);
  require(!supply_.closed, "stream: it is closed");
  if (shared->size() == 0) return true;
  if (supply_.pushed - supply_.released + shared->size() > options_.capacity) return false;
  supply_.pushed += shared->size();
  queue_.push_back({supply_.pushed, std::move(shared)});
  announce_change(std::move(lock));
  return true;
}

void SampleQueue::close() {
  std::unique_lock lock(mutex_);
  supply_.closed = true;
  announce_change(std::move(lock));
}

void SampleQueue::announce_change(std::unique_lock<std::mutex> lock) {
  if (!on_change_ || std::exchange(change_announced_, true)) return;
  const auto on_change = on_change_;
  lock.unlock();
  on_change();
}

SampleQueue::Pushed SampleQueue::holding(std::uint64_t position) const {
  const std::scoped_lock lock(mutex_);
  require(position >= supply_.released && position < supply_.pushed, "stream: sample {} is not queued", position);
  return *std::ranges::upper_bound(queue_, position, {}, &Pushed::end);
}

// Samples are copied outside the lock, so that a push never waits for a batch to be built.
void SampleQueue::read(const Selection& selection, Batch& batch) const {
  for (std::size_t row = 0; row < selection.indices.size(); ++row) {
    const Pushed pushed = holding(selection.indices[row]);
    batch.copy_sample(row, *pushed.samples, selection.indices[row] - (pushed.end - pushed.samples->size()));
  }
}

void SampleQueue::attach(std::function<void()> on_change) {
  const std::scoped_lock lock(mutex_);
  require(!on_change_, "stream: it is already feeding another run");
  on_change_ = std::move(on_change);
}

void SampleQueue::detach() {
  const std::scoped_lock lock(mutex_);
  on_change_ = nullptr;
}

SampleQueue::Supply SampleQueue::take_supply() {
  const std::scoped_lock lock(mutex_);
  change_announced_ = false;
  return supply_;
}

void SampleQueue::release(std::uint64_t position) {
  const std::scoped_lock lock(mutex_);
  supply_.released = std::clamp(position, supply_.released, supply_.pushed);
  while (!queue_.empty() && queue_.front().end <= supply_.released) queue_.pop_front();
}

std::shared_ptr<Stream> stream(Schema schema, StreamOptions options) {
  return std::make_shared<SampleQueue>(std::move(schema), options);
}

}  // namespace troupe
