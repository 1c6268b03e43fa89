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
  using Arrival = std::variant<LinkUp, LinkDown, Event>;

  explicit Call(const Visit& visit) : visit_(visit) {
    constexpr std::size_t most_message_bytes = 256U << 20U;
    add_common_messages(codec_);
    visit.transport.open({.run = visit.run,
                          .node = visit.visitor,
                          .limits = {most_message_bytes},
                          .on_up = [inbox = inbox_](const LinkUp& link) { inbox->put(link); },
                          .on_payload =
                              [inbox = inbox_, codec = codec_](NodeId, const Payload& payload) {
                                inbox->put(std::any_cast<Announce>(codec.decode(payload).body).event);
                              },
                          .on_down = [inbox = inbox_](const LinkDown& link) { inbox->put(link); }});
    visit.transport.dial(visit.run, unknown_leader, visit.coordinator, visit.patience);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { visit_.transport.close(visit_.run, ""); }

  /// Empty once `stop` is requested. Throws if the link is down.
  std::optional<Arrival> next(std::string_view purpose, const std::stop_token& stop = {}) {
    std::unique_lock lock(inbox_->mutex);
    inbox_->filled.wait(lock, stop, [&] { return !inbox_->arrivals.empty(); });
    if (stop.stop_requested()) return std::nullopt;
    if (const auto* down = std::get_if<LinkDown>(&inbox_->arrivals.front())) {
      const std::string message =
          fmt::format("cannot {} the run: this node {}{}", purpose,
                      down->failure == LinkFailure::lost ? "lost the coordinator: " : "", down->cause);
      if (down->failure == LinkFailure::refused) throw InputError(message);
      throw Error(message);
    }
    std::optional<Arrival> arrival = std::move(inbox_->arrivals.front());
    inbox_->arrivals.pop_front();
    if (const auto* up = std::get_if<LinkUp>(&*arrival)) leader_ = up->peer;
    return arrival;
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
  };

  const Visit& visit_;
  Codec codec_;
  NodeId leader_ = unknown_leader;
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
  if (!call.next("watch", control.stop_token())) return std::nullopt;
  call.send({});
  for (std::uint64_t heard = 1; const auto arrival = call.next("watch", control.stop_token()); ++heard) {
    const auto& event = std::get<Event>(*arrival);
    const auto* result = std::get_if<Result>(&event);
    // A run may end without having started.
    if (result == nullptr || heard > 1) call_listener(listener, event, control);
    if (result != nullptr) return *result;
    if (heard % heard_at_once == 0) call.send({heard});
  }
  return std::nullopt;
}

}  // namespace troupe
