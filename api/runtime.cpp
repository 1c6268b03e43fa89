#include "troupe/runtime.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "actors/messages.hpp"
#include "actors/topologies/registry.hpp"
#include "api/cluster_setup.hpp"
#include "api/devices.hpp"
#include "api/run_state.hpp"
#include "api/visits.hpp"
#include "core/archive.hpp"
#include "core/check.hpp"

namespace troupe {

struct Runtime::State {
  explicit State(RuntimeOptions given)
      : options(std::move(given)),
        log(options.log),
        setup(options, log),
        leader({setup.placement.join.empty(), setup.coordinator}),
        threads(options.on_thread_start, log),
        actors(threads) {
    if (setup.transport) transport.emplace(std::move(*setup.transport), threads, log);
  }

  ~State() {
    for (const auto& context : contexts) request(*context, LeaveRequest{"the runtime was destroyed"});
    for (const auto& context : contexts) context->wait_until(Time::max());
    for (const auto& context : contexts) context->join_all();
  }

  Visit visit(std::uint64_t run) {
    return {transport.value(),     run, random_node_id(), leader.place().endpoints, options.join_timeout,
            options.rejoin_timeout};
  }

  Briefing briefing() {
    const std::scoped_lock lock(visit_mutex);
    if (!leader.place().is_here) unpack({.bytes = ask_for_briefing(visit(0))}, setup.briefing);
    return setup.briefing;
  }

  RuntimeOptions options;
  Log log;
  ClusterSetup setup;
  KnownLeader leader;
  ThreadStarter threads;
  ActorSystem actors;
  std::optional<Transport> transport;

  std::mutex contexts_mutex;
  std::atomic<std::uint64_t> runs_started = 0;
  std::vector<std::shared_ptr<LiveContext>> contexts;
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
  WiredJob wired = check_job(std::move(job));
  const auto node = std::make_shared<Node>(std::move(wired.checked), state.setup.placement, state.log);
  equip(*node);
  const CheckedJob& checked = node->checked;
  const KnownLeader::Place leader = state.leader.place();
  for (const std::string& remark : checked.remarks) {
    if (leader.is_here) state.log.info("{}", remark);
  }
  for (const std::string& cause : checked.unreadable) state.log.warn("left out {}", cause);
  for (const std::string& warning : checked.warnings) state.log.warn("{}", warning);
  if (state.setup.placement.trainers == 0 && std::ranges::count(checked.local, true) > 0) {
    require(state.setup.role == NodeRole::server, "a node with local data needs a trainer");
    state.log.info("this node is a server, so its local data is not used");
  }

  const std::scoped_lock lock(state.contexts_mutex);
  std::erase_if(state.contexts, [](const auto& context) { return context->is_finished(); });
  const RuntimeServices services{state.actors,
                                 state.transport ? &*state.transport : nullptr,
                                 leader.is_here ? std::vector<Endpoint>() : leader.endpoints,
                                 state.leader,
                                 state.threads,
                                 state.options.callback_timeout,
                                 state.options.stop_timeout,
                                 node->placement.compute_threads()};
  const auto context = std::make_shared<LiveContext>(services, number, state.setup.node_id(number), leader.is_here);
  if (checked.stream)
    checked.stream->attach([post = context->mailbox_of({Role::node_agent})] { post(StreamChanged{}); });
  wired.wire(*context, node);
  // A copy of the state, or a slice of two terms for each level of the tree.
  const std::size_t vectors =
      std::max<std::size_t>(checked.rule->slot_count() + 3, (2 * std::bit_width(checked.portions)) + 2);
  context->open(node->pool, (vectors * checked.size) + checked.traits.largest_message,
                pack(checked.job.starting_notes).bytes);
  state.contexts.push_back(context);
  return Run(std::make_shared<Run::State>(context, node->snapshots, checked.tunables));
}

bool Runtime::is_coordinator() const { return state_->leader.leads(); }

std::uint32_t Runtime::rank() const { return state_->setup.data_rank; }

std::uint32_t Runtime::nodes() const { return state_->setup.data_ranks; }

std::string Runtime::address() const {
  const Placement& placement = state_->setup.placement;
  return placement.join.empty() ? placement.address : placement.join;
}

std::string Runtime::briefing() const { return state_->briefing().text; }

std::string Runtime::cluster_name() const { return state_->briefing().cluster_name; }

std::optional<Notes> Runtime::starting_notes() const {
  require(!state_->leader.place().is_here, "starting_notes: it is for a node that joins");
  const std::scoped_lock lock(state_->visit_mutex);
  const std::string text = ask_for_briefing(state_->visit(asks_for_notes | (state_->runs_started + 1)));
  std::optional<Notes> notes;
  unpack({.bytes = text}, notes);
  return notes;
}

std::optional<Result> Runtime::watch(Listener& listener, const std::stop_token& stop, std::uint64_t run) const {
  require(!state_->leader.place().is_here, "watch: the runtime needs the coordinator's address in `join`");
  require(run > state_->runs_started, "watch: the run's number must be above {}", state_->runs_started.load());
  const std::scoped_lock lock(state_->visit_mutex);
  return watch_run(state_->visit(run), listener, stop);
}

std::string_view version() { return TROUPE_VERSION; }

}  // namespace troupe
