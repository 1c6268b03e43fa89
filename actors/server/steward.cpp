#include "actors/server/steward.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "actors/server/parameters.hpp"
#include "actors/server/placement.hpp"
#include "core/text.hpp"
#include "storage/checkpoint.hpp"
#include "storage/tables/stored_tables.hpp"

namespace troupe {

void Steward::start_from(const ModelState& first) {
  const Job& job = node_.checked.job;
  origin_ = {.state = first, .progress = ledger_.summary()};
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
  origin_ = {.state = saved.state,
             .progress = {.step = saved.progress.step, .updates = saved.progress.updates, .best = saved.progress.best},
             .tables = saved.tables};
  if (!saved.tables.parts.empty()) origin_.rows = Move::Source::checkpoint;
}

bool Steward::waits_for_earlier_servers() {
  const auto servers =
      static_cast<std::uint32_t>(std::ranges::count_if(members_.entries(), &Membership::Entry::serves));
  if (!journal_.has_begun() && servers < ledger_.progress().servers && wait_for(moment())) return true;
  if (!journal_.has_begun()) missing_since_.reset();
  return false;
}

void Steward::begin() {
  generation_ = members_.generation();
  is_open_ = false;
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
  const ShardCommit* latest = nullptr;
  for (const auto& [node, answer] : survey_) {
    if (!answer.head || answer.copies.empty() || answer.head->run != ledger_.progress().run) continue;
    if (latest == nullptr || std::tie(answer.head->step, answer.head->length) > std::tie(latest->step, latest->length))
      latest = &*answer.head;
  }
  if (latest != nullptr && journal_.adopt(*latest))
    return node_.log.info("the servers still hold step {}", latest->step);
  const auto servers =
      static_cast<std::uint32_t>(std::ranges::count_if(members_.entries(), &Membership::Entry::serves));
  journal_.begin(office_.new_number(), node_.placement.shards > 0 ? node_.placement.shards : servers);
}

void Steward::catch_up() {
  const ShardCommit& head = journal_.head();
  current_.assign(head.shards, {});
  lineages_.assign(head.shards, generation_);
  for (const auto& [node, answer] : survey_) {
    if (!answer.copies.empty() && (answer.head->run != head.run || answer.head->step > head.step)) {
      node_.log.warn(
          "a server drops its shards of step {}, which are of {}", answer.head->step,
          answer.head->run == head.run ? "this run but came too late" : "a run that this one does not resume");
    }
    for (const CopyMark& copy : answer.copies) {
      // A copy that is one commit behind has that commit's pushes only if it was a holder then.
      const bool is_good =
          copy.commit == head.id || (copy.commit == head.previous && copy.generation == head.generation);
      if (!is_good || copy.shard >= head.shards) continue;
      // A shard may turn up again just after it was replaced from a checkpoint. The older line has lost nothing.
      if (is_lost(copy.shard) || copy.lineage < lineages_[copy.shard]) {
        current_[copy.shard].clear();
        lineages_[copy.shard] = copy.lineage;
      }
      if (copy.lineage == lineages_[copy.shard]) current_[copy.shard].push_back(node);
    }
  }
  errand_.run(
      [&] {
        for (std::uint32_t shard = 0; shard < head.shards; ++shard) {
          for (const NodeId node : current_[shard]) errand_.ask(node, Apply{.shard = shard, .commit = head});
        }
      },
      [this](Errand::Answers& answers) { journal_.settle(answers); });
}

std::vector<std::uint32_t> Steward::parts_to_load() const {
  const auto shards = std::views::iota(0U, journal_.head().shards);
  const bool any_is_lost = std::ranges::any_of(shards, [&](std::uint32_t shard) { return is_lost(shard); });
  std::vector<std::uint32_t> parts;
  for (std::uint32_t part = 0; part < origin_.tables.parts.size(); ++part) {
    if (origin_.tables.parts.size() == shards.size() ? is_lost(part) : any_is_lost) parts.push_back(part);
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

bool Steward::resume(bool is_aborted) {
  const auto lost = std::ranges::find_if(current_, &std::vector<NodeId>::empty);
  const bool loses_updates = lost != current_.end() && ledger_.progress().updates > origin_.progress.updates;
  const auto give_up = [&](std::string detail, bool bad_input = false) {
    office_.give_up({.reason = StopReason::failed, .detail = std::move(detail), .bad_input = bad_input});
    return true;
  };
  if (is_aborted && loses_updates)
    return give_up("a shard was lost as the run ended, so its last checkpoint is an earlier one");
  // A server whose link broke is back in a moment, with all that it had.
  if (loses_updates && wait_for(moment())) return false;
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
  if (lost != current_.end()) note_setback();
  arrange();
  return true;
}

void Steward::note_setback() {
  const bool had_best = ledger_.progress().best.has_value();
  const std::uint64_t lost = ledger_.record_setback(origin_.progress);
  if (lost == 0) return;
  node_.log.warn("{} had no copy left, and went back by {} to step {}{}",
                 counted(std::ranges::count_if(current_, &std::vector<NodeId>::empty), "shard"),
                 counted(lost, "update"), origin_.progress.step,
                 had_best && !ledger_.progress().best ? "; the best model was later, and is lost" : "");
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
  if (servers.size() < node_.placement.copies)
    node_.log.warn("{} cannot keep {} copies of each shard", counted(servers.size(), "server"), node_.placement.copies);

  std::map<NodeId, Arrange> orders;
  for (const Membership::Entry& entry : members_.entries())
    orders[entry.peer.id] = {.generation = generation_, .head = head};
  for (std::uint32_t shard = 0; shard < head.shards; ++shard) {
    for (const NodeId node : current_[shard]) orders[node].kept.insert(shard);
    NewCopy copy{{.shard = shard, .commit = head.id, .lineage = lineages_[shard]}};
    if (is_lost(shard)) {
      copy.slice = {slice_of(origin_.state, slice_of(node_.checked, shard, head.shards)),
                    ledger_.progress().best.has_value()};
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
        missing_since_.reset();
        for (const NodeId node : leavers_) {
          if (Membership::Entry* entry = members_.find(node)) entry->may_leave = true;
        }
      });
}

}  // namespace troupe
