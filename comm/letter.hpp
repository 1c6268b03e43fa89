#pragma once

#include <variant>

#include "comm/local_messages.hpp"
#include "comm/messages.hpp"
#include "comm/population_messages.hpp"
#include "comm/shard_messages.hpp"
#include "core/parcel.hpp"

namespace troupe {

using WireMessage =
    std::variant<Hello, Roster, Ready, StateCopy, LostPeer, LeaveRequest, Supply, Step, Contribution, ReducedSlice,
                 StepReport, Commit, Evaluate, EvaluationReport, KeepBest, Announce, StopRequest, PauseRequest,
                 SetRequest, Finish, GroupName, BrokenExchange, Ticket, TicketReport, Pull, Pulled, Push, Pushed, Apply,
                 Release, Survey, Arrange, Move, Shipment, Receipt, ShardLayout, Gather, SaveRows, Tidy, Answer, Leg,
                 LegReport, Obtain, Obtained, Borrow, Lent, Retain, Show, LocalRound, Hand, Handed, SharedSigns,
                 LocalReport, Watch>;

struct Letter {
  ActorId to{};
  WireMessage message{};
};

Parcel encode(const Letter& letter);
/// Throws if the parcel is not a whole letter.
Letter decode_letter(const Parcel& parcel);

}  // namespace troupe
