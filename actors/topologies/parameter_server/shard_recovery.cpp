#include "actors/topologies/parameter_server/shard_recovery.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/shards/parameters.hpp"
#include "actors/topologies/parameter_server/placement.hpp"
#include "core/archive.hpp"
#include "core/text.hpp"
#include "storage/tables/stored_tables.hpp"

namespace troupe {

void ShardRecovery::ask_all(const auto& request) {
  for (const NodeList::Entry& entry : nodes_.entries()) run_.ask(entry.peer.id, {Role::shard}, request);
}

Task<> ShardRecovery::recover() {
  // Servers tell one attempt's messages from another's by the generation.
  if (generation_ == nodes_.generation()) {
    nodes_.unsettle();
    co_await run_.next_message();
  }
  if (!log_.has_begun() && has_origin_) note_start();
  while (waits_for_earlier_servers()) co_await run_.next_message();
  generation_ = nodes_.generation();
  missing_since_.reset();

  ask_all(ListCopies{.generation = generation_, .saved = origin_.tables});
  listed_ = co_await run_.replies<Answer>();
  while (waits_for_all_shards()) co_await run_.next_message();
  if (!log_.has_begun()) choose_head();
  ask_to_catch_up();
  co_await run_.replies<Answer>();
  log_.settle();

  while (waits_for_lost_shards() || waits_for_saved_rows()) co_await run_.next_message();
  if (must_go_back()) go_back();
  ask_to_arrange();
  co_await run_.replies<Answer>();
  ask_to_move_rows();
  co_await run_.replies<Answer>();
  ask_all(ShardLayout{.generation = generation_, .holders = holders_});
  co_await run_.replies<Answer>();
  ask_all(ShardLayout{.generation = generation_, .holders = holders_, .opens = true});
  co_await run_.replies<Answer>();

  done_generation_ = generation_;
  for (const NodeId node : leavers_) nodes_.find(node)->may_leave = true;
}

void ShardRecovery::note_start() {
  const Job& job = node_.checked.job;
  origin_ = {.run = origin_.run, .state = run_.tracker().state(), .progress = run_.progress()};
  if (node_.checked.tables.empty()) return;
  if (job.resume) {
    origin_.tables = CheckpointContents::of(*job.resume).tables;
    origin_.rows = Move::Source::checkpoint;
  } else if (job.init.tables()) {
    origin_.tables = as_stored(job.init.tables())->saved();
    origin_.rows = origin_.tables.parts.empty() ? Move::Source::held_init : Move::Source::saved_init;
  }
}

void ShardRecovery::fall_back_on(const CheckpointContents& saved, const SavedTables& tables) {
  origin_ = {log_.head().run, saved.state, saved.progress, tables, std::nullopt, log_.head().id};
  has_origin_ = true;
  if (!tables.parts.empty()) origin_.rows = Move::Source::checkpoint;
}

bool ShardRecovery::survives_leader() const {
  if (done_generation_ == 0) return !has_origin_;
  const std::vector only_leader = {run_.context().node()};
  return std::ranges::count(holders_, only_leader) == 0;
}

std::string ShardRecovery::record() const {
  if (!log_.has_begun()) return pack(origin_.run, copies_, recorded_head_).bytes;
  return pack(log_.head().run, copies_, std::pair(log_.head().generation, log_.head().length)).bytes;
}

void ShardRecovery::take_over(const std::string& record) {
  unpack({.bytes = record}, origin_.run, copies_, recorded_head_);
  has_origin_ = false;
  servers_ = 0;
}

std::uint32_t ShardRecovery::count_servers() const {
  return static_cast<std::uint32_t>(std::ranges::count_if(nodes_.entries(), &NodeList::Entry::serves));
}

// One shard's thread would hold back a node's trainers, if it has rows to look up. Between nodes, more shards would
// cost more messages. And this must not change the result, as it would under a limit on rows or on the norm.
std::uint32_t ShardRecovery::usual_shards() const {
  constexpr std::uint32_t most = 4;
  const CheckedJob& checked = node_.checked;
  const bool limits_rows =
      std::ranges::any_of(checked.tables, [](const CheckedTable& each) { return each.options.max_rows > 0; });
  if (nodes_.entries().size() > 1 || checked.tables.empty() || limits_rows || checked.job.clip.norm > 0)
    return count_servers();
  return std::clamp<std::uint32_t>(node_.placement.trainers, 1, most);
}

// Those of a resumed run may be about to come back, with more than its checkpoint has.
bool ShardRecovery::waits_for_earlier_servers() {
  return !log_.has_begun() && count_servers() < servers_ &&
         wait_for(std::min(node_.placement.failure_timeout, Seconds(2)));
}

// A successor takes only a head that every shard can reach, and that is no older than its record's. A later one may be
// of a leader that was cut off, and that no listener has heard of.
const Answer* ShardRecovery::latest_head() const {
  const Answer* latest = nullptr;
  const auto place = [&](const ShardCommit& head) {
    return std::pair(has_origin_ ? head.step : head.generation, head.length);
  };
  const auto suits_successor = [&](const ShardCommit& head) {
    return place(head) >= recorded_head_ && head.step >= run_.progress().step &&
           std::ranges::none_of(holders_at(head), &std::vector<NodeId>::empty);
  };
  for (const auto& [node, answer] : listed_) {
    if (!answer.head || answer.copies.empty() || answer.head->run != origin_.run) continue;
    if (latest != nullptr && place(*answer.head) <= place(*latest->head)) continue;
    if (has_origin_ || suits_successor(*answer.head)) latest = &answer;
  }
  return latest;
}

Holders ShardRecovery::holders_at(const ShardCommit& head) const {
  Holders holders(head.shards);
  for (const auto& [node, answer] : listed_) {
    for (const CopyMark& copy : answer.copies) {
      // A copy that is one commit behind has that commit's pushes only if it was a holder then.
      const bool is_good =
          copy.commit == head.id || (copy.commit == head.previous && copy.generation == head.generation);
      if (is_good && copy.shard < head.shards) holders[copy.shard].push_back(node);
    }
  }
  return holders;
}

// A successor can only go on from what the servers hold, and some of them may be late.
bool ShardRecovery::waits_for_all_shards() {
  if (log_.has_begun() || has_origin_ || latest_head() != nullptr) return false;
  if (!run_.is_aborted() && wait_for(node_.placement.rejoin_timeout)) return true;
  throw Unrecoverable(
      fmt::format("a shard lost its last copy with the coordinator, after step {}; resume from a checkpoint",
                  run_.progress().step));
}

void ShardRecovery::choose_head() {
  const Answer* latest = latest_head();
  // The only trainer's optimizer went with the earlier coordinator, and only the checkpoint has one to match its
  // shards.
  const bool has_lost_the_trainer = has_origin_ && steps_locally(options_.mode) && !node_.checked.stream &&
                                    nodes_.trainers() == 1 && node_.placement.trainers == 1;
  if (latest != nullptr && !has_lost_the_trainer && log_.adopt(*latest->head, latest->evaluations))
    return node_.log.info("the servers still hold step {}", latest->head->step);
  origin_.commit = run_.new_number();
  log_.begin(origin_.commit, origin_.run, node_.placement.shards > 0 ? node_.placement.shards : usual_shards());
}

void ShardRecovery::ask_to_catch_up() {
  const ShardCommit& head = log_.head();
  current_ = holders_at(head);
  for (const auto& [node, answer] : listed_) {
    if (!answer.copies.empty() && (answer.head->run != head.run || answer.head->step > head.step)) {
      node_.log.warn(
          "a server drops its shards of step {}, which are of {}", answer.head->step,
          answer.head->run == head.run ? "steps that this run takes again" : "a run that this one does not resume");
    }
  }
  for (std::uint32_t shard = 0; shard < head.shards; ++shard) {
    for (const NodeId node : current_[shard]) run_.ask(node, {Role::shard}, Apply{.shard = shard, .commit = head});
  }
}

std::vector<std::uint32_t> ShardRecovery::parts_to_load() const {
  const bool any_is_lost = std::ranges::any_of(current_, &std::vector<NodeId>::empty);
  const bool parts_are_shards = origin_.tables.parts.size() == current_.size();
  std::vector<std::uint32_t> parts;
  for (std::uint32_t part = 0; part < origin_.tables.parts.size(); ++part) {
    if (parts_are_shards && !must_go_back() ? is_lost(part) : any_is_lost) parts.push_back(part);
  }
  return parts;
}

std::vector<NodeId> ShardRecovery::nodes_with(std::uint32_t part) const {
  std::vector<NodeId> nodes;
  for (const auto& [node, answer] : listed_) {
    if (answer.missing.at(part).empty()) nodes.push_back(node);
  }
  return nodes;
}

bool ShardRecovery::wait_for(Seconds patience) {
  const Time deadline = after(missing_since_.emplace(missing_since_.value_or(run_.context().now())), patience);
  if (run_.context().now() >= deadline) return false;
  if (std::exchange(wakes_at_, deadline) != deadline) run_.wake_after(deadline - run_.context().now());
  return true;
}

bool ShardRecovery::must_go_back() const {
  return log_.head().id != origin_.commit && std::ranges::any_of(current_, &std::vector<NodeId>::empty);
}

const char* ShardRecovery::obstacle_to_going_back() const {
  if (!has_origin_) return "the last checkpoint is with the earlier coordinator";
  if (done_generation_ == 0) return nullptr;
  if (node_.checked.stream) return "a stream cannot be read again";
  return run_.may_go_back() ? nullptr : "the run was ending";
}

// A server that was dropped may be alive, and comes back with all that it had. The wait is as long as taking the steps
// again would be, within the time for which such a server keeps trying.
bool ShardRecovery::waits_for_lost_shards() {
  if (!must_go_back() || run_.is_aborted() || run_.progress().step == origin_.progress.step) return false;
  const Placement& placement = node_.placement;
  const Seconds at_stake(run_.progress().train_seconds - origin_.progress.train_seconds);
  const Seconds patience = obstacle_to_going_back() != nullptr
                               ? placement.rejoin_timeout
                               : std::min(std::max(at_stake, placement.failure_timeout), placement.rejoin_timeout);
  if (!missing_since_)
    node_.log.warn("a shard has no copy left; waiting {:.3g} s for its server to come back", patience.count());
  return wait_for(patience);
}

bool ShardRecovery::waits_for_saved_rows() {
  if (const char* obstacle = must_go_back() ? obstacle_to_going_back() : nullptr) {
    throw Unrecoverable(fmt::format("a shard lost its last copy after step {}, and {}; resume from a checkpoint",
                                    run_.progress().step, obstacle));
  }
  const auto parts = parts_to_load();
  const auto lacking = std::ranges::find_if(parts, [&](std::uint32_t part) { return nodes_with(part).empty(); });
  if (lacking == parts.end()) return false;
  const std::string problem =
      fmt::format("the save is incomplete: no node has all of {}", listed_[0].body.missing[*lacking]);
  if (done_generation_ == 0 || run_.is_aborted()) throw Unrecoverable(problem, done_generation_ == 0);
  const Time before = wakes_at_;
  if (!wait_for(node_.placement.join_timeout)) throw Unrecoverable(problem);
  if (wakes_at_ != before) node_.log.warn("{}; waiting for a node that does", problem);
  return true;
}

void ShardRecovery::go_back() {
  node_.log.warn("{} had no copy left, so the run goes back from step {} to step {}",
                 counted(std::ranges::count_if(current_, &std::vector<NodeId>::empty), "shard"), run_.progress().step,
                 origin_.progress.step);
  run_.go_back_to(origin_.progress);
  origin_.commit = run_.new_number();
  log_.begin(origin_.commit, origin_.run, log_.head().shards);
  current_.assign(current_.size(), {});
}

std::vector<NodeId> ShardRecovery::choose_servers() {
  std::vector<NodeId> servers;
  std::vector<NodeId> trainers;
  leavers_.clear();
  for (const NodeList::Entry& entry : nodes_.entries()) {
    if (entry.serves) (entry.leaving ? leavers_ : servers).push_back(entry.peer.id);
    if (!entry.serves && !entry.leaving) trainers.push_back(entry.peer.id);
  }
  if (!servers.empty()) return servers;
  node_.log.warn("no server stays, so the other nodes keep the shards until one joins");
  return trainers;
}

void ShardRecovery::ask_to_arrange() {
  const ShardCommit& head = log_.head();
  const std::vector<NodeId> servers = choose_servers();
  servers_ = static_cast<std::uint32_t>(servers.size());
  holders_ = place_shards(current_, servers, copies_);
  // Two copies are the default, which a single server is not warned of.
  if (copies_ > 2 && servers.size() < copies_)
    node_.log.warn("{} cannot keep {} copies of each shard", counted(servers.size(), "server"), copies_);

  std::map<NodeId, Arrange> orders;
  for (const NodeList::Entry& entry : nodes_.entries())
    orders[entry.peer.id] = {.generation = generation_, .head = head, .evaluations = run_.progress().evaluations};
  for (std::uint32_t shard = 0; shard < head.shards; ++shard) {
    for (const NodeId node : current_[shard]) orders[node].kept.insert(shard);
    NewCopy copy{{.shard = shard, .commit = head.id}};
    if (is_lost(shard)) {
      copy.slice = {slice_of(origin_.state, slice_of(node_.checked, shard, head.shards)),
                    origin_.progress.best.has_value()};
      copy.slice->state.step = head.step;
    }
    for (const NodeId node : holders_[shard]) {
      if (!orders[node].kept.contains(shard)) orders[node].made.push_back(copy);
    }
  }
  for (auto& [node, order] : orders) run_.ask(node, {Role::shard}, std::move(order));
}

void ShardRecovery::ask_to_move_rows() {
  Holders to_load(holders_.size());
  for (std::uint32_t shard = 0; shard < holders_.size(); ++shard) {
    Move copy{.index = shard, .targets = Holders(holders_.size())};
    std::vector<NodeId>& targets = is_lost(shard) ? to_load[shard] : copy.targets[shard];
    std::ranges::copy_if(holders_[shard], std::back_inserter(targets),
                         [&](NodeId node) { return std::ranges::count(current_[shard], node) == 0; });
    if (!copy.targets[shard].empty())
      run_.ask(current_[shard][shard % current_[shard].size()], {Role::shard}, std::move(copy));
  }
  for (const std::uint32_t part : parts_to_load()) {
    const NodeId likely_target = holders_[part % holders_.size()][0];
    run_.ask(reader_of(nodes_with(part), likely_target, part), {Role::shard},
             Move{.source = *origin_.rows, .index = part, .saved = origin_.tables, .targets = to_load});
  }
  if (origin_.rows == Move::Source::held_init && !std::ranges::all_of(to_load, &std::vector<NodeId>::empty))
    run_.ask(run_.context().node(), {Role::shard}, Move{.source = Move::Source::held_init, .targets = to_load});
}

}  // namespace troupe
