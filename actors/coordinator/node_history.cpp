#include "actors/coordinator/node_history.hpp"

#include <algorithm>

namespace troupe {

NodeReport NodeHistory::PresentNode::until(Time now) const {
  NodeReport whole = report;
  whole.seconds = Seconds(now - since).count();
  // The parameter server's exchanges overlap its arithmetic.
  whole.compute_seconds = std::min(whole.compute_seconds, whole.seconds);
  whole.exchange_seconds = std::min(whole.exchange_seconds, whole.seconds - whole.compute_seconds);
  return whole;
}

void NodeHistory::inherit(const std::vector<NodeReport>& reports, const std::vector<Peer>& peers, Time now) {
  for (const NodeReport& report : reports) {
    const auto peer = std::ranges::find(peers, report.rank, &Peer::rank);
    if (report.gone_after_step) {
      gone_.push_back(report);
    } else if (peer != peers.end()) {
      const Time since = now - std::chrono::duration_cast<Time::duration>(Seconds(report.seconds));
      present_.try_emplace(peer->id, PresentNode{report, since, std::max(peer->trainers, 1U)});
    }
  }
}

void NodeHistory::arrive(const Peer& peer, std::uint64_t step, Time now) {
  present_.try_emplace(peer.id, PresentNode{{peer.rank, peer.address, step}, now, std::max(peer.trainers, 1U)});
  reported_at_.reset();
}

void NodeHistory::depart(NodeId node, std::uint64_t step, std::string cause_of_loss, Time now) {
  constexpr std::size_t most_remembered = 1000;
  const auto stay = present_.extract(node);
  if (!stay) return;
  NodeReport& report = gone_.emplace_back(stay.mapped().until(now));
  report.gone_after_step = step;
  report.cause_of_loss = std::move(cause_of_loss);
  if (gone_.size() > most_remembered) gone_.pop_front();
  reported_at_.reset();
}

void NodeHistory::add_times(NodeId node, double compute_seconds, double exchange_seconds) {
  NodeReport& report = present_.at(node).report;
  report.compute_seconds += compute_seconds;
  report.exchange_seconds += exchange_seconds;
}

void NodeHistory::add_trainer_times(NodeId node, double compute_seconds, double exchange_seconds) {
  const double trainers = present_.at(node).trainers;
  add_times(node, compute_seconds / trainers, exchange_seconds / trainers);
}

std::vector<NodeReport> NodeHistory::reports(Time now) const {
  std::vector<NodeReport> all(gone_.begin(), gone_.end());
  for (const auto& [node, stay] : present_) all.push_back(stay.until(now));
  std::ranges::stable_sort(all, {}, &NodeReport::rank);
  return all;
}

std::vector<NodeReport> NodeHistory::reports_if_due(Time now) {
  if (reported_at_ && now - *reported_at_ < Seconds(1)) return {};
  reported_at_ = now;
  return reports(now);
}

}  // namespace troupe
