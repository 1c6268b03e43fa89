// An all-reduce that stays on the GPUs. Each generation of the cluster has a group of its own: the leader
// names it when the first step comes, and all give it up when the next roster does.

#include "actors/factories.hpp"
#include "models/gpu.hpp"

namespace troupe {
namespace {

class NcclAverager final : public Actor {
 public:
  explicit NcclAverager(const ActorArgs& args) : Actor(args, "averager") {
    handle<Reduce, Computed, GroupName, Roster, Retire>(this);
  }

  void on(Roster& roster) {
    leave_group([] {});
    roster_ = std::move(roster);
    has_named_group_ = false;
  }

  void on(Retire& /*retire*/) {
    roster_ = {};
    leave_group([this] { tell({Role::node_agent}, Retired{}); });
  }

  void on(Reduce& request) {
    round_ = Round{.request = std::move(request)};
    if (context().leads() && !std::exchange(has_named_group_, true)) name_group();
    reduce_when_ready();
  }

  void on(Computed& computed) {
    if (!round_ || round_->request.round != computed.round) return;
    round_->parts.push_back(std::move(computed));
    reduce_when_ready();
  }

  void on(GroupName& name) {
    if (name.generation != roster_.generation) return;
    std::uint32_t first_rank = 0;
    std::uint32_t ranks = 0;
    for (const Peer& peer : roster_.peers) {
      if (peer.id == context().node()) first_rank = ranks;
      ranks += peer.trainers;
    }
    for (std::size_t card = 0; card < node().nccl->cards.size(); ++card)
      group_.push_back(node().nccl->collectives.make_communicator());
    const auto connect = [this, group = group_, bytes = name.bytes, first_rank, ranks](std::uint32_t card) {
      node().nccl->cards[card]->make_current();
      group[card]->connect(bytes, first_rank + card, ranks);
    };
    // If it fails, so does the next sum, which has a round to report.
    offload_to_trainers({.work = connect, .exchange_broke = [](const std::string&) {}});
    if (context().leads()) node().log.info("averaging with NCCL, on {} ranks", ranks);
    reduce_when_ready();
  }

 private:
  struct Round {
    Reduce request;
    std::vector<Computed> parts{};
  };

  void name_group() {
    const auto name = std::make_shared<GroupName>(roster_.generation);
    offload({.work = [this, name] { name->bytes = node().nccl->collectives.new_group(); },
             .done =
                 [this, name] {
                   if (name->generation != roster_.generation) return;
                   for (const Peer& peer : roster_.peers) tell(peer.id, Role::averager, *name);
                 }});
  }

  /// The GPUs' own threads may be stuck behind a sum that only the abort can end.
  void leave_group(const std::function<void()>& done) {
    round_.reset();
    const auto finish_one = countdown(node().nccl->cards.size(), done);
    for (std::uint32_t card = 0; card < node().nccl->cards.size(); ++card) {
      offload({.worker = watch_thread(card),
               .kind = TaskKind::callback,
               .work =
                   [communicator = group_.empty() ? nullptr : group_[card]] {
                     if (communicator) communicator->abort();
                   },
               .done = finish_one,
               .failed =
                   [this, finish_one](const TaskOutcome& outcome) {
                     tell({Role::node_agent}, StopRequest{failure(0, outcome)});
                     finish_one();
                   }});
    }
    group_.clear();
  }

  void reduce_when_ready() {
    if (!round_ || group_.empty()) return;
    const Reduce& request = round_->request;
    if (round_->parts.size() < std::min<std::uint64_t>(node().nccl->cards.size(), request.work.mine.size())) return;

    const Floats sum = Floats::on_cards(checked().size, group_.size());
    Averaged averaged;
    averaged.round = request.round;
    averaged.parts = std::move(round_->parts);
    averaged.group = group_;
    averaged.segments.emplace_back(Range{0, sum.size()}).terms.emplace_back().gradient = sum;
    // Each trainer has added up all of its portions but the last.
    std::vector<std::pair<Floats, Floats>> gradients(node().nccl->cards.size());
    for (const Computed& part : averaged.parts) {
      gradients[part.local_trainer] = {part.terms.size() > 1 ? part.terms[0].gradient : Floats(),
                                       part.terms.back().gradient};
      for (const PartialSum& term : part.terms) averaged.own_scoring += term.scoring;
    }
    const NumberType type =
        node().placement.exchange == Exchange::nccl_bf16 ? NumberType::bfloat16 : NumberType::float32;
    offload_to_trainers({.step = request.work.step,
                         .work =
                             [this, gradients, group = group_, type, sum](std::uint32_t card) {
                               node().nccl->cards[card]->all_reduce(gradients[card].first, gradients[card].second,
                                                                    *group[card], type, sum);
                             },
                         .done = [this, averaged] { tell({Role::model}, averaged); },
                         .exchange_broke = report_broken_exchange(request.round)});
    round_.reset();
  }

  Roster roster_;
  bool has_named_group_ = false;
  /// By GPU.
  std::vector<std::shared_ptr<Communicator>> group_;
  std::optional<Round> round_;
};

}  // namespace

std::shared_ptr<Actor> make_nccl_averager(const ActorArgs& args) { return std::make_shared<NcclAverager>(args); }

}  // namespace troupe
