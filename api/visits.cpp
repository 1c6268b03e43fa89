#include "api/visits.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "actors/events.hpp"
#include "comm/codec.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

/// A link to the coordinator, with what has come over it.
class Call {
 public:
  using Arrival = std::variant<LinkUp, LinkDown, Event, Roster>;

  explicit Call(const Visit& visit) : visit_(visit) {
    constexpr std::size_t most_message_bytes = 256U << 20U;
    add_common_messages(codec_);
    visit.transport.open({.run = visit.run,
                          .node = visit.visitor,
                          .limits = {most_message_bytes},
                          .on_up = [inbox = inbox_](const LinkUp& link) { inbox->put(link); },
                          .on_payload =
                              [inbox = inbox_, codec = codec_](NodeId, const Payload& payload) {
                                const std::any body = codec.decode(payload).body;
                                const auto* roster = std::any_cast<Roster>(&body);
                                inbox->put(roster != nullptr ? Arrival(*roster) : std::any_cast<Announce>(body).event);
                              },
                          .on_down = [inbox = inbox_](const LinkDown& link) { inbox->put(link); }});
    visit.transport.dial(visit.run, unknown_leader, visit.coordinator, visit.patience);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { visit_.transport.close(visit_.run, ""); }

  /// A link that is up, or an event. Empty once `stop` is requested. Throws if the link is down for good.
  std::optional<Arrival> next(std::string_view purpose, const std::stop_token& stop = {}) {
    while (std::optional<Arrival> arrival = inbox_->take(stop)) {
      if (const auto* up = std::get_if<LinkUp>(&*arrival)) leader_ = up->peer;
      if (auto* roster = std::get_if<Roster>(&*arrival)) {
        roster_ = std::move(*roster);
      } else if (const auto* down = std::get_if<LinkDown>(&*arrival)) {
        down->failure == LinkFailure::lost&& roster_.allows_takeover() ? find_successor() : fail(purpose, *down);
      } else {
        return arrival;
      }
    }
    return std::nullopt;
  }

  void send(const Watch& watch) const {
    visit_.transport.send(visit_.run, leader_, codec_.encode({{Role::coordinator}, watch}));
  }

 private:
  struct Inbox {
    std::mutex mutex;
    std::condition_variable_any filled;
    std::deque<Arrival> arrivals;

    void put(Arrival arrival) {
      const std::scoped_lock lock(mutex);
      arrivals.push_back(std::move(arrival));
      filled.notify_one();
    }

    std::optional<Arrival> take(const std::stop_token& stop) {
      std::unique_lock lock(mutex);
      filled.wait(lock, stop, [&] { return !arrivals.empty(); });
      if (stop.stop_requested()) return std::nullopt;
      std::optional<Arrival> first = std::move(arrivals.front());
      arrivals.pop_front();
      return first;
    }
  };

  void find_successor() const {
    std::vector<Endpoint> endpoints;
    for (const Peer& peer : std::span(roster_.peers).subspan(1))
      endpoints.push_back(resolve(peer.address).front().heard_from(visit_.coordinator.at(0)));
    endpoints.insert(endpoints.end(), visit_.coordinator.begin(), visit_.coordinator.end());
    visit_.transport.dial(visit_.run, unknown_leader, std::move(endpoints), visit_.rejoin_timeout);
  }

  void fail(std::string_view purpose, const LinkDown& down) const {
    const char* loss = down.failure == LinkFailure::lost ? "lost the coordinator: " : "lost the coordinator, and ";
    const std::string message =
        fmt::format("cannot {} the run: this node {}{}", purpose, leader_ == unknown_leader ? "" : loss, down.cause);
    if (down.failure == LinkFailure::refused) throw InputError(message);
    throw Error(message);
  }

  const Visit& visit_;
  Codec codec_;
  NodeId leader_ = unknown_leader;
  Roster roster_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

/// A remote watcher can end its watching, and nothing else.
class RemoteControl final : public Control {
 public:
  void stop(Stop /*why*/) override { source_.request_stop(); }
  [[nodiscard]] std::stop_token stop_token() const override { return source_.get_token(); }

  void set(const std::string& /*name*/, double /*value*/) override { refuse("set"); }
  void stop_member(std::uint32_t /*member*/, Stop /*why*/) override { refuse("stop_member"); }
  void keep_as_best() override { refuse("keep_as_best"); }
  void save(std::function<void(const Checkpoint&)> /*write*/, TableSaves /*tables*/) override { refuse("save"); }
  std::map<std::string, double>& state() override { refuse("state"); }

 private:
  [[noreturn]] static void refuse(std::string_view function) {
    reject("{}: a listener that watches from outside the run cannot call it", function);
  }

  std::stop_source source_;
};

}  // namespace

std::string ask_for_briefing(const Visit& visit) { return std::get<LinkUp>(Call(visit).next("join").value()).text; }

std::optional<Result> watch_run(const Visit& visit, Listener& listener, const std::stop_token& stop) {
  constexpr std::uint64_t heard_at_once = 64;
  require(listener.spec().mode != ListenerMode::decide, "watch: the listener \"{}\" must have the mode watch",
          listener.spec().name);
  RemoteControl control;
  const std::stop_callback passing_on(stop, [&] { control.stop({}); });
  Call call(visit);
  bool has_started = false;
  std::uint64_t heard = 0;
  while (const auto arrival = call.next("watch", control.stop_token())) {
    const auto* event = std::get_if<Event>(&*arrival);
    if (event == nullptr) {
      call.send({heard = 0});
      continue;
    }
    const auto* result = std::get_if<Result>(event);
    // A run may end without having started.
    if (result == nullptr || has_started) call_listener(listener, *event, control);
    if (result != nullptr) return *result;
    has_started = true;
    if (++heard % heard_at_once == 0) call.send({heard});
  }
  return std::nullopt;
}

}  // namespace troupe
