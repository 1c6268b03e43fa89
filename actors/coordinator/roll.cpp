#include "actors/coordinator/roll.hpp"

#include <algorithm>

#include "core/overloaded.hpp"

namespace troupe {

NodeReport Roll::Stay::until(Time now) const {
  NodeReport whole = report;
  whole.seconds = Seconds(now - since).count();
  // The parameter server's exchanges overlap its arithmetic.
  whole.compute_seconds = std::min(whole.compute_seconds, whole.seconds);
  whole.exchange_seconds = std::min(whole.exchange_seconds, whole.seconds - whole.compute_seconds);
  return whole;
}

void Roll::arrive(const Peer& peer, std::uint64_t step, Time now) {
  present_.insert_or_assign(peer.id, Stay{{peer.rank, peer.address, step}, now, std::max(peer.trainers, 1U)});
  reported_at_.reset();
}

void Roll::depart(NodeId node, std::uint64_t step, std::string cause_of_loss, Time now) {
  constexpr std::size_t most_remembered = 1000;
  NodeReport& report = gone_.emplace_back(present_.extract(node).mapped().until(now));
  report.gone_after_step = step;
  report.cause_of_loss = std::move(cause_of_loss);
  if (gone_.size() > most_remembered) gone_.pop_front();
  reported_at_.reset();
}

void Roll::note(NodeId sender, const WireMessage& message) {
  const auto found = present_.find(sender);
  if (found == present_.end()) return;
  const auto add = [&report = found->second.report](double compute, double exchange, double trainers) {
    report.compute_seconds += compute / trainers;
    report.exchange_seconds += exchange / trainers;
  };
  // Tickets and legs are one trainer's.
  const double trainers = found->second.trainers;
  std::visit(
      Overloaded{[&](const StepReport& step) { add(step.compute_seconds, step.exchange_seconds, 1); },
                 [&](const LocalReport& round) { add(round.node.compute_seconds, round.node.exchange_seconds, 1); },
                 [&](const TicketReport& ticket) { add(ticket.compute_seconds, ticket.exchange_seconds, trainers); },
                 [&](const LegReport& leg) { add(leg.training_seconds, 0, trainers); }, [](const auto&) {}},
      message);
}

std::vector<NodeReport> Roll::reports(Time now) const {
  std::vector<NodeReport> all(gone_.begin(), gone_.end());
  for (const auto& [node, stay] : present_) all.push_back(stay.until(now));
  std::ranges::stable_sort(all, {}, &NodeReport::rank);
  return all;
}

std::vector<NodeReport> Roll::reports_if_due(Time now) {
  if (reported_at_ && now - *reported_at_ < Seconds(1)) return {};
  reported_at_ = now;
  return reports(now);
}

}  // namespace troupe
