#pragma once

#include <future>
#include <mutex>

#include "actors/shards/messages.hpp"
#include "storage/tables/stored_tables.hpp"
#include "troupe/runtime.hpp"

namespace troupe {

/// A node's way to its run's tables: through its reader while the run goes on, and afterwards to what is left.
class LiveTables {
 public:
  LiveTables(std::vector<Table> tables, std::uint64_t seed) : tables_(std::move(tables)), seed_(seed) {}

  /// Before the run starts. A query waits for at most `patience`.
  void attach(std::function<void(Query)> post, Seconds patience);
  void set_shards(std::uint32_t shards);
  /// `held` is all shards, if this node has them, and `saved` is the model's rows, if it has parts.
  void end(std::vector<TableSet> held, SavedTables saved);
  [[nodiscard]] bool has_ended() const;

  [[nodiscard]] const std::vector<Table>& list() const { return tables_; }
  [[nodiscard]] std::uint64_t size(std::string_view table, bool best) const;
  [[nodiscard]] std::vector<float> look_up(std::string_view table, std::span<const std::uint64_t> keys,
                                           bool best) const;
  [[nodiscard]] std::shared_ptr<const StoredTables> stored(bool best) const;

 private:
  [[nodiscard]] std::future<Pulled> ask(Pull pull) const;
  /// Tries `live`, unless the run has ended or ends meanwhile.
  template <class Live, class Stored>
  auto live_or_stored(bool best, Live live, Stored afterwards) const;

  std::vector<Table> tables_;
  std::uint64_t seed_;
  std::function<void(Query)> post_;
  Seconds patience_{};

  mutable std::mutex mutex_;
  std::uint32_t shards_ = 1;
  bool has_ended_ = false;
  std::array<std::shared_ptr<const StoredTables>, 2> left_;
};

/// The tables as they are, or as they were at the best evaluation.
std::shared_ptr<const Tables> view_of(std::shared_ptr<const LiveTables> tables, bool best);

}  // namespace troupe
