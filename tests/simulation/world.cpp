#include "tests/simulation/world.hpp"

#include <algorithm>
#include <iostream>

#include "actors/topologies/registry.hpp"
#include "api/environment.hpp"

namespace troupe::test {

/// One direction of a link. An empty payload is the end of it.
struct World::Wire {
  NodeId from = 0;
  std::weak_ptr<SimulatedNode> to{};
  std::weak_ptr<Wire> reverse{};
  std::deque<std::optional<Payload>> queue{};
};

class SimulatedNode final : public ActorContext {
 public:
  SimulatedNode(World& world, NodeId id, bool leads, double slowness)
      : ActorContext(id, leads), world_(world), id_(id), slowness_(slowness) {}

  std::shared_ptr<SimulatedNode> shared() { return std::static_pointer_cast<SimulatedNode>(shared_from_this()); }
  [[nodiscard]] Time now() const override { return world_.now(); }
  [[nodiscard]] std::stop_token stop_token() const override { return stop_.get_token(); }
  void request_stop() override { stop_.request_stop(); }

  void spawn(ActorId id, std::shared_ptr<Actor> actor) override {
    mailboxes_[id] = std::make_shared<Mailbox>(Mailbox{actor});
    send(id, {id_, Continuation{[starting = actor.get()] { starting->start(); }}});
  }

  void dismiss(ActorId id) override { mailboxes_.extract(id).mapped()->actor->dismiss(); }

  void send(ActorId to, Envelope envelope) override {
    if (!mailboxes_.contains(to)) return;
    mailboxes_[to]->queue.push_back(std::move(envelope));
    later(world_.jitter(2e-5), [weak = std::weak_ptr(mailboxes_[to])] {
      const std::shared_ptr<Mailbox> mailbox = weak.lock();
      if (!mailbox) return;
      Envelope next = std::move(mailbox->queue.front());
      mailbox->queue.pop_front();
      mailbox->actor->deliver(next);
    });
  }

  void send_at(Time time, ActorId to, Envelope envelope) override {
    later(time - now(), [this, to, envelope = std::move(envelope)] { send(to, envelope); });
  }

  void run(WorkerId worker, TaskKind kind, std::function<void()> work, ActorId owner,
           std::function<void(const TaskOutcome&)> done) override {
    tasks_[worker].emplace_back([this, kind, work = std::move(work), owner, done = std::move(done)] {
      const bool is_wanted = !stop_.stop_requested() || kind == TaskKind::callback || kind == TaskKind::write;
      TaskOutcome outcome{.completed = is_wanted};
      try {
        if (is_wanted) work();
      } catch (const std::exception& error) {
        outcome = {.error = error.what()};
      }
      send(owner, {id_, Continuation{[done, outcome] { done(outcome); }}});
    });
    Time& free_at = free_at_[worker];
    free_at = after(std::max(free_at, now()), world_.jitter(1e-3) * slowness_);
    later(free_at - now(), [this, worker] {
      const std::function<void()> task = std::move(tasks_[worker].front());
      tasks_[worker].pop_front();
      task();
    });
  }

  void send_to_node(NodeId peer, Payload payload) override {
    if (!links.contains(peer)) return;
    ++sent.messages;
    sent.other_bytes += static_cast<double>(payload.bytes.size());
    for (Floats& tensor : payload.tensors) {
      const Floats copy = Floats::allocate(tensor.size());
      std::ranges::copy(tensor.span(), copy.data());
      sent.tensor_bytes += static_cast<double>((tensor = copy).span().size_bytes());
    }
    world_.transmit(links[peer], std::move(payload));
  }

  void dial(NodeId peer, const std::string& /*address*/, Seconds patience) override {
    const Time give_up_at = dials[peer] = after(now(), patience);
    later(world_.jitter(1e-3), [this, peer, give_up_at] { world_.dial(shared(), peer, give_up_at); });
  }

  void find_leader(const std::vector<std::string>& addresses, Seconds patience) override {
    searched.clear();
    for (const std::string& address : addresses) searched.push_back(std::stoull(address));
    if (!dials.contains(unknown_leader)) dial(unknown_leader, "", patience);
  }

  void refer_callers_to(const std::string& address) override {
    referral = address.empty() ? unknown_leader : std::stoull(address);
    if (leads()) world_.leader_ = id_;
  }

  void hang_up(NodeId peer) override {
    dials.erase(peer);
    if (links.contains(peer)) lose(peer, "this node hung up");
  }

  void close(Result final_result) override {
    result = std::move(final_result);
    stop_running();
  }

  void stop_running() {
    is_running = false;
    while (!links.empty()) hang_up(links.begin()->first);
  }

  void lose(NodeId peer, const std::string& cause) {
    world_.transmit(links.extract(peer).mapped(), std::nullopt);
    send({Role::node_agent}, {id_, LinkDown{peer, cause}});
  }

  /// Nothing happens on a node while it is frozen, nor once it has gone.
  void later(Seconds wait, std::function<void()> action) {
    world_.schedule(wait, [self = shared(), action = std::move(action)] {
      if (!self->is_running) return;
      if (self->now() < self->thaws_at) return self->later(self->thaws_at - self->now(), action);
      action();
    });
  }

  bool is_running = true;
  Time thaws_at;
  std::optional<Result> result;
  Traffic sent;
  std::map<NodeId, std::shared_ptr<World::Wire>> links;
  std::map<NodeId, Time> dials;
  /// A node's address is its name. Those that it joins at, and also looks for a leader at, and sends callers on to.
  std::optional<NodeId> entrance;
  std::vector<NodeId> searched;
  NodeId referral = unknown_leader;

 private:
  struct Mailbox {
    std::shared_ptr<Actor> actor;
    std::deque<Envelope> queue{};
  };

  World& world_;
  NodeId id_;
  double slowness_;
  std::stop_source stop_;
  std::map<ActorId, std::shared_ptr<Mailbox>> mailboxes_;
  std::map<WorkerId, std::deque<std::function<void()>>> tasks_;
  std::map<WorkerId, Time> free_at_;
};

World::World(std::uint64_t seed) : random_(seed), now_(std::chrono::seconds(1)) {}

World::~World() = default;

void World::schedule(Seconds wait, std::function<void()> action) {
  agenda_.emplace(after(now_, std::max(wait, Seconds(0))), std::move(action));
}

bool World::run() {
  while (!agenda_.empty() && now_ < Time(std::chrono::hours(1))) {
    const auto next = agenda_.extract(agenda_.begin());
    now_ = next.key();
    trace_ = Random(trace_).fork(static_cast<std::uint64_t>(now_.time_since_epoch().count()))();
    next.mapped()();
  }
  return agenda_.empty();
}

Seconds World::jitter(double typical) {
  return Seconds(typical * random_.uniform(0.1F, 2) * (random_.below(50) == 0 ? 100 : 1));
}

NodeId World::add_node(const Job& job, Placement placement, bool coordinates, double slowness) {
  const NodeId id = 1 + random_.below(1'000'000'000);
  if (coordinates) leader_ = founder_ = id;
  placement.address = std::to_string(id);
  placement.join = coordinates ? "" : "the coordinator";
  placement.join_timeout = Seconds(60);
  placement.rejoin_timeout = rejoin_timeout;
  placement.failure_timeout = failure_timeout;
  nodes_[id] = std::make_shared<SimulatedNode>(*this, id, coordinates, slowness);
  if (!coordinates) nodes_[id]->entrance = entrance_;
  const auto print = [this, id](LogLevel /*level*/, std::string_view line) {
    std::cout << Seconds(now_.time_since_epoch()).count() << ' ' << id << ": " << line << '\n';
  };
  const Log log = process_environment("TROUPE_SIMULATION_LOG") ? Log(print) : Log();
  WiredJob wired = check_job(job);
  wired.wire(*nodes_[id], std::make_shared<const Node>(std::move(wired.checked), placement, log));
  return id;
}

std::vector<NodeId> World::running() const {
  std::vector<NodeId> ids;
  for (const auto& [id, node] : nodes_) {
    if (node->is_running) ids.insert(id == leader_ ? ids.begin() : ids.end(), id);
  }
  return ids;
}

const std::optional<Result>& World::result_of(NodeId node) const { return nodes_.at(node)->result; }

bool World::leads(NodeId node) const {
  const SimulatedNode& its = *nodes_.at(node);
  return its.leads() && (its.is_running || its.result);
}

std::uint64_t World::term_of(NodeId node) const { return nodes_.at(node)->term(); }

const Codec& World::codec_of(NodeId node) const { return nodes_.at(node)->codec(); }

Traffic World::sent_by(NodeId node) const { return nodes_.at(node)->sent; }

Time World::blocked_until(NodeId from, NodeId to) const {
  const auto cut = cut_until_.find(std::minmax(from, to));
  return std::max(cut == cut_until_.end() ? Time() : cut->second,
                  nodes_.contains(to) ? nodes_.at(to)->thaws_at : Time());
}

NodeId World::leader_found_by(const SimulatedNode& from) {
  std::vector<NodeId> tried = from.searched;
  if (from.entrance) tried.push_back(*from.entrance == unknown_leader ? founder_ : *from.entrance);
  const auto answers = [&](NodeId id) {
    return id != from.node() && nodes_.contains(id) && nodes_[id]->is_running && blocked_until(from.node(), id) <= now_;
  };
  std::vector<NodeId> found;
  for (NodeId id : tried) {
    if (answers(id) && !nodes_[id]->leads()) id = nodes_[id]->referral;
    if (answers(id) && nodes_[id]->leads()) found.push_back(id);
  }
  if (found.size() > 1) return found[random_.below(found.size())];
  return found.empty() ? unknown_leader : found[0];
}

void World::dial(const std::shared_ptr<SimulatedNode>& from, NodeId dialled, Time give_up_at) {
  if (!from->dials.contains(dialled) || from->dials[dialled] != give_up_at) return;
  const NodeId to = dialled == unknown_leader ? leader_found_by(*from) : dialled;
  // As in the transport, a peer that is linked is not called again.
  if (dialled != unknown_leader && from->links.contains(to)) return void(from->dials.erase(dialled));
  const bool is_there = nodes_.contains(to) && nodes_[to]->is_running;
  if (!is_there || blocked_until(from->node(), to) > now_) {
    if (now_ < give_up_at && (is_there || dialled == unknown_leader)) {
      return from->later(Seconds(0.1), [this, caller = from.get(), dialled, give_up_at] {
        dial(caller->shared(), dialled, give_up_at);
      });
    }
    from->dials.erase(dialled);
    return from->send({Role::node_agent},
                      {from->node(), LinkDown{dialled, "cannot reach it", LinkFailure::unreachable}});
  }
  from->dials.erase(dialled);
  const std::shared_ptr<SimulatedNode> called = nodes_[to];
  const auto there = std::make_shared<Wire>(from->node(), called);
  const auto back = std::make_shared<Wire>(to, from, there);
  there->reverse = back;
  for (const auto& [node, wire] : {std::pair{called, back}, {from, there}}) {
    const NodeId peer = wire->to.lock()->node();
    if (node->links.contains(peer)) node->lose(peer, "it connected again");
    node->links[peer] = wire;
    node->send({Role::node_agent},
               {node->node(), LinkUp{peer, std::to_string(node->node()), node == from && dialled == unknown_leader}});
  }
}

void World::transmit(const std::shared_ptr<Wire>& wire, std::optional<Payload> payload) {
  wire->queue.push_back(std::move(payload));
  schedule(jitter(3e-4), [this, wire] { pump(wire); });
}

void World::pump(const std::shared_ptr<Wire>& wire) {
  const std::shared_ptr<SimulatedNode> to = wire->to.lock();
  if (wire->queue.empty() || !to || !to->is_running) return;
  if (const Time until = blocked_until(wire->from, to->node()); until > now_)
    return schedule(until - now_, [this, wire] { pump(wire); });
  // The first message without tensors may overtake those with them.
  auto chosen =
      std::ranges::find_if(wire->queue, [](const auto& payload) { return payload && payload->tensors.empty(); });
  if (chosen == wire->queue.end() || random_.below(2) == 0) chosen = wire->queue.begin();
  const std::optional<Payload> payload = std::move(*chosen);
  wire->queue.erase(chosen);
  if (!to->links.contains(wire->from) || to->links[wire->from] != wire->reverse.lock()) return;
  if (!payload) return to->lose(wire->from, "the connection closed");
  Message message = to->codec().decode(*payload);
  to->send(message.to, {wire->from, std::move(message.body), message.term});
}

void World::crash(NodeId node) {
  // What it had sent last may never have left.
  for (const auto& [peer, wire] : nodes_.at(node)->links) wire->queue.resize(random_.below(wire->queue.size() + 1));
  nodes_.at(node)->stop_running();
}

// Each end notices the silence by itself, a little before or after the other.
void World::time_out_links(NodeId one, std::optional<NodeId> other, Seconds silence) {
  if (silence < failure_timeout) return;
  const auto time_out = [&](const std::shared_ptr<SimulatedNode>& node, NodeId peer) {
    if (!node->links.contains(peer)) return;
    node->later(failure_timeout * random_.uniform(0.8F, 1), [noticing = node.get(), peer, wire = node->links[peer]] {
      if (!noticing->links.contains(peer) || noticing->links[peer] != wire) return;
      wire->queue.clear();
      noticing->lose(peer, "it was silent");
    });
  };
  for (const auto& [id, node] : nodes_) {
    if (!other || id == *other) time_out(node, one);
  }
  if (other) time_out(nodes_.at(one), *other);
}

void World::freeze(NodeId node, Seconds duration) {
  nodes_.at(node)->thaws_at = std::max(nodes_.at(node)->thaws_at, after(now_, duration));
  time_out_links(node, std::nullopt, duration);
}

void World::partition(NodeId one, NodeId other, Seconds duration) {
  Time& until = cut_until_[std::minmax(one, other)];
  until = std::max(until, after(now_, duration));
  time_out_links(one, other, duration);
}

void World::reset(NodeId noticing, NodeId other, Seconds duration) {
  partition(noticing, other, duration);
  if (nodes_.at(noticing)->links.contains(other)) nodes_.at(noticing)->lose(other, "the connection was reset");
}

void World::deliver(NodeId node, ActorId to, Envelope envelope) { nodes_.at(node)->send(to, std::move(envelope)); }

// A node that is elected before it hears this cancels the run, as any coordinator does.
void World::ask_to_leave(NodeId node) {
  nodes_.at(node)->send({Role::node_agent}, {node, LeaveRequest{"a node left the run"}});
}

void World::pause_for(Seconds duration) {
  const auto ask = [this](bool paused) {
    nodes_.at(leader_)->send({Role::node_agent}, {leader_, PauseRequest{paused}});
  };
  ask(true);
  schedule(duration, [ask] { ask(false); });
}

void World::cancel() {
  nodes_.at(leader_)->send({Role::node_agent}, {leader_, StopRequest{{.reason = StopReason::cancelled}}});
}

}  // namespace troupe::test
