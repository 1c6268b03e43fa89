#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <map>

#include "actors/factories.hpp"
#include "core/seeds.hpp"

namespace troupe {
namespace {

class Feeder final : public Actor {
 public:
  Feeder(const ActorArgs& args, std::vector<WorkerId> workers, ActorId client)
      : Actor(args, fmt::format("feeder {}", args.id.index)), workers_(std::move(workers)), client_(client) {
    handle<Fetch, CancelFetch, Roster, Retire>(this);
  }

  void on(Fetch& fetch) {
    if (fetch.spent) spare_ = std::move(fetch.spent);
    upcoming_ = std::move(fetch.upcoming);
    wanted_ = {fetch.ticket, fetch.portion};
    serve();
  }

  void on(Roster& roster) {
    for (const Peer& peer : roster.peers) {
      if (peer.id == context().node()) rename(fmt::format("feeder {}", peer.first_trainer + id().index));
    }
  }

  void on(CancelFetch& /*cancel*/) {
    ++cancellations_;
    wanted_.reset();
  }

  void on(Retire& /*retire*/) { retire_after(workers_[0]); }

 private:
  struct Built {
    Portion portion;
    std::shared_ptr<Batch> batch;
    std::shared_ptr<StagedBatch> staged{};
  };

  /// One batch on its way, of which each of several threads may read a part.
  struct Reading {
    Built built;
    std::size_t parts;
    std::size_t parts_left = parts;
    /// All threads' time, as their actor saw it.
    Seconds time{};
    /// By part, so that the first is reported whichever thread was quickest.
    std::map<std::size_t, TaskOutcome> failures{};
  };

  /// What one thread reads with.
  struct Reader {
    std::vector<std::uint64_t> indices{};
    Batch part{Schema()};
  };

  [[nodiscard]] const Node& node_of(const Portion& portion) const {
    return portion.variant ? *portion.variant : node();
  }

  void serve() {
    if (const auto built = wanted_ ? find(wanted_->second) : ready_.end(); built != ready_.end()) {
      tell(client_, FetchedBatch{wanted_->first, std::move(built->batch), std::move(built->staged)});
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
    const Schema& schema = node_of(portion).checked.schemas.at(static_cast<std::size_t>(portion.split));
    std::shared_ptr<Batch> batch = std::move(spare_);
    if (!batch || batch->schema() != schema) batch = std::make_shared<Batch>(schema);
    // Sharing costs a copy and some messages, so it is only for slow data, such as images to decode.
    constexpr Seconds least_for_a_thread{1e-3};
    const auto worthwhile = static_cast<std::size_t>(last_time_ / least_for_a_thread);
    const std::size_t parts =
        checked().stream ? 1
                         : std::max<std::size_t>(std::min({worthwhile, workers_.size(), portion.samples.size()}), 1);
    const auto reading = std::make_shared<Reading>(Reading{{portion, std::move(batch)}, parts});
    building_ = true;
    for (std::size_t part = 0; part < parts; ++part) {
      const auto work = [this, reading, part, stop = context().stop_token()] {
        Portion own = reading->built.portion;
        own.samples = own.samples.part(part, reading->parts);
        Reader& reader = readers_[part];
        if (reading->parts > 1 && reader.part.schema() != reading->built.batch->schema())
          reader.part = Batch(reading->built.batch->schema());
        read(own, stop, reader.indices, reading->parts > 1 ? reader.part : *reading->built.batch);
        if (reading->parts == 1) send_to_device(reading->built);
      };
      const auto end_part = [this, reading, kind, began = context().now(), cancellations = cancellations_] {
        reading->time += context().now() - began;
        if (--reading->parts_left > 0) return;
        reading->parts > 1 && reading->failures.empty() ? join_parts(reading, kind) : finish(*reading, cancellations);
      };
      offload({.worker = workers_[part],
               .kind = kind,
               .step = portion.step,
               .work = work,
               .done = end_part,
               .failed = [reading, part, end_part](const TaskOutcome& outcome) {
                 reading->failures[part] = outcome;
                 end_part();
               }});
    }
  }

  void join_parts(const std::shared_ptr<Reading>& reading, TaskKind kind) {
    const auto work = [this, reading] {
      Batch& whole = *reading->built.batch;
      whole.reset(reading->built.portion.samples.size());
      for (std::size_t next = 0; const Reader& reader : std::span(readers_).first(reading->parts)) {
        for (std::size_t i = 0; i < reader.part.size(); ++i) whole.copy_sample(next++, reader.part, i);
      }
      send_to_device(reading->built);
    };
    offload({.worker = workers_[0],
             .kind = kind,
             .step = reading->built.portion.step,
             .work = work,
             .done = [this, reading] { finish(*reading, cancellations_); }});
  }

  void send_to_device(Built& built) const {
    built.staged = node_of(built.portion).device->stage(id().index, *built.batch);
  }

  void finish(Reading& reading, std::uint64_t cancellations) {
    // A batch that was given up may since have been trained on elsewhere, and left its stream.
    if (!reading.failures.empty() && cancellations == cancellations_)
      return tell({Role::node_agent},
                  StopRequest{failure(reading.built.portion.step, reading.failures.begin()->second)});
    building_ = false;
    last_time_ = reading.time;
    if (reading.failures.empty()) ready_.push_back(std::move(reading.built));
    serve();
  }

  void read(const Portion& portion, const std::stop_token& stop, std::vector<std::uint64_t>& indices,
            Batch& batch) const {
    batch.reset(portion.samples.size());
    const CheckedJob& own = node_of(portion).checked;
    const Data& data = own.data(portion.split);
    if (!data) return;
    const bool training = portion.split == Split::train;
    const DataShare& share = own.data_shares.at(static_cast<std::size_t>(portion.split));
    // Local samples of the same index are different samples, so they get different draws.
    const std::uint64_t owner = data->is_local() ? share.key : 0;
    const auto random = [&](Draw purpose) {
      return random_for(portion.members_seed.value_or(job().seed), purpose).fork(owner).fork(portion.epoch);
    };

    indices.clear();
    for (std::uint64_t position = portion.samples.begin; position < portion.samples.end; ++position)
      indices.push_back(position);
    if (training && own.job.shuffle && !checked().stream) {
      std::ranges::transform(indices, indices.begin(), Permutation(share.samples.size(), random(Draw::order)));
    }
    data->read({.indices = indices, .training = training, .epoch_random = random(Draw::samples), .stop = stop}, batch);
  }

  std::vector<WorkerId> workers_;
  ActorId client_;
  std::optional<std::pair<std::uint64_t, Portion>> wanted_;
  std::vector<Portion> upcoming_;
  std::list<Built> ready_;
  std::shared_ptr<Batch> spare_;
  bool building_ = false;
  std::uint64_t cancellations_ = 0;
  Seconds last_time_{};
  /// By thread.
  std::vector<Reader> readers_{workers_.size()};
};

}  // namespace

std::shared_ptr<Actor> make_feeder(const ActorArgs& args, const std::vector<WorkerId>& workers, ActorId client) {
  return std::make_shared<Feeder>(args, workers, client);
}

}  // namespace troupe
