#include "actors/messages.hpp"
#include "api/run_state.hpp"

namespace troupe {

Run::Run(std::shared_ptr<State> state) : state_(std::move(state)) {}

Run::Run(Run&& other) noexcept = default;

Run& Run::operator=(Run&& other) noexcept {
  Run replaced(std::move(other));
  std::swap(state_, replaced.state_);
  return *this;
}

Run::~Run() {
  if (!state_) return;
  request(*state_->context, LeaveRequest{"the host let go of the run"});
  state_->context->wait_until(Time::max());
}

Result Run::wait() const { return state_->context->wait_until(Time::max()).value(); }

std::optional<Result> Run::wait_for(Seconds timeout) const {
  return state_->context->wait_until(after(Clock::now(), timeout));
}

void Run::stop() const {
  request(*state_->context, StopRequest{{.reason = StopReason::cancelled, .detail = "the host stopped the run"}});
}

void Run::leave() const { request(*state_->context, LeaveRequest{"the host stopped the run"}); }

void Run::pause() const { request(*state_->context, PauseRequest{true}); }

void Run::unpause() const { request(*state_->context, PauseRequest{false}); }

void Run::set(const std::string& name, double value) const {
  check_change(state_->hyperparameters, name, value);
  request(*state_->context, SetRequest{name, value});
}

Weights Run::snapshot() const { return state_->snapshots->newest(); }

Follower Run::follow() const { return Follower(state_->snapshots->follow()); }

}  // namespace troupe
