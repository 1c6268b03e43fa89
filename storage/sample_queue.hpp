#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "troupe/data.hpp"

namespace troupe {

/// The stream. Its samples are numbered as they arrive and stay until their step commits, so a run reads them
/// like any other data, and again if a step is given up.
class SampleQueue final : public Stream {
 public:
  struct Supply {
    std::uint64_t released = 0;
    std::uint64_t pushed = 0;
    bool closed = false;
  };

  SampleQueue(Schema schema, StreamOptions options);

  [[nodiscard]] Schema schema() const override { return schema_; }
  [[nodiscard]] std::uint64_t size() const override;
  void read(const Selection& selection, Batch& batch) const override;
  [[nodiscard]] std::uint64_t fingerprint() const override { return 0; }
  [[nodiscard]] bool is_local() const override { return true; }
  [[nodiscard]] bool push(const Batch& samples) override;
  void close() override;

  [[nodiscard]] const StreamOptions& options() const { return options_; }
  /// Claims the stream for a run. `on_change` is called at the first change after each `take_supply`.
  void attach(std::function<void()> on_change);
  void detach();
  Supply take_supply();
  /// Frees the samples before that position.
  void release(std::uint64_t position);

 private:
  struct Pushed {
    std::uint64_t end;
    std::shared_ptr<const Batch> samples;
  };

  void announce_change(std::unique_lock<std::mutex> lock);
  [[nodiscard]] Pushed holding(std::uint64_t position) const;

  Schema schema_;
  StreamOptions options_;
  mutable std::mutex mutex_;
  std::deque<Pushed> queue_;
  Supply supply_;
  std::function<void()> on_change_;
  bool change_announced_ = false;
};

}  // namespace troupe
