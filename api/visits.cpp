#include "api/visits.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "actors/events.hpp"
#include "comm/letter.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

/// A link to the coordinator, with what has come over it.
class Call {
 public:
  struct Up {
    std::string text;
  };
  struct Down {
    std::string cause;
    LinkFailure failure;
  };
  using Arrival = std::variant<Up, Down, Event>;

  explicit Call(const Visit& visit) : visit_(visit) {
    constexpr std::size_t most_message_bytes = 256U << 20U;
    visit.transport.open(
        {.run = visit.run,
         .node = visit.visitor,
         .limits = {most_message_bytes},
         .on_up = [inbox = inbox_](NodeId, const std::string&, const std::string& text) { inbox->put(Up{text}); },
         .on_parcel =
             [inbox = inbox_](NodeId, const Parcel& parcel) {
               inbox->put(std::get<Announce>(decode_letter(parcel).message).event);
             },
         .on_down = [inbox = inbox_](NodeId, const std::string& cause,
                                     LinkFailure failure) { inbox->put(Down{cause, failure}); }});
    visit.transport.dial(visit.run, coordinator_node, visit.coordinator, visit.patience);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { visit_.transport.close(visit_.run, ""); }

  /// Empty once `stop` is requested. Throws if the link is down.
  std::optional<Arrival> next(std::string_view purpose, const std::stop_token& stop = {}) {
    std::unique_lock lock(inbox_->mutex);
    inbox_->filled.wait(lock, stop, [&] { return !inbox_->arrivals.empty(); });
    if (stop.stop_requested()) return std::nullopt;
    if (const auto* down = std::get_if<Down>(&inbox_->arrivals.front())) {
      const std::string message =
          fmt::format("cannot {} the run: this node {}{}", purpose,
                      down->failure == LinkFailure::lost ? "lost the coordinator: " : "", down->cause);
      if (down->failure == LinkFailure::refused) throw InputError(message);
      throw Error(message);
    }
    std::optional<Arrival> arrival = std::move(inbox_->arrivals.front());
    inbox_->arrivals.pop_front();
    return arrival;
  }

  void send(const Watch& watch) const {
    visit_.transport.send(visit_.run, coordinator_node, encode(Letter{{Role::coordinator}, watch}));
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
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

/// An onlooker can end its watching, and nothing else.
class Onlooking final : public Control {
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

std::string ask_for_briefing(const Visit& visit) { return std::get<Call::Up>(Call(visit).next("join").value()).text; }

std::optional<Result> watch_run(const Visit& visit, Listener& listener, const std::stop_token& stop) {
  constexpr std::uint64_t heard_at_once = 64;
  require(listener.spec().mode != ListenerMode::decide, "watch: the listener \"{}\" must have the mode watch",
          listener.spec().name);
  Onlooking control;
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
