#include "actors/shards/live_tables.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/tensors.hpp"
#include "core/threads.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

class View final : public TablesInUse {
 public:
  View(std::shared_ptr<const LiveTables> tables, bool best) : tables_(std::move(tables)), best_(best) {}

  [[nodiscard]] const std::vector<Table>& list() const override { return tables_->list(); }
  [[nodiscard]] std::uint64_t size(std::string_view table) const override { return tables_->size(table, best_); }
  [[nodiscard]] std::vector<float> look_up(std::string_view table, std::span<const std::uint64_t> keys) const override {
    return tables_->look_up(table, keys, best_);
  }
  void visit(std::string_view table, const Visitor& visitor) const override { stored()->visit(table, visitor); }
  [[nodiscard]] std::shared_ptr<const StoredTables> stored() const override { return tables_->stored(best_); }

 private:
  std::shared_ptr<const LiveTables> tables_;
  bool best_;
};

}  // namespace

void LiveTables::attach(std::function<void(Query)> post, Seconds patience) {
  post_ = std::move(post);
  patience_ = patience;
}

void LiveTables::set_shards(std::uint32_t shards) {
  const std::scoped_lock lock(mutex_);
  shards_ = shards;
}

void LiveTables::end(std::vector<TableSet> held, SavedTables saved) {
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  if (!held.empty()) {
    left_[0] = std::make_shared<StoredTables>(tables_, seed_, held, false);
    left_[1] = std::make_shared<StoredTables>(tables_, seed_, std::move(held), true);
  } else if (!saved.parts.empty()) {
    left_.fill(std::make_shared<StoredTables>(std::move(saved)));
  }
}

bool LiveTables::has_ended() const {
  const std::scoped_lock lock(mutex_);
  return has_ended_;
}

std::shared_ptr<const StoredTables> LiveTables::stored(bool best) const {
  const std::scoped_lock lock(mutex_);
  if (!has_ended_)
    throw InputError("the tables of a run that is still going can only be looked up; read a checkpoint's");
  if (!left_[0])
    throw Error("the run has ended, and its tables were on other nodes; to keep them, set the job's model_file");
  return left_.at(best ? 1 : 0);
}

std::future<Pulled> LiveTables::ask(Pull pull) const {
  auto promise = std::make_shared<std::promise<Pulled>>();
  std::future<Pulled> answer = promise->get_future();
  post_({std::move(pull), [promise = std::move(promise)](Pulled pulled) { promise->set_value(std::move(pulled)); }});
  return std::async(std::launch::deferred,
                    [answer = std::move(answer), deadline = after(Clock::now(), patience_)]() mutable {
                      if (answer.wait_until(deadline) == std::future_status::timeout)
                        throw std::future_error(std::future_errc::broken_promise);
                      return answer.get();
                    });
}

template <class Live, class Stored>
auto LiveTables::live_or_stored(bool best, Live live, Stored afterwards) const {
  std::unique_lock lock(mutex_);
  const std::uint32_t shards = shards_;
  lock.unlock();
  try {
    if (!has_ended()) return live(shards);
  } catch (const std::future_error&) {
    if (!has_ended()) throw Error(fmt::format("no server of a shard answered within {:g} s", patience_.count()));
  }
  return afterwards(*stored(best));
}

std::uint64_t LiveTables::size(std::string_view table, bool best) const {
  const std::size_t number = table_number(tables_, table);
  const auto live = [&](std::uint32_t shards) {
    std::uint64_t rows = 0;
    for (std::uint32_t shard = 0; shard < shards; ++shard)
      rows += ask({.shard = shard, .best = best}).get().sizes.at(number);
    return rows;
  };
  return live_or_stored(best, live, [&](const Tables& tables) { return tables.size(table); });
}

std::vector<float> LiveTables::look_up(std::string_view table, std::span<const std::uint64_t> keys, bool best) const {
  const std::size_t number = table_number(tables_, table);
  const auto read = [&](std::uint32_t shard, std::span<const std::uint64_t> own) {
    Pull pull{.shard = shard, .keys = std::vector<Keys>(tables_.size()), .best = best};
    pull.keys[number] = {Floats::allocate(2 * own.size())};
    std::ranges::copy(own, pull.keys[number].span().begin());
    return std::async(std::launch::deferred, [answer = ask(std::move(pull)), number]() mutable {
      const Floats rows = answer.get().rows.at(number);
      return std::vector(rows.data(), rows.data() + rows.size());
    });
  };
  return live_or_stored(
      best, [&](std::uint32_t shards) { return look_up_by_shard(keys, tables_[number].width, shards, read); },
      [&](const Tables& tables) { return tables.look_up(table, keys); });
}

std::shared_ptr<const Tables> view_of(std::shared_ptr<const LiveTables> tables, bool best) {
  return std::make_shared<View>(std::move(tables), best);
}

}  // namespace troupe
