#include "actors/runtime/actor_system.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "actors/runtime/context.hpp"

// CAF's lock-free mailbox is compiled into its library, where ThreadSanitizer cannot see it hand a message over.
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define TROUPE_SENT(message) __tsan_release(const_cast<void*>(static_cast<const void*>(message)))
#define TROUPE_RECEIVED(message) __tsan_acquire(const_cast<void*>(static_cast<const void*>(message)))
#else
#define TROUPE_SENT(message)
#define TROUPE_RECEIVED(message)
#endif

namespace troupe {

/// The one message type. It is never serialized, since CAF's serializer corrupts floats. Empty, it ends the actor.
struct Delivery {  // NOLINT(misc-use-internal-linkage): CAF names it
  std::shared_ptr<Envelope> envelope;
};

}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Delivery)

namespace troupe {
namespace {

class Timers final : public caf::detail::simple_actor_clock {
 public:
  /// CAF would keep what is left of an actor until its last timer fires.
  void forget(const caf::abstract_actor* actor) {
    std::erase_if(schedule_, [&](const auto& entry) {
      const auto* message = dynamic_cast<const actor_msg*>(entry.second.get());
      return message != nullptr && message->receiver->get() == actor;
    });
  }
};

class Scheduler final : public caf::scheduler::abstract_coordinator, private caf::execution_unit {
 public:
  Scheduler(caf::actor_system& owner, ThreadStarter threads)
      : abstract_coordinator(owner), execution_unit(&owner), threads_(std::move(threads)) {}

  // Unlike CAF's own schedulers, this one starts no printer actor: the library writes nothing.
  void start() override {
    thread_ = threads_.start(ThreadRole::actors, 0, [this] { serve(); });
  }

  void stop() override {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    lock.unlock();
    signal_.notify_one();
    thread_.join();
    clock_.cancel_all();
  }

  void enqueue(caf::resumable* actor) override {
    const std::scoped_lock lock(mutex_);
    runnable_.push_back(actor);
  }

  /// Only the thread that is running handlers touches it.
  Timers& clock() noexcept override { return clock_; }

  void run_handlers() {
    std::unique_lock lock(mutex_);
    const Time timer_before = next_timer_;
    if (drain(lock) && (!runnable_.empty() || next_timer_ < timer_before || waiting_for_turn_)) signal_.notify_one();
  }

  void wake() { signal_.notify_one(); }

 private:
  void exec_later(caf::resumable* actor) override { enqueue(actor); }

  /// Returns false if another thread has the turn.
  bool drain(std::unique_lock<std::mutex>& lock) {
    // A thread has work of its own, so under a flood of messages it leaves the rest to the system's thread.
    constexpr int most_resumes = 256;
    constexpr std::size_t messages_in_a_resume = 64;
    if (std::exchange(draining_, true)) return false;
    if (next_timer_ != Time::max() && next_timer_ <= Clock::now()) {
      lock.unlock();
      clock_.trigger_expired_timeouts();
      lock.lock();
    }
    for (int resumes = 0; resumes < most_resumes && !runnable_.empty(); ++resumes) {
      caf::resumable* actor = runnable_.front();
      runnable_.pop_front();
      lock.unlock();
      const bool has_more = actor->resume(this, messages_in_a_resume) == caf::resumable::resume_later;
      if (!has_more) caf::intrusive_ptr_release(actor);
      lock.lock();
      if (has_more) runnable_.push_back(actor);
    }
    next_timer_ = clock_.schedule().empty() ? Time::max() : clock_.schedule().begin()->first;
    draining_ = false;
    return true;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (!stopping_ || !runnable_.empty()) {
      waiting_for_turn_ = !drain(lock);
      if (waiting_for_turn_ || (runnable_.empty() && !stopping_)) {
        signal_.wait_until(lock, waiting_for_turn_ ? Time::max() : next_timer_);
      }
    }
  }

  ThreadStarter threads_;
  std::mutex mutex_;
  std::condition_variable signal_;
  std::deque<caf::resumable*> runnable_;
  Timers clock_;
  Time next_timer_ = Time::max();
  bool draining_ = false;
  bool waiting_for_turn_ = false;
  bool stopping_ = false;
  std::jthread thread_;
};

struct Config : caf::actor_system_config {
  explicit Config(const ThreadStarter& threads) {
    module_factories.emplace_back([threads](caf::actor_system& system) { return new Scheduler(system, threads); });
  }
};

caf::mailbox_element_ptr message_of(Delivery delivery) {
  auto message = caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(delivery));
  TROUPE_SENT(message->content().get(0));
  return message;
}

}  // namespace

class ActorSystem::Mailbox {
 public:
  explicit Mailbox(caf::actor actor) : actor_(std::move(actor)) {}
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() { actor_->enqueue(message_of({}), nullptr); }

  [[nodiscard]] const caf::actor& actor() const { return actor_; }

 private:
  caf::actor actor_;
};

struct ActorSystem::State {
  explicit State(const ThreadStarter& threads) : config(threads), system(config) {
    // The scheduler runs what is left as it stops.
    system.await_actors_before_shutdown(false);
  }

  Scheduler& scheduler() { return dynamic_cast<Scheduler&>(system.scheduler()); }

  Config config;
  caf::actor_system system;
};

ActorSystem::ActorSystem(const ThreadStarter& threads) : state_(std::make_unique<State>(threads)) {}

ActorSystem::~ActorSystem() = default;

ActorSystem::Address ActorSystem::spawn(std::function<void(Envelope&)> receive) {
  // An argument, not a capture: without one, CAF 0.17 dereferences a null pointer, and hardened builds abort.
  const auto behave = [](caf::event_based_actor* self, std::function<void(Envelope&)> handle) {
    return caf::behavior{[self, handle = std::move(handle)](const Delivery& delivery) {
      TROUPE_RECEIVED(&delivery);
      if (delivery.envelope) return handle(*delivery.envelope);
      dynamic_cast<Timers&>(self->clock()).forget(self);
      self->quit();
    }};
  };
  return std::make_shared<const Mailbox>(state_->system.spawn(behave, std::move(receive)));
}

void ActorSystem::send(const Address& to, Envelope envelope) {
  to->actor()->enqueue(message_of({std::make_shared<Envelope>(std::move(envelope))}), nullptr);
}

void ActorSystem::send_at(Time time, const Address& to, Envelope envelope) {
  state_->scheduler().clock().schedule_message(time, caf::actor_cast<caf::strong_actor_ptr>(to->actor()),
                                               message_of({std::make_shared<Envelope>(std::move(envelope))}));
}

void ActorSystem::run_handlers() { state_->scheduler().run_handlers(); }

void ActorSystem::wake() { state_->scheduler().wake(); }

}  // namespace troupe
