#include "api/run_state.hpp"

namespace troupe {
namespace {

void request(LiveStage& stage, WireMessage message) { stage.post({Role::member}, {stage.node(), std::move(message)}); }

void cancel(LiveStage& stage, std::string detail) {
  request(stage, StopRequest{{.reason = StopReason::cancelled, .detail = std::move(detail)}});
}

}  // namespace

void withdraw(LiveStage& stage, std::string detail) {
  if (stage.node() == coordinator_node) return cancel(stage, std::move(detail));
  request(stage, LeaveRequest{});
}

Run::Run(std::shared_ptr<State> state) : state_(std::move(state)) {}

Run::Run(Run&& other) noexcept = default;

Run& Run::operator=(Run&& other) noexcept {
  Run replaced(std::move(other));
  std::swap(state_, replaced.state_);
  return *this;
}

Run::~Run() {
  if (!state_) return;
  withdraw(*state_->stage, "the host let go of the run");
  state_->stage->wait_until(Time::max());
}

Result Run::wait() const { return state_->stage->wait_until(Time::max()).value(); }

std::optional<Result> Run::wait_for(Seconds timeout) const {
  return state_->stage->wait_until(after(Clock::now(), timeout));
}

void Run::stop() const { cancel(*state_->stage, "the host stopped the run"); }

void Run::leave() const { withdraw(*state_->stage, "the host stopped the run"); }

void Run::pause() const { request(*state_->stage, PauseRequest{true}); }

void Run::unpause() const { request(*state_->stage, PauseRequest{false}); }

void Run::set(const std::string& name, double value) const {
  check_change(state_->hyperparameters, name, value);
  request(*state_->stage, SetRequest{name, value});
}

Weights Run::snapshot() const { return state_->showcase->newest(); }

Follower Run::follow() const { return Follower(state_->showcase->follow()); }

}  // namespace troupe
