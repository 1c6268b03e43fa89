#include "actors/messages.hpp"

#include "comm/message_types.hpp"

namespace troupe {

// Weights are left out of events and results: every node has its own.

static void serialize(Archive auto& archive, Standing& standing) {
  archive(standing.member, standing.settings, standing.score, standing.evaluation, standing.stopped, standing.lineage,
          standing.choices);
}

static void serialize(Archive auto& archive, NodeReport& node) {
  archive(node.rank, node.address, node.joined_after_step, node.gone_after_step, node.cause_of_loss, node.seconds,
          node.compute_seconds, node.exchange_seconds);
}

static void serialize(Archive auto& archive, StartEvent& event) {
  archive(event.step, event.epoch, event.total_steps, event.metrics, event.members, event.is_takeover,
          event.evaluations);
}

static void serialize(Archive auto& archive, StepEvent& event) {
  archive(event.step, event.epoch, event.samples, event.loss, event.lr, event.skipped, event.compute_seconds,
          event.exchange_seconds, event.wait_seconds, event.nodes, event.bytes_sent, event.elapsed_seconds,
          event.gradient_norms, event.staleness, event.records, event.member, event.node_reports);
}

static void serialize(Archive auto& archive, ValidationEvent& event) { archive(event.evaluation, event.leaderboard); }

static void serialize(Archive auto& archive, EpochEvent& event) {
  archive(event.epoch, event.step, event.train_loss, event.member);
}

static void serialize(Archive auto& archive, Result& result) {
  archive(result.stop, result.steps, result.epochs, result.samples, result.skipped_steps, result.skipped_samples,
          result.unreadable_samples, result.lost_samples, result.lost_updates, result.repeated_steps,
          result.dropped_events, result.bytes_sent, result.train_seconds, result.validation, result.test, result.best,
          result.evaluations, result.leaderboard, result.lineage, result.nodes);
}

void add_common_messages(Codec& codec) {
  add_message_types<Hello, Roster, Ready, StateCopy, LostPeer, LeaveRequest, StreamGrew, Contribution, ReducedSlice,
                    GroupName, BrokenExchange, Commit, Evaluate, EvaluationReport, KeepBest, Announce, Watch,
                    StopRequest, PauseRequest, SetRequest, Finish, Record, Ping, Acknowledgement, VoteRequest, Vote,
                    Elected, SteppedDown>(codec);
}

}  // namespace troupe
