#pragma once

#include <cstdint>
#include <string>

#include "comm/node_id.hpp"
#include "core/payload.hpp"

namespace troupe {

/// Goes up with any change to the frames or the messages.
constexpr std::uint32_t protocol_version = 9;

/// Stands for a rank that its launcher has seen end, and which may never have had a link.
constexpr NodeId ended_rank = UINT64_MAX;

/// The first payload each way on a link. Its layout is the same in every protocol version, so that nodes which
/// cannot work together can still say why.
struct Greeting {
  enum class Answer : std::uint8_t { none, welcome, not_yet, refused, over, returning, elsewhere };

  std::uint32_t version = protocol_version;
  /// Runs are numbered from 1 in the order that a runtime starts them. 0 asks for the briefing.
  std::uint64_t run = 0;
  NodeId from = 0;
  NodeId to = 0;
  /// How long a silence the sender puts up with.
  double patience_seconds = 0;
  /// A call has `returning` if this node has been welcomed at that address before, and otherwise `none`.
  Answer answer = Answer::none;
  /// In an answer, what was asked for, the reason for a refusal or, with `elsewhere`, the leader's address if it is
  /// known. In a call to the leader, the caller's launch.
  std::string text{};

  void serialize(auto& archive) { archive(version, run, from, to, patience_seconds, answer, text); }
};

Payload encode(const Greeting& greeting);
Greeting decode_greeting(const Payload& payload);

}  // namespace troupe
