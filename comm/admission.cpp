#include "comm/admission.hpp"

#include <unistd.h>

#include "comm/socket_owner.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

constexpr std::string_view how_to_share = "to share a run, give every node --tls DIR";

}  // namespace

std::optional<std::string> Admission::objection_to(const Greeting& call, const Channel& channel) const {
  if (is_private_) {
    const std::optional<uid_t> caller = owner_of_other_end(channel.own_end(), channel.other_end());
    if (!caller) return fmt::format("the system cannot tell which user is calling; {}", how_to_share);
    if (*caller != geteuid())
      return fmt::format("the caller is another user (uid {}) than the run's; {}", *caller, how_to_share);
  }
  if (call.version != protocol_version) {
    return fmt::format("the calling node speaks protocol version {}, and the called node version {}", call.version,
                       protocol_version);
  }
  // A coordinator that was started again by hand is of no launch, and takes back the nodes that it had.
  const bool is_taken_back = call.answer == Greeting::Answer::returning && launch_.empty();
  if (!call.text.empty() && call.text != launch_ && !is_taken_back)
    return "the caller is a rank of another launch than the run's";
  return std::nullopt;
}

void Admission::check_answer(const Greeting& answer, const Channel& channel) const {
  // Any other address is from the roster of a coordinator that has passed this check.
  if (!is_private_ || !channel.other_end().is_loopback()) return;
  const std::optional<uid_t> owner = owner_of_other_end(channel.own_end(), channel.other_end());
  if (owner) {
    require(*owner == geteuid(), "it belongs to another user (uid {}); {}", *owner, how_to_share);
  } else if (answer.answer == Greeting::Answer::welcome) {
    // Only a welcome must be proven, as a node that refuses a call may have hung up by now.
    throw Error(fmt::format("the system cannot tell which user it belongs to; {}", how_to_share));
  }
}

void Admission::warn(const std::string& line) {
  constexpr std::size_t most_lines = 20;
  if (Clock::now() >= forget_at_) {
    logged_.clear();
    forget_at_ = after(Clock::now(), std::chrono::minutes(1));
  }
  if (logged_.size() < most_lines && logged_.insert(line).second) log_.warn("{}", line);
}

}  // namespace troupe
