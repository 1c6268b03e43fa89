#include "troupe/runtime.hpp"

#include <algorithm>
#include <bit>
#include <future>
#include <random>

#include "actors/cast.hpp"
#include "api/environment.hpp"
#include "api/run_state.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

constexpr std::uint32_t most_threads = 4096;

void check(const RuntimeOptions& options) {
  require(options.trainers.value_or(0) <= most_threads && options.feeders <= most_threads,
          "runtime: trainers and feeders must each be at most {}", most_threads);
  require(options.listen.empty() || options.join.empty(), "runtime: a node either listens or joins");
  require(options.nodes > 0, "runtime: nodes must be at least 1");
  require(options.nodes == 1 || !options.listen.empty(), "runtime: waiting for {} nodes needs an address to listen at",
          options.nodes);
  for (const Seconds timeout :
       {options.join_timeout, options.failure_timeout, options.callback_timeout, options.stop_timeout}) {
    require(timeout.count() > 0, "runtime: timeouts must be above 0");
  }
}

NodeId random_node_id() {
  std::random_device device;
  return std::uniform_int_distribution<NodeId>(coordinator_node + 1)(device);
}

}  // namespace

struct Runtime::State {
  explicit State(RuntimeOptions given)
      : options(std::move(given)), log(options.log), threads(options.on_thread_start, log), actors(threads) {
    const bool is_placed = !options.listen.empty() || !options.join.empty();
    const std::optional<LaunchRole> role = is_placed ? std::nullopt : role_from_environment();
    if (role) (role->rank == 0 ? options.listen : options.join) = role->coordinator;
    placement = {.trainers = options.trainers.value_or(
                     std::max(available_cores() / std::max(role ? role->local_nodes : 1, 1U), 1U)),
                 .feeders = options.feeders,
                 .join = options.join,
                 .rank = role ? std::optional(role->rank) : std::nullopt,
                 .nodes = role ? role->nodes : options.nodes,
                 .join_timeout = options.join_timeout,
                 .failure_timeout = options.failure_timeout};
    if (!is_placed && !role) {
      require(placement.trainers > 0, "runtime: a process that works alone needs a trainer");
      return;
    }
    NetworkOptions network_options{.briefing = options.briefing, .failure_timeout = options.failure_timeout};
    if (options.join.empty()) {
      network_options.listener =
          role && role->listener ? adopt_listener(*role->listener) : listen_at(resolve(options.listen).front());
      placement.address = Endpoint::local_end_of(network_options.listener).text();
    } else {
      coordinator = resolve(options.join);
    }
    network.emplace(std::move(network_options), threads, log);
  }

  ~State() {
    for (const auto& stage : stages) cancel(*stage, "the runtime was destroyed");
    for (const auto& stage : stages) stage->wait_until(Time::max());
    for (const auto& stage : stages) stage->join_all();
  }

  RuntimeOptions options;
  Placement placement;
  std::vector<Endpoint> coordinator;
  Log log;
  ThreadStarter threads;
  ActorSystem actors;
  std::optional<Network> network;

  std::mutex stages_mutex;
  std::uint64_t runs_started = 0;
  std::vector<std::shared_ptr<LiveStage>> stages;
  std::mutex briefing_mutex;
};

Runtime::Runtime(RuntimeOptions options) {
  check(options);
  state_ = std::make_unique<State>(std::move(options));
}

Runtime::~Runtime() = default;

Run Runtime::start(Job job) {
  State& state = *state_;
  const auto node = std::make_shared<const Node>(CheckedJob(std::move(job)), state.placement, state.log);
  const CheckedJob& checked = node->checked;
  require(state.placement.trainers > 0 || std::ranges::count(checked.local, true) == 0,
          "a node with local data needs a trainer");

  const std::scoped_lock lock(state.stages_mutex);
  std::erase_if(state.stages, [](const auto& stage) { return stage->is_finished(); });
  const Facilities facilities{state.actors,
                              state.network ? &*state.network : nullptr,
                              state.coordinator,
                              state.threads,
                              state.options.callback_timeout,
                              state.options.stop_timeout};
  const auto stage = std::make_shared<LiveStage>(facilities, state.runs_started + 1,
                                                 is_coordinator() ? coordinator_node : random_node_id());
  if (checked.stream) {
    checked.stream->attach([weak = std::weak_ptr(stage)] {
      if (const auto alive = weak.lock()) alive->post({Role::member}, {alive->node(), StreamChanged{}});
    });
  }
  wire_sync(*stage, node);
  // A copy of the state, or a slice of two terms for each level of the tree.
  const std::size_t largest_letter =
      checked.size * std::max<std::size_t>(checked.rule->slot_count() + 2, 2 * std::bit_width(checked.portions) + 2);
  stage->open(node->pool, largest_letter);
  ++state.runs_started;
  state.stages.push_back(stage);
  return Run(std::make_shared<Run::State>(stage, node->showcase, checked.hyperparameters()));
}

bool Runtime::is_coordinator() const { return state_->options.join.empty(); }

std::string Runtime::address() const { return is_coordinator() ? state_->placement.address : state_->options.join; }

std::string Runtime::briefing() const {
  if (is_coordinator()) return state_->options.briefing;
  const std::scoped_lock lock(state_->briefing_mutex);
  Network& network = state_->network.value();
  const auto answer = std::make_shared<std::promise<std::string>>();
  const auto answered = std::make_shared<bool>(false);
  network.open({.run = 0,
                .node = random_node_id(),
                .on_up =
                    [=](NodeId, const std::string&, const std::string& text) {
                      *answered = true;
                      answer->set_value(text);
                    },
                .on_down =
                    [=](NodeId, const std::string& cause, bool refused) {
                      if (*answered) return;
                      answer->set_exception(refused ? std::make_exception_ptr(InputError(cause))
                                                    : std::make_exception_ptr(Error(cause)));
                    }});
  std::future<std::string> text = answer->get_future();
  network.dial(0, coordinator_node, state_->coordinator, state_->options.join_timeout);
  text.wait();
  network.close(0);
  return text.get();
}

std::string_view version() { return TROUPE_VERSION; }

}  // namespace troupe
