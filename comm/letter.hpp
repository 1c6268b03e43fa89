#pragma once

#include <variant>

#include "comm/local_messages.hpp"
#include "comm/messages.hpp"
#include "comm/population_messages.hpp"
#include "comm/shard_messages.hpp"
#include "core/parcel.hpp"

namespace troupe {

using WireVariant =
    std::variant<Hello, Roster, Ready, StateCopy, LostPeer, LeaveRequest, Supply, Step, Contribution, ReducedSlice,
                 StepReport, Commit, Evaluate, EvaluationReport, KeepBest, Announce, StopRequest, PauseRequest,
                 SetRequest, Finish, GroupName, BrokenExchange, Ticket, TicketReport, Pull, Pulled, Push, Pushed, Apply,
                 Release, Survey, Arrange, Move, Shipment, Receipt, ShardLayout, Gather, SaveRows, Tidy, Answer, Leg,
                 LegReport, Obtain, Obtained, Borrow, Lent, Retain, Show, LocalRound, Hand, Handed, SharedSigns,
                 LocalReport, Watch>;

/// Copying, moving and destroying so large a variant takes seconds to compile, so one source file does it for all.
struct WireMessage : WireVariant {
  using WireVariant::variant;
  WireMessage();
  WireMessage(const WireMessage& other);
  WireMessage(WireMessage&& other) noexcept;
  WireMessage& operator=(const WireMessage& other);
  WireMessage& operator=(WireMessage&& other) noexcept;
  ~WireMessage();
};

struct Letter {
  ActorId to{};
  WireMessage message{};
};

Parcel encode(const Letter& letter);
/// Throws if the parcel is not a whole letter.
Letter decode_letter(const Parcel& parcel);

}  // namespace troupe
