#include "actors/server/steward.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/server/checks.hpp"
#include "actors/server/parameters.hpp"
#include "actors/server/placement.hpp"
#include "core/text.hpp"
#include "storage/checkpoint.hpp"
#include "storage/tables/stored_tables.hpp"

namespace troupe {

void Steward::start_from(const ModelState& first) {
  const Job& job = node_.checked.job;
  origin_ = {.state = first, .progress = ledger_.progress()};
  if (node_.checked.tables.empty()) return;
  if (job.resume) {
    origin_.tables = CheckpointContents::of(*job.resume).tables;
    origin_.rows = Move::Source::checkpoint;
  } else if (job.init.tables()) {
    origin_.tables = as_stored(job.init.tables())->saved();
    origin_.rows = origin_.tables.parts.empty() ? Move::Source::held_init : Move::Source::saved_init;
  }
}

void Steward::fall_back_on(const Checkpoint& checkpoint) {
  const CheckpointContents& saved = CheckpointContents::of(checkpoint);
  origin_ = {.state = saved.state, .progress = saved.progress, .tables = saved.tables, .commit = journal_.head().id};
  if (!saved.tables.parts.empty()) origin_.rows = Move::Source::checkpoint;
}

bool Steward::waits_for_earlier_servers() {
  const auto servers =
      static_cast<std::uint32_t>(std::ranges::count_if(members_.entries(), &Membership::Entry::serves));
  return !journal_.has_begun() && servers < ledger_.progress().servers &&
         wait_for(std::min(node_.placement.failure_timeout, Seconds(2)));
}

void Steward::begin() {
  generation_ = members_.generation();
  is_open_ = false;
  missing_since_.reset();
  errand_.run(
      [&] {
        for (const Membership::Entry& entry : members_.entries())
          errand_.ask(entry.peer.id, Survey{.generation = generation_, .saved = origin_.tables});
      },
      [this](Errand::Answers& answers) {
        survey_ = std::move(answers);
        if (!journal_.has_begun()) choose_head();
        catch_up();
      });
}

void Steward::choose_head() {
  const Answer* latest = nullptr;
  const auto place = [](const Answer& answer) { return std::pair(answer.head->step, answer.head->length); };
  for (const auto& [node, answer] : survey_) {
    if (!answer.head || answer.copies.empty() || answer.head->run != ledger_.progress().run) continue;
    if (latest == nullptr || place(answer) > place(*latest)) latest = &answer;
  }
  // The only trainer's optimizer went with the earlier coordinator, and only the checkpoint has one to match its
  // shards.
  const bool has_lost_the_trainer = steps_locally(node_.checked.server->mode) && !node_.checked.stream &&
                                    members_.trainers() == 1 && node_.placement.trainers == 1;
  if (latest != nullptr && !has_lost_the_trainer && journal_.adopt(*latest->head, latest->evaluations))
    return node_.log.info("the servers still hold step {}", latest->head->step);
  const auto servers =
      static_cast<std::uint32_t>(std::ranges::count_if(members_.entries(), &Membership::Entry::serves));
  origin_.commit = office_.new_number();
  journal_.begin(origin_.commit, node_.placement.shards > 0 ? node_.placement.shards : servers);
}

void Steward::catch_up() {
  const ShardCommit& head = journal_.head();
  current_.assign(head.shards, {});
  for (const auto& [node, answer] : survey_) {
    if (!answer.copies.empty() && (answer.head->run != head.run || answer.head->step > head.step)) {
      node_.log.warn(
          "a server drops its shards of step {}, which are of {}", answer.head->step,
          answer.head->run == head.run ? "steps that this run takes again" : "a run that this one does not resume");
    }
    for (const CopyMark& copy : answer.copies) {
      // A copy that is one commit behind has that commit's pushes only if it was a holder then.
      const bool is_good =
          copy.commit == head.id || (copy.commit == head.previous && copy.generation == head.generation);
      if (is_good && copy.shard < head.shards) current_[copy.shard].push_back(node);
    }
  }
  errand_.run(
      [&] {
        for (std::uint32_t shard = 0; shard < head.shards; ++shard) {
          for (const NodeId node : current_[shard]) errand_.ask(node, Apply{.shard = shard, .commit = head});
        }
      },
      [this](Errand::Answers&) { journal_.settle(); });
}

std::vector<std::uint32_t> Steward::parts_to_load() const {
  const bool any_is_lost = std::ranges::any_of(current_, &std::vector<NodeId>::empty);
  const bool parts_are_shards = origin_.tables.parts.size() == current_.size();
  std::vector<std::uint32_t> parts;
  for (std::uint32_t part = 0; part < origin_.tables.parts.size(); ++part) {
    if (parts_are_shards && !must_go_back() ? is_lost(part) : any_is_lost) parts.push_back(part);
  }
  return parts;
}

std::vector<NodeId> Steward::nodes_with(std::uint32_t part) const {
  std::vector<NodeId> nodes;
  for (const auto& [node, answer] : survey_) {
    if (answer.missing.at(part).empty()) nodes.push_back(node);
  }
  return nodes;
}

bool Steward::wait_for(Seconds patience) {
  const Time deadline = after(missing_since_.emplace(missing_since_.value_or(stage_.now())), patience);
  if (stage_.now() >= deadline) return false;
  if (std::exchange(wakes_at_, deadline) != deadline) office_.wake_after(deadline - stage_.now());
  return true;
}

bool Steward::must_go_back() const {
  return journal_.head().id != origin_.commit && std::ranges::any_of(current_, &std::vector<NodeId>::empty);
}

const char* Steward::obstacle_to_going_back() const {
  if (!has_opened_) return nullptr;
  if (node_.checked.stream) return "a stream cannot be read again";
  return office_.may_go_back() ? nullptr : "the run was ending";
}

// A server that was dropped may be alive, and comes back with all that it had. The wait is as long as taking the steps
// again would be, within the time for which such a server keeps trying.
bool Steward::waits_for_lost_shards() {
  if (ledger_.progress().step == origin_.progress.step) return false;
  const Placement& placement = node_.placement;
  const Seconds at_stake(ledger_.progress().train_seconds - origin_.progress.train_seconds);
  const Seconds patience = obstacle_to_going_back() != nullptr
                               ? placement.rejoin_timeout
                               : std::min(std::max(at_stake, placement.failure_timeout), placement.rejoin_timeout);
  if (!missing_since_)
    node_.log.warn("a shard has no copy left; waiting {:.3g} s for its server to come back", patience.count());
  return wait_for(patience);
}

bool Steward::resume(bool is_aborted) {
  const auto give_up = [&](std::string detail, bool bad_input = false) {
    office_.give_up({.reason = StopReason::failed, .detail = std::move(detail), .bad_input = bad_input});
    return true;
  };
  if (must_go_back() && !is_aborted && waits_for_lost_shards()) return false;
  if (const char* obstacle = must_go_back() ? obstacle_to_going_back() : nullptr) {
    return give_up(fmt::format("a shard lost its last copy after step {}, and {}; resume from a checkpoint",
                               ledger_.progress().step, obstacle));
  }
  for (const std::uint32_t part : parts_to_load()) {
    if (!nodes_with(part).empty()) continue;
    const std::string problem =
        fmt::format("the save is incomplete: no node has all of {}", survey_[0].second.missing[part]);
    if (!has_opened_ || is_aborted) return give_up(problem, !has_opened_);
    const Time before = wakes_at_;
    if (!wait_for(node_.placement.join_timeout)) return give_up(problem);
    if (wakes_at_ != before) node_.log.warn("{}; waiting for a node that does", problem);
    return false;
  }
  if (must_go_back()) go_back();
  arrange();
  return true;
}

void Steward::go_back() {
  node_.log.warn("{} had no copy left, so the run goes back from step {} to step {}",
                 counted(std::ranges::count_if(current_, &std::vector<NodeId>::empty), "shard"),
                 ledger_.progress().step, origin_.progress.step);
  office_.go_back_to(origin_.progress);
  origin_.commit = office_.new_number();
  journal_.begin(origin_.commit, journal_.head().shards);
  current_.assign(current_.size(), {});
}

std::vector<NodeId> Steward::choose_servers() {
  std::vector<NodeId> servers;
  std::vector<NodeId> trainers;
  leavers_.clear();
  for (const Membership::Entry& entry : members_.entries()) {
    if (entry.serves) (entry.leaving ? leavers_ : servers).push_back(entry.peer.id);
    if (!entry.serves && !entry.leaving) trainers.push_back(entry.peer.id);
  }
  if (!servers.empty()) return servers;
  node_.log.warn("no server stays, so the other nodes keep the shards until one joins");
  return trainers;
}

void Steward::arrange() {
  const ShardCommit& head = journal_.head();
  const std::vector<NodeId> servers = choose_servers();
  ledger_.record_servers(static_cast<std::uint32_t>(servers.size()));
  holders_ = place_shards(current_, servers, node_.placement.copies);
  // Two copies are the default, which a single server is not warned of.
  if (node_.placement.copies > 2 && servers.size() < node_.placement.copies)
    node_.log.warn("{} cannot keep {} copies of each shard", counted(servers.size(), "server"), node_.placement.copies);

  std::map<NodeId, Arrange> orders;
  for (const Membership::Entry& entry : members_.entries())
    orders[entry.peer.id] = {.generation = generation_, .head = head, .evaluations = ledger_.progress().evaluations};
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
  errand_.run(
      [&] {
        for (auto& [node, order] : orders) errand_.ask(node, std::move(order));
      },
      [this](Errand::Answers&) { move_rows(); });
}

void Steward::move_rows() {
  const auto send = [this] {
    Holders to_load(holders_.size());
    for (std::uint32_t shard = 0; shard < holders_.size(); ++shard) {
      Move copy{.index = shard, .targets = Holders(holders_.size())};
      std::vector<NodeId>& targets = is_lost(shard) ? to_load[shard] : copy.targets[shard];
      std::ranges::copy_if(holders_[shard], std::back_inserter(targets),
                           [&](NodeId node) { return std::ranges::count(current_[shard], node) == 0; });
      if (!copy.targets[shard].empty()) errand_.ask(current_[shard][shard % current_[shard].size()], std::move(copy));
    }
    for (const std::uint32_t part : parts_to_load()) {
      const NodeId likely_target = holders_[part % holders_.size()][0];
      errand_.ask(reader_of(nodes_with(part), likely_target, part),
                  Move{.source = *origin_.rows, .index = part, .saved = origin_.tables, .targets = to_load});
    }
    if (origin_.rows == Move::Source::held_init && !std::ranges::all_of(to_load, &std::vector<NodeId>::empty))
      errand_.ask(coordinator_node, Move{.source = Move::Source::held_init, .targets = to_load});
  };
  errand_.run(send, [this](Errand::Answers&) { open(false); });
}

void Steward::open(bool for_good) {
  errand_.run(
      [&] {
        for (const Membership::Entry& entry : members_.entries())
          errand_.ask(entry.peer.id, ShardLayout{.generation = generation_, .holders = holders_, .opens = for_good});
      },
      [this, for_good](Errand::Answers&) {
        if (!for_good) return open(true);
        is_open_ = has_opened_ = true;
        for (const NodeId node : leavers_) {
          if (Membership::Entry* entry = members_.find(node)) entry->may_leave = true;
        }
      });
}

}  // namespace troupe
