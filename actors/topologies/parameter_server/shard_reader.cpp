// Fetches the dense weights from the shards when the driver says, and looks rows up for the host.

#include <algorithm>

#include "actors/scorer.hpp"
#include "actors/shards/live_tables.hpp"
#include "actors/shards/parameters.hpp"
#include "actors/topologies/parameter_server/topology.hpp"

namespace troupe {
namespace {

ModelState joined_state(const std::vector<Pulled>& slices, const FloatPool& pool) {
  const auto join = [&](auto vector_of) {
    std::vector<Floats> parts;
    parts.reserve(slices.size());
    for (const Pulled& pulled : slices) parts.push_back(vector_of(pulled.slice));
    return concatenated(parts, pool);
  };
  ModelState state{.weights = join([](const ModelState& slice) { return slice.weights; }),
                   .best = join([](const ModelState& slice) { return slice.best; })};
  for (std::size_t i = 0; i < slices[0].slice.slots.size(); ++i)
    state.slots.push_back(join([i](const ModelState& slice) { return slice.slots.at(i); }));
  return state;
}

class ReaderOfShards final : public Scorer {
 public:
  ReaderOfShards(const ActorArgs& args, std::shared_ptr<LiveTables> tables)
      : Scorer(args, "model", Role::runner), tables_(std::move(tables)) {
    handle<ShardLayout, Release, Gather, Query, Pulled>(this);
  }

  using Scorer::on;

  // All nodes, and newcomers too, get their weights from the shards.
  void on(SendState& request) override { tell(request.to, Role::node_agent, StateCopy{request.generation}); }
  void on(StateCopy& /*copy*/) override {}

  void on(ShardLayout& layout) {
    layout_ = std::move(layout);
    if (tables_) tables_->set_shards(layout_.shards());
  }

  void on(Release& release) { checked().stream->release(release.position); }

  void on(Gather& gather) {
    tell({Role::shard}, BestIsLatest{gather.best_is_latest});
    gather_ = gather;
    gather_request_ = ++last_request_;
    slices_.assign(layout_.shards(), {});
    awaited_slices_ = slices_.size();
    Pull pull{.request = gather_request_,
              .reply_to = id(),
              .dense = gather.best_step ? Pull::Dense::with_best : Pull::Dense::weights};
    if (context().leads()) pull.dense = Pull::Dense::whole_state;
    for (; pull.shard < layout_.shards(); ++pull.shard)
      tell(reader_of(layout_.holders[pull.shard], context().node(), first_trainer() + pull.shard), Role::shard, pull);
  }

  void on(Query& query) {
    query.pull.request = ++last_request_;
    query.pull.reply_to = id();
    queries_[last_request_] = {std::move(query), context().now()};
    ask(last_request_);
    remind_later();
    refresh();
  }

  void on(Pulled& pulled) {
    if (auto asked = queries_.extract(pulled.request)) {
      last_to_answer_[pulled.shard] = sender();
      return asked.mapped().query.answer(std::move(pulled));
    }
    if (pulled.request != gather_request_) return;
    slices_.at(pulled.shard) = std::move(pulled);
    if (--awaited_slices_ == 0) finish_gathering();
  }

 private:
  struct Asked {
    Query query;
    Time since;
    std::size_t tries = 0;
  };

  static constexpr Seconds first_wait{0.25};

  void begin_with(const ModelState& /*first*/) override {}

  void finish_gathering() {
    const auto state = std::make_shared<ModelState>();
    const auto publish = [this, state, request = gather_request_] {
      if (request != gather_request_) return;
      state->step = gather_.step;
      state->best_step = gather_.best_step.value_or(0);
      if (!gather_.best_step) state->best = {};
      if (gather_.best_is_latest) state->best = state->weights;
      adopt(*state);
      tell_coordinator(Gathered{gather_.round, std::move(*state)});
    };
    offload(
        {.worker = {ThreadRole::shard},
         .kind = TaskKind::write,
         .work = [this, state, slices = std::exchange(slices_, {})] { *state = joined_state(slices, node().pool); },
         .done = publish,
         .failed = [this](const TaskOutcome& outcome) { tell_coordinator(Answer{.failure = failure(0, outcome)}); }});
  }

  // The coordinator may be away, so nobody says which holders are still there: a query tries each in turn.
  void ask(std::uint64_t request) {
    Asked& asked = queries_.at(request);
    const Pull& pull = asked.query.pull;
    const std::size_t turn = asked.tries++;
    if (pull.shard >= layout_.shards()) return;
    const std::vector<NodeId>& holders = layout_.holders[pull.shard];
    const NodeId likely =
        std::ranges::count(holders, context().node()) > 0 ? context().node() : last_to_answer_[pull.shard];
    tell(turn == 0 ? reader_of(holders, likely, request) : holders[(request + turn) % holders.size()], Role::shard,
         pull);
  }

  /// With no trainer here to pull them, the dense weights would fall ever further behind the rows that the host reads.
  void refresh() {
    constexpr Seconds period{0.1};
    if (node().placement.trainers > 0 || context().now() - refreshed_at_ < period) return;
    refreshed_at_ = context().now();
    const auto slices = std::make_shared<std::vector<Pulled>>(layout_.shards());
    const auto publish = [this, slices] {
      node().snapshots->publish_pulled(
          checked().as_weights(joined_state(*slices, node().pool).weights, slices->at(0).slice.step));
    };
    const auto arrived =
        countdown(slices->size(), [this, publish] { offload({.worker = {ThreadRole::shard}, .work = publish}); });
    for (std::uint32_t shard = 0; shard < slices->size(); ++shard) {
      Query query{{.shard = shard, .dense = Pull::Dense::weights}, [=](Pulled pulled) {
                    slices->at(shard) = std::move(pulled);
                    arrived();
                  }};
      on(query);
    }
  }

  void remind_later() {
    if (queries_.empty() || std::exchange(will_remind_, true)) return;
    set_timer(first_wait, [this] {
      will_remind_ = false;
      const Time now = context().now();
      std::erase_if(queries_, [&](const auto& entry) {
        return tables_->has_ended() || now - entry.second.since > node().placement.query_timeout();
      });
      for (const auto& [request, asked] : queries_) {
        if (now - asked.since >= first_wait * static_cast<double>(asked.tries * asked.tries)) ask(request);
      }
      remind_later();
    });
  }

  std::shared_ptr<LiveTables> tables_;
  ShardLayout layout_;
  std::uint64_t last_request_ = 0;

  Gather gather_;
  std::uint64_t gather_request_ = 0;
  std::vector<Pulled> slices_;
  std::size_t awaited_slices_ = 0;

  std::map<std::uint64_t, Asked> queries_;
  /// By shard.
  std::map<std::uint32_t, NodeId> last_to_answer_;
  bool will_remind_ = false;
  Time refreshed_at_;
};

}  // namespace

std::shared_ptr<Actor> make_shard_reader(const ActorArgs& args, const std::shared_ptr<LiveTables>& tables) {
  return std::make_shared<ReaderOfShards>(args, tables);
}

}  // namespace troupe
