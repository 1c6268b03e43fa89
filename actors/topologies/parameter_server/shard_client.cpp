// A trainer's link to the shards. Each piece of work goes through fetching, naming keys, pulling, computing and
// pushing, and several may be at different stages.

#include <fmt/format.h>

#include <deque>

#include "actors/topologies/parameter_server/shard_worker.hpp"
#include "actors/topologies/parameter_server/topology.hpp"

namespace troupe {
namespace {

class ShardClient final : public Actor {
 public:
  ShardClient(const ActorArgs& args, const ParameterServer& options, WorkerId feeder_worker)
      : Actor(args, "trainer"), mode_(options.mode), feeder_worker_(feeder_worker), arithmetic_(node(), options) {
    handle<ShardLayout, RequestTrainerState, Ticket, Work, FetchedBatch, Pulled, Pushed, Retire>(this);
  }

  /// All work from before it has been given up.
  void on(ShardLayout& layout) {
    layout_ = std::move(layout);
    to_fetch_.clear();
    pulling_.clear();
    pushing_.clear();
    ++last_fetch_;
  }

  /// For a checkpoint, which a cancelled run takes too.
  void on(RequestTrainerState& request) {
    const auto sent = std::make_shared<TrainerStateSent>(request.round, request.trainer);
    offload(
        {.worker = worker_,
         .kind = TaskKind::write,
         .work = [this, sent, ticket = request.last_committed] { sent->state = arithmetic_.state_after(ticket); },
         .done = [this, sent] { tell_coordinator(std::move(*sent)); },
         .failed = [this, step = request.step](
                       const TaskOutcome& outcome) { tell_coordinator(Answer{.failure = failure(step, outcome)}); }});
  }

  void on(Ticket& ticket) {
    // One that carries a state may have been overtaken.
    if (ticket.generation != layout_.generation) return;
    take_number(ticket.trainer);
    const auto piece = std::make_shared<Piece>();
    for (const Assignment& step : ticket.steps) piece->portions.push_back(portion_of(step, step.mine.begin));
    piece->ticket = std::move(ticket);
    begin(piece);
  }

  void on(Work& work) {
    take_number(work.trainer);
    score_next(std::make_shared<Scoring>(work, work.now.mine.begin));
  }

  void on(FetchedBatch& fed) {
    if (fed.ticket != last_fetch_) return;
    const Shared piece = to_fetch_.front();
    piece->batches.push_back(std::move(fed));
    const bool has_all = piece->batches.size() == piece->portions.size();
    if (has_all) to_fetch_.pop_front();
    if (has_all) name_keys(piece);
    if (!to_fetch_.empty()) fetch();
  }

  void on(Pulled& pulled) {
    const auto found = pulling_.find(pulled.request);
    if (found == pulling_.end()) return;
    const Shared piece = found->second;
    piece->pulled.at(pulled.shard) = std::move(pulled);
    if (--piece->awaited > 0) return;
    pulling_.erase(found);
    piece->report.exchange_seconds += Seconds(context().now() - piece->since).count();
    if (piece->scoring) return score(piece);
    piece->push ? approach(piece) : learn(piece);
  }

  void on(Pushed& pushed) {
    const auto found = pushing_.find(pushed.ticket);
    if (found == pushing_.end() || --found->second->awaited > 0) return;
    const Shared piece = pushing_.extract(found).mapped();
    piece->report.exchange_seconds += Seconds(context().now() - piece->since).count();
    report(*piece);
  }

  void on(Retire& /*retire*/) {
    layout_.generation = 0;
    ++last_fetch_;
    pulling_.clear();
    retire_after(feeder_worker_);
  }

 private:
  struct Scoring {
    Work work;
    std::uint64_t next_portion;
    std::vector<PartialSum> terms{};
  };

  /// What one pull serves: a ticket, or a few portions of an evaluation.
  struct Piece {
    std::uint64_t generation = 0;
    Ticket ticket;
    std::shared_ptr<Scoring> scoring;
    std::vector<Portion> portions;
    std::vector<FetchedBatch> batches;
    std::optional<Needs> needs;
    std::vector<Pulled> pulled;
    std::optional<Parameters> push;
    TicketReport report;
    std::size_t awaited = 0;
    Time since;
  };
  using Shared = std::shared_ptr<Piece>;

  void take_number(std::uint32_t trainer) { rename(fmt::format("trainer {}", trainer_ = trainer)); }

  [[nodiscard]] std::function<void()> unless_given_up(const Shared& piece, std::function<void()> then) const {
    return [this, piece, then = std::move(then)] {
      if (piece->generation == layout_.generation) then();
    };
  }

  void run(const Shared& piece, WorkerId worker, std::function<void()> work, std::function<void()> then) {
    offload({.worker = worker,
             .step = piece->portions[0].step,
             .work = std::move(work),
             .done = unless_given_up(piece, std::move(then))});
  }

  /// The work keeps this actor alive, in case it overruns.
  void use_model(const Shared& piece, const std::function<void(const ShardWorker::Inputs&)>& work,
                 std::function<void()> then) {
    const auto with_inputs = [self = shared_from_this(), piece, work](ModelRunner& model, const std::stop_token& stop) {
      work({model, piece->ticket, piece->batches, *piece->needs, stop});
    };
    tell({Role::trainer, id().index},
         UseModel{trainer_, piece->portions[0].step, with_inputs, id(), {unless_given_up(piece, std::move(then))}});
  }

  void begin(const Shared& piece) {
    piece->generation = layout_.generation;
    to_fetch_.push_back(piece);
    if (to_fetch_.size() == 1) fetch();
  }

  void fetch() {
    const Piece& piece = *to_fetch_.front();
    tell({Role::feeder, id().index},
         Fetch{.ticket = ++last_fetch_, .portion = piece.portions[piece.batches.size()], .spent = std::move(spent_)});
  }

  void name_keys(const Shared& piece) {
    const auto name = [this, piece, shards = layout_.shards()] {
      piece->needs.emplace(node(), piece->batches, shards);
    };
    if (!checked().tables.empty()) return run(piece, feeder_worker_, name, [this, piece] { pull(piece); });
    name();
    piece->scoring ? score(piece) : pull(piece);
  }

  void pull(const Shared& piece) {
    pulling_[++last_request_] = piece;
    piece->pulled.assign(piece->awaited = layout_.shards(), {});
    piece->since = context().now();
    for (std::uint32_t shard = 0; shard < layout_.shards(); ++shard) {
      tell(reader_of(layout_.holders[shard], context().node(), last_request_ + shard), Role::shard,
           Pull{.request = last_request_,
                .reply_to = id(),
                .shard = shard,
                .dense = piece->scoring ? Pull::Dense::none : Pull::Dense::weights,
                .keys = piece->needs->keys_of(shard),
                .best = piece->scoring && piece->scoring->work.best_rows});
    }
  }

  /// Lets go of the shards' answers.
  Parameters join_pulled(Piece& piece) const {
    piece.report.pulled_step =
        std::ranges::min(piece.pulled, {}, [](const Pulled& each) { return each.slice.step; }).slice.step;
    Parameters pulled = Parameters::of(std::exchange(piece.pulled, {}), node().pool);
    node().snapshots->publish_pulled(checked().as_weights(pulled.dense, piece.report.pulled_step));
    return pulled;
  }

  void learn(const Shared& piece) {
    const auto work = [this, piece](const ShardWorker::Inputs& inputs) {
      const Time began = Clock::now();
      ShardWorker::Outcome outcome = arithmetic_.learn(inputs, join_pulled(*piece));
      piece->report.steps = std::move(outcome.steps);
      piece->report.largest = outcome.largest;
      piece->push = std::move(outcome.push);
      piece->report.compute_seconds = Seconds(Clock::now() - began).count();
    };
    use_model(piece, work, [this, piece] {
      spent_ = std::move(piece->batches[0].batch);
      piece->batches.clear();
      if (!piece->push) return report(*piece);
      mode_ == ParameterServer::Mode::elastic ? pull(piece) : push(piece);
    });
  }

  void approach(const Shared& piece) {
    run(
        piece, worker_, [this, piece] { arithmetic_.approach(*piece->needs, join_pulled(*piece)); },
        [this, piece] { push(piece); });
  }

  void push(const Shared& piece) {
    pushing_[piece->ticket.number] = piece;
    piece->since = context().now();
    for (std::uint32_t shard = 0; shard < layout_.shards(); ++shard) {
      Push part = piece->needs->push_to(shard, *piece->push);
      part.generation = layout_.generation;
      part.ticket = piece->ticket.number;
      part.reply_to = id();
      std::size_t floats = part.dense.size();
      for (const PushedRows& rows : part.tables)
        floats += rows.keys.buffer.size() + rows.sightings.size() + rows.values.size();
      for (const NodeId holder : layout_.holders[shard]) {
        tell(holder, Role::shard, part);
        ++piece->awaited;
        if (holder != context().node()) piece->report.bytes_sent += floats * sizeof(float);
      }
    }
  }

  void report(Piece& piece) const {
    piece.report.number = piece.ticket.number;
    tell_coordinator(std::move(piece.report));
  }

  void score_next(const std::shared_ptr<Scoring>& scoring) {
    constexpr std::uint64_t portions_in_a_pull = 8;
    const Work& work = scoring->work;
    if (scoring->next_portion == work.now.mine.end)
      return tell(*work.reply_to, Computed{work.round, work.trainer, id().index, std::move(scoring->terms)});
    const auto piece = std::make_shared<Piece>();
    piece->scoring = scoring;
    const std::uint64_t count = checked().tables.empty() ? 1 : portions_in_a_pull;
    for (std::uint64_t i = scoring->next_portion; i < std::min(work.now.mine.end, scoring->next_portion + count); ++i)
      piece->portions.push_back(portion_of(work.now, i));
    begin(piece);
  }

  void score(const Shared& piece) {
    const auto work = [this, piece](const ShardWorker::Inputs& inputs) {
      Scoring& scoring = *piece->scoring;
      ShardWorker::score(scoring.work, scoring.next_portion, inputs, Parameters::of(piece->pulled, node().pool),
                         scoring.terms);
    };
    use_model(piece, work, [this, piece] {
      spent_ = std::move(piece->batches[0].batch);
      piece->scoring->next_portion += piece->portions.size();
      score_next(piece->scoring);
    });
  }

  ParameterServer::Mode mode_;
  std::uint32_t trainer_ = 0;
  WorkerId worker_{ThreadRole::trainer, id().index};
  WorkerId feeder_worker_;
  ShardWorker arithmetic_;
  ShardLayout layout_;

  /// The feeder works for the first.
  std::deque<Shared> to_fetch_;
  std::uint64_t last_fetch_ = 0;
  std::shared_ptr<Batch> spent_;
  /// By request, and by ticket.
  std::map<std::uint64_t, Shared> pulling_;
  std::map<std::uint64_t, Shared> pushing_;
  std::uint64_t last_request_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_shard_client(const ActorArgs& args, const ParameterServer& options,
                                         WorkerId feeder_thread) {
  return std::make_shared<ShardClient>(args, options, feeder_thread);
}

}  // namespace troupe
