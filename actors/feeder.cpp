#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "actors/cast.hpp"
#include "core/seeds.hpp"

namespace troupe {
namespace {

class Feeder final : public Actor {
 public:
  Feeder(const Casting& casting, WorkerId worker, ActorId trainer)
      : Actor(casting, fmt::format("feeder {}", casting.id.index)), worker_(worker), trainer_(trainer) {}

  void on(Fetch& fetch) {
    if (fetch.spent) spare_ = std::move(fetch.spent);
    upcoming_ = std::move(fetch.upcoming);
    wanted_ = {fetch.ticket, fetch.portion};
    serve();
  }

  void on(Roster& roster) {
    for (const Peer& peer : roster.peers) {
      if (peer.id == stage().node()) rename(fmt::format("feeder {}", peer.first_trainer + id().index));
    }
  }

  void on(ShardLayout& layout) {
    generation_ = layout.generation;
    wanted_.reset();
  }

  void on(Retire& /*retire*/) { retire_after(worker_); }

 private:
  struct Built {
    Portion portion;
    std::shared_ptr<Batch> batch;
    std::shared_ptr<StagedBatch> staged{};
  };

  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  void serve() {
    if (const auto built = wanted_ ? find(wanted_->second) : ready_.end(); built != ready_.end()) {
      tell(trainer_, Fed{wanted_->first, std::move(built->batch), std::move(built->staged)});
      ready_.erase(built);
      wanted_.reset();
    }
    // Only upcoming portions stay, which is the queue's bound.
    ready_.remove_if([&](const Built& built) { return std::ranges::count(upcoming_, built.portion) == 0; });
    if (building_) return;
    if (wanted_) return build(wanted_->second, TaskKind::compute);
    const auto missing =
        std::ranges::find_if(upcoming_, [&](const Portion& portion) { return find(portion) == ready_.end(); });
    if (missing != upcoming_.end()) build(*missing, TaskKind::prefetch);
  }

  std::list<Built>::iterator find(const Portion& portion) {
    return std::ranges::find(ready_, portion, &Built::portion);
  }

  void build(const Portion& portion, TaskKind kind) {
    const Schema& schema = checked().schemas.at(static_cast<std::size_t>(portion.split));
    std::shared_ptr<Batch> batch = std::move(spare_);
    if (!batch || batch->schema() != schema) batch = std::make_shared<Batch>(schema);
    const auto built = std::make_shared<Built>(portion, std::move(batch));
    building_ = true;
    offload({.worker = worker_,
             .kind = kind,
             .step = portion.step,
             .work =
                 [this, built, stop = stage().stop_token()] {
                   read(built->portion, stop, *built->batch);
                   if (!node().cards.empty()) built->staged = node().cards[id().index]->stage(*built->batch);
                 },
             .done =
                 [this, built] {
                   building_ = false;
                   ready_.push_back(std::move(*built));
                   serve();
                 },
             .failed =
                 [this, step = portion.step, generation = generation_](const TaskOutcome& outcome) {
                   // A batch that was given up may since have been trained on elsewhere, and left its stream.
                   if (generation == generation_) return tell({Role::member}, StopRequest{failure(step, outcome)});
                   building_ = false;
                   serve();
                 }});
  }

  void read(const Portion& portion, const std::stop_token& stop, Batch& batch) {
    batch.reset(portion.samples.size());
    const Data& data = checked().data(portion.split);
    if (!data) return;
    const bool training = portion.split == Split::train;
    const Holding& holding = checked().holdings.at(static_cast<std::size_t>(portion.split));
    // Local samples of the same index are different samples, so they get different draws.
    const std::uint64_t owner = data->is_local() ? holding.key : 0;
    const auto random = [&](Draw purpose) {
      return random_for(portion.members_seed.value_or(job().seed), purpose).fork(owner).fork(portion.epoch);
    };

    indices_.clear();
    for (std::uint64_t position = portion.samples.begin; position < portion.samples.end; ++position)
      indices_.push_back(position);
    if (training && job().shuffle && !checked().stream) {
      std::ranges::transform(indices_, indices_.begin(), Permutation(holding.samples.size(), random(Draw::order)));
    }
    data->read({.indices = indices_, .training = training, .epoch_random = random(Draw::samples), .stop = stop}, batch);
  }

  WorkerId worker_;
  ActorId trainer_;
  std::optional<std::pair<std::uint64_t, Portion>> wanted_;
  std::vector<Portion> upcoming_;
  std::list<Built> ready_;
  std::shared_ptr<Batch> spare_;
  bool building_ = false;
  std::uint64_t generation_ = 0;
  /// Used only on the worker's thread.
  std::vector<std::uint64_t> indices_;
};

}  // namespace

std::shared_ptr<Actor> make_feeder(const Casting& casting, WorkerId worker, ActorId trainer) {
  return std::make_shared<Feeder>(casting, worker, trainer);
}

}  // namespace troupe
