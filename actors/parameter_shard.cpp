// A node's copies of shards. Each has a thread, on which all that concerns it happens in order. So the handlers can
// keep each copy's mark as it will be once its tasks have run.

#include <algorithm>

#include "actors/factories.hpp"
#include "actors/shards/live_tables.hpp"
#include "actors/shards/shard.hpp"
#include "core/overloaded.hpp"
#include "storage/progress.hpp"
#include "storage/tables/row_folders.hpp"

namespace troupe {
namespace {

WorkerId thread_of(std::uint32_t shard) {
  constexpr std::uint32_t most_threads = 64;
  return {ThreadRole::shard, shard % most_threads};
}

class ParameterShard final : public Actor {
 public:
  ParameterShard(const ActorArgs& args, std::vector<ActorId> clients, std::shared_ptr<LiveTables> tables)
      : Actor(args, "server"), clients_(std::move(clients)), tables_(std::move(tables)) {
    handle<Pull, Push, Apply, BestIsLatest, ListCopies, Arrange, Move, ShardPart, PartReceived, ShardLayout, SaveRows,
           RemoveOldRows, Retire>(this);
  }

  // Training

  void on(Pull& pull) {
    const auto copy = copies_.find(pull.shard);
    if (copy == copies_.end() || !copy->second.is_complete) return;
    pull.best &= !best_is_latest_;
    const auto pulled = std::make_shared<Pulled>();
    offload({.worker = thread_of(pull.shard),
             .kind = TaskKind::write,
             .work = [shard = copy->second.shard, pull, pulled] { *pulled = shard->read(pull); },
             .done = [this, from = sender(), to = pull.reply_to,
                      pulled] { context().tell(from, to, std::move(*pulled)); }});
  }

  void on(Push& push) {
    if (push.generation != generation_) return;
    context().tell(sender(), push.reply_to, Pushed{push.ticket});
    copies_.at(push.shard).staged[push.ticket] = std::move(push);
  }

  void on(Apply& apply) {
    Copy& copy = copies_.at(apply.shard);
    const auto commit = std::make_shared<const ShardCommit>(std::move(apply.commit));
    if (apply.action == Apply::Action::measure_gradients) return measure(apply, copy, commit);
    if (apply.action == Apply::Action::try_update) return try_update(apply, copy, commit);
    if (copy.mark.commit == commit->id)
      return answer_after(thread_of(apply.shard), {apply.round, apply.shard}, [](Answer&) {});

    std::vector<std::vector<Push>> pushes = staged_for(*commit, copy);
    for (const ShardUpdate& update : commit->updates) {
      for (const std::uint64_t ticket : update.tickets) copy.staged.erase(ticket);
    }
    copy.mark.commit = commit->id;
    head_ = commit;
    add_evaluations(commit->evaluations);
    answer_after(thread_of(apply.shard), {apply.round, apply.shard},
                 [shard = copy.shard, commit, pushes = std::move(pushes), action = apply.action](Answer& answer) {
                   for (std::size_t i = 0; i < pushes.size(); ++i) {
                     const ShardUpdate& update = commit->updates[i];
                     if (!pushes[i].empty() && !shard->commit(shard->merge(pushes[i], update.weights), update))
                       throw Error("a committed update overflowed on one shard; is a custom optimizer not repeatable?");
                     shard->pass(update.steps);
                   }
                   if (commit->keeps_best) shard->keep_best();
                   if (action == Apply::Action::commit_and_measure_state) answer.largest = shard->largest();
                 });
  }

  void on(BestIsLatest& best) { best_is_latest_ = best.is_so; }

  // A change of membership

  void on(ListCopies& request) {
    if (!is_from_coordinator()) return;
    generation_ = request.generation;
    folders_->set_coordinator(context().leads());
    moves_.clear();
    Answer answer{.round = request.round, .evaluations = evaluations_};
    if (head_) answer.head = *head_;
    for (const auto& [index, copy] : copies_) {
      if (copy.is_complete) answer.copies.push_back(copy.mark);
    }
    if (request.saved.parts.empty()) return reply(std::move(answer));
    answer_after({ThreadRole::storage}, std::move(answer),
                 [saved = std::move(request.saved), folders = folders_](Answer& found) {
                   for (std::size_t part = 0; part < saved.parts.size(); ++part)
                     found.missing.push_back(folders->missing_file(saved, part).value_or(""));
                 });
  }

  void on(Arrange& arrange) {
    if (arrange.generation != generation_) return;
    head_ = std::make_shared<const ShardCommit>(std::move(arrange.head));
    evaluations_ = std::move(arrange.evaluations);
    drop_unless([&](std::uint32_t shard) { return arrange.kept.contains(shard); });
    for (auto& [index, copy] : copies_) {
      // Without its pushes, it can no longer catch up with a commit of the generation before.
      copy.staged.clear();
      copy.mark.generation = 0;
    }
    for (NewCopy& made : arrange.made) {
      const auto shard = std::make_shared<Shard>(node(), made.mark.shard, head_->shards);
      if (made.slice) shard->set_slice(std::move(*made.slice));
      copies_[made.mark.shard] = {.shard = shard, .mark = made.mark};
    }
    reply({.round = arrange.round});
  }

  void on(Move& order) {
    if (!is_from_coordinator()) return;
    const bool is_copy = order.source == Move::Source::shard;
    const auto move = std::make_shared<Moving>(std::move(order));
    move->shard = is_copy ? copies_.at(move->order.index).shard : nullptr;
    moves_[++last_move_] = move;
    send_next_parts(last_move_);
  }

  void on(ShardPart& sent) {
    if (sent.generation != generation_) return;
    offload({.worker = thread_of(sent.shard),
             .kind = TaskKind::write,
             .work =
                 [shard = copies_.at(sent.shard).shard, part = std::move(sent.part)] {
                   std::visit(Overloaded{[&](const Slice& slice) { shard->set_slice(slice); },
                                         [&](const RowBlock& block) { shard->insert(block); }},
                              part);
                 },
             .done = [this, from = sender(), move = sent.move] { tell(from, Role::shard, PartReceived{move}); },
             .failed = [this](const TaskOutcome& outcome) { reply({.failure = failure(0, outcome)}); }});
  }

  void on(PartReceived& received) {
    const auto move = moves_.find(received.move);
    if (move != moves_.end() && --move->second->awaited == 0) send_next_parts(received.move);
  }

  void on(ShardLayout& layout) {
    const auto is_own = [&](std::uint32_t shard) {
      return std::ranges::count(layout.holders.at(shard), context().node()) > 0;
    };
    for (auto& [index, copy] : copies_) {
      if (!is_own(index)) continue;
      copy.is_complete = true;
      copy.mark.generation = layout.generation;
    }
    if (layout.opens) {
      drop_unless(is_own);
      for (std::uint32_t i = 0; i < node().placement.trainers; ++i) tell({Role::feeder, i}, CancelFetch{});
      for (const ActorId client : clients_) tell(client, layout);
    }
    reply({.round = layout.round});
  }

  // Saving

  void on(SaveRows& request) {
    if (!is_from_coordinator()) return;
    if (request.what == SaveRows::What::reservation) {
      return answer_after(thread_of(request.shard), {request.round, request.shard},
                          [folders = folders_, file = request.file](Answer&) { folders->reserve(file); });
    }
    answer_after(thread_of(request.shard), {request.round, request.shard},
                 [shard = copies_.at(request.shard).shard, folders = folders_, request](Answer& answer) mutable {
                   request.file = folders->place_to_write(request.file);
                   answer.part = shard->save(request);
                 });
  }

  void on(RemoveOldRows& removal) {
    if (!is_from_coordinator()) return;
    if (removal.is_model) model_ = removal.saved;
    offload({.worker = {ThreadRole::storage}, .kind = TaskKind::write, .work = [removal, folders = folders_] {
               folders->remove(removal.saved.folder, removal.kept, removal.step);
             }});
  }

  void on(Retire& /*retire*/) {
    moves_.clear();
    std::vector<TableSet> held;
    for (const auto& [index, copy] : copies_) {
      if (copy.is_complete) held.push_back(copy.shard->tables());
    }
    if (!head_ || held.size() < head_->shards) held.clear();
    const auto idle = countdown(copies_.size() + 1, [this, held] {
      if (tables_) tables_->end(held, model_);
      retire_after({ThreadRole::storage});
    });
    for (const auto& [index, copy] : copies_) {
      const auto finish = [shard = copy.shard, keeps_best = best_is_latest_] {
        if (keeps_best) shard->keep_best();
      };
      offload({.worker = thread_of(index), .kind = TaskKind::write, .work = finish, .done = idle});
    }
    idle();
  }

 private:
  struct Copy {
    std::shared_ptr<Shard> shard{};
    CopyMark mark{};
    bool is_complete = false;
    /// By ticket.
    std::map<std::uint64_t, Push> staged{};
  };

  struct Moving {
    explicit Moving(Move given) : order(std::move(given)) {}

    Move order;
    /// Null unless it is the source.
    std::shared_ptr<Shard> shard;
    RowSource rows;
    std::vector<ShardPart> next;
    bool has_ended = false;
    std::size_t awaited = 0;
  };

  /// Any other node could otherwise name files on the coordinator's disk.
  [[nodiscard]] bool is_from_coordinator() const { return sender() == context().leader(); }
  void reply(Answer answer) const { tell_coordinator(std::move(answer)); }

  void answer_after(WorkerId worker, Answer begun, std::function<void(Answer&)> work) {
    const auto answer = std::make_shared<Answer>(std::move(begun));
    offload({.worker = worker,
             .kind = TaskKind::write,
             .work = [answer, work = std::move(work)] { work(*answer); },
             .done = [this, answer] { reply(std::move(*answer)); },
             .failed = [this, step = head_ ? head_->step : 0](
                           const TaskOutcome& outcome) { reply({.failure = failure(step, outcome)}); }});
  }

  static std::vector<std::vector<Push>> staged_for(const ShardCommit& commit, const Copy& copy) {
    std::vector<std::vector<Push>> pushes;
    for (const ShardUpdate& update : commit.updates) {
      std::vector<Push>& own = pushes.emplace_back();
      if (update.kind == ShardUpdate::Kind::skip) continue;
      for (const std::uint64_t ticket : update.tickets) own.push_back(copy.staged.at(ticket));
    }
    return pushes;
  }

  void measure(const Apply& apply, const Copy& copy, const std::shared_ptr<const ShardCommit>& commit) {
    answer_after(thread_of(apply.shard), {apply.round, apply.shard},
                 [shard = copy.shard, commit, pushes = staged_for(*commit, copy)](Answer& answer) {
                   answer.squares.resize(pushes.size());
                   for (std::size_t i = 0; i < pushes.size(); ++i) {
                     if (!pushes[i].empty())
                       answer.squares[i] = shard->measure(shard->merge(pushes[i], commit->updates[i].weights),
                                                          commit->updates[i].policy_scales);
                   }
                 });
  }

  void try_update(const Apply& apply, const Copy& copy, const std::shared_ptr<const ShardCommit>& commit) {
    answer_after(thread_of(apply.shard), {apply.round, apply.shard},
                 [shard = copy.shard, commit, pushes = staged_for(*commit, copy)](Answer& answer) {
                   const ShardUpdate& update = commit->updates.at(0);
                   answer.overflows = !shard->try_update(shard->merge(pushes[0], update.weights), update);
                 });
  }

  /// Each of the node's copies is sent the same ones.
  void add_evaluations(const std::vector<Evaluation>& added) {
    for (const Evaluation& evaluation : added) {
      if (!evaluations_.empty() && evaluation.step <= evaluations_.back().step) continue;
      if (evaluations_.size() == most_evaluations) evaluations_.erase(evaluations_.begin());
      evaluations_.push_back(evaluation);
    }
  }

  /// Giving back a large table's memory takes too long for a handler.
  void drop_unless(const std::function<bool(std::uint32_t)>& is_kept) {
    std::erase_if(copies_, [&](auto& entry) {
      if (is_kept(entry.first)) return false;
      offload({.worker = thread_of(entry.first),
               .kind = TaskKind::write,
               .work = [dropped = std::move(entry.second.shard)] {}});
      return true;
    });
  }

  [[nodiscard]] RowSource rows_of(const Moving& move) const {
    const Move& order = move.order;
    if (order.source == Move::Source::shard) return all_records(move.shard->tables());
    if (order.source == Move::Source::held_init)
      return as_first_rows(as_stored(job().init.tables())->rows(), checked().spec.tables);
    RowSource rows = folders_->read_part(order.saved, order.index);
    return order.source == Move::Source::checkpoint ? rows : as_first_rows(std::move(rows), checked().spec.tables);
  }

  /// Finds the next parts that any target wants. A copy begins with its slice.
  void load(Moving& move) const {
    const Holders& targets = move.order.targets;
    if (!move.rows) {
      move.rows = rows_of(move);
      if (move.shard) move.next.push_back({.shard = move.order.index, .part = move.shard->slice()});
    }
    while (move.next.empty() && !move.has_ended) {
      const std::optional<RowBlock> block = move.rows();
      move.has_ended = !block;
      if (block && move.shard) return move.next.push_back({.shard = move.order.index, .part = *block});
      std::uint32_t shard = 0;
      for (RowBlock& part :
           block ? split_among(*block, static_cast<std::uint32_t>(targets.size())) : std::vector<RowBlock>()) {
        if (part.size() > 0 && !targets[shard].empty()) move.next.push_back({.shard = shard, .part = std::move(part)});
        ++shard;
      }
    }
  }

  void send_next_parts(std::uint64_t number) {
    const std::shared_ptr<Moving> move = moves_.at(number);
    const auto send = [this, number, move] {
      if (!moves_.contains(number)) return;
      for (ShardPart& sent : std::exchange(move->next, {})) {
        sent.generation = generation_;
        sent.move = number;
        for (const NodeId target : move->order.targets[sent.shard]) tell(target, Role::shard, sent);
        move->awaited += move->order.targets[sent.shard].size();
      }
      if (!move->has_ended) return;
      moves_.erase(number);
      reply({.round = move->order.round});
    };
    offload({.worker = move->shard ? thread_of(move->order.index) : WorkerId{ThreadRole::storage},
             .kind = TaskKind::write,
             .work = [this, move] { load(*move); },
             .done = send,
             .failed = [this](const TaskOutcome& outcome) { reply({.failure = failure(0, outcome)}); }});
  }

  std::vector<ActorId> clients_;
  std::shared_ptr<LiveTables> tables_;
  std::uint64_t generation_ = 0;
  std::map<std::uint32_t, Copy> copies_;
  /// The last commit that this node has heard of.
  std::shared_ptr<const ShardCommit> head_;
  /// The run's, for a coordinator that has been restarted.
  std::vector<Evaluation> evaluations_;
  bool best_is_latest_ = false;
  std::map<std::uint64_t, std::shared_ptr<Moving>> moves_;
  std::uint64_t last_move_ = 0;
  SavedTables model_;
  std::shared_ptr<RowFolders> folders_ = std::make_shared<RowFolders>(job(), context().leads(), node().log);
};

}  // namespace

std::shared_ptr<Actor> make_parameter_shard(const ActorArgs& args, const std::vector<ActorId>& clients,
                                            const std::shared_ptr<LiveTables>& tables) {
  return std::make_shared<ParameterShard>(args, clients, tables);
}

}  // namespace troupe
