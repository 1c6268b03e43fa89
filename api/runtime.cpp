#include "troupe/runtime.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <random>

#include "actors/cast.hpp"
#include "actors/server/live_tables.hpp"
#include "api/cluster_setup.hpp"
#include "api/devices.hpp"
#include "api/run_state.hpp"
#include "api/visits.hpp"
#include "core/archive.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

NodeId random_node_id() {
  std::random_device device;
  return std::uniform_int_distribution<NodeId>(coordinator_node + 1)(device);
}

}  // namespace

struct Runtime::State {
  explicit State(RuntimeOptions given)
      : options(std::move(given)),
        log(options.log),
        setup(options, log),
        threads(options.on_thread_start, log),
        actors(threads) {
    if (setup.transport) transport.emplace(std::move(*setup.transport), threads, log);
  }

  ~State() {
    for (const auto& stage : stages) withdraw(*stage, "the runtime was destroyed");
    for (const auto& stage : stages) stage->wait_until(Time::max());
    for (const auto& stage : stages) stage->join_all();
  }

  Visit visit(std::uint64_t run) {
    return {transport.value(), run, random_node_id(), setup.coordinator, options.join_timeout};
  }

  RuntimeOptions options;
  Log log;
  ClusterSetup setup;
  ThreadStarter threads;
  ActorSystem actors;
  std::optional<Transport> transport;

  std::mutex stages_mutex;
  std::atomic<std::uint64_t> runs_started = 0;
  std::vector<std::shared_ptr<LiveStage>> stages;
  std::mutex visit_mutex;
};

Runtime::Runtime(RuntimeOptions options) : state_(std::make_unique<State>(std::move(options))) {}

Runtime::~Runtime() = default;

Run Runtime::start(Job job) {
  State& state = *state_;
  // A job that is refused takes a number too, so that the later ones of all nodes still pair up.
  const std::uint64_t number = ++state.runs_started;
  const std::shared_ptr<Listener> guard = nan_stop();
  if (std::ranges::none_of(job.listeners,
                           [&](const auto& each) { return each && each->spec().name == guard->spec().name; }))
    job.listeners.insert(job.listeners.begin(), guard);
  const auto node = std::make_shared<Node>(CheckedJob(std::move(job)), state.setup.placement, state.log);
  equip(*node);
  const CheckedJob& checked = node->checked;
  for (const std::string& remark : checked.remarks) {
    if (is_coordinator()) state.log.info("{}", remark);
  }
  for (const std::string& cause : checked.unreadable) state.log.warn("left out {}", cause);
  for (const std::string& warning : checked.warnings) state.log.warn("{}", warning);
  if (state.setup.placement.trainers == 0 && std::ranges::count(checked.local, true) > 0) {
    require(state.setup.role == NodeRole::server, "a node with local data needs a trainer");
    state.log.info("this node is a server, so its local data is not used");
  }

  const std::scoped_lock lock(state.stages_mutex);
  std::erase_if(state.stages, [](const auto& stage) { return stage->is_finished(); });
  const Facilities facilities{state.actors,
                              state.transport ? &*state.transport : nullptr,
                              state.setup.coordinator,
                              state.threads,
                              state.options.callback_timeout,
                              state.options.stop_timeout,
                              node->placement.compute_threads()};
  const auto stage =
      std::make_shared<LiveStage>(facilities, number, is_coordinator() ? coordinator_node : random_node_id());
  if (checked.stream) {
    checked.stream->attach([weak = std::weak_ptr(stage)] {
      if (const auto alive = weak.lock()) alive->post({Role::member}, {alive->node(), StreamChanged{}});
    });
  }
  if (checked.live_tables) {
    checked.live_tables->attach(
        [weak = std::weak_ptr(stage)](Query query) {
          if (const auto alive = weak.lock()) alive->post({Role::replica}, {alive->node(), std::move(query)});
        },
        node->placement.query_timeout());
  }
  wire(*stage, node);
  // A copy of the state, or a slice of two terms for each level of the tree.
  const std::uint64_t portions = checked.replicas ? checked.replicas->count : checked.portions;
  const std::size_t summed = checked.replicas ? checked.buckets[0].size() : checked.size;
  const std::size_t largest_letter = std::max<std::size_t>(checked.size * (checked.rule->slot_count() + 3),
                                                           summed * ((2 * std::bit_width(portions)) + 2));
  constexpr std::size_t most_floats_of_rows = std::size_t{1} << 31U;
  stage->open(node->pool, largest_letter + (checked.tables.empty() ? 0 : most_floats_of_rows),
              pack(checked.job.starting_notes).bytes);
  state.stages.push_back(stage);
  return Run(std::make_shared<Run::State>(stage, node->showcase, checked.tunables));
}

bool Runtime::is_coordinator() const { return state_->setup.placement.join.empty(); }

std::uint32_t Runtime::rank() const { return state_->setup.data_rank; }

std::uint32_t Runtime::nodes() const { return state_->setup.data_ranks; }

std::string Runtime::address() const {
  return is_coordinator() ? state_->setup.placement.address : state_->setup.placement.join;
}

std::string Runtime::briefing() const {
  if (is_coordinator()) return state_->options.briefing;
  const std::scoped_lock lock(state_->visit_mutex);
  return ask_for_briefing(state_->visit(0));
}

std::optional<Notes> Runtime::starting_notes() const {
  require(!is_coordinator(), "starting_notes: it is for a node that joins");
  const std::scoped_lock lock(state_->visit_mutex);
  const std::string text = ask_for_briefing(state_->visit(asks_for_notes | (state_->runs_started + 1)));
  std::optional<Notes> notes;
  unpack({.bytes = text}, notes);
  return notes;
}

std::optional<Result> Runtime::watch(Listener& listener, const std::stop_token& stop, std::uint64_t run) const {
  require(!is_coordinator(), "watch: the runtime needs the coordinator's address in `join`");
  require(run > state_->runs_started, "watch: the run's number must be above {}", state_->runs_started.load());
  const std::scoped_lock lock(state_->visit_mutex);
  return watch_run(state_->visit(run), listener, stop);
}

std::string_view version() { return TROUPE_VERSION; }

}  // namespace troupe
