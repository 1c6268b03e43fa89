#pragma once

#include <optional>
#include <set>
#include <string>

#include "comm/channel.hpp"
#include "comm/greeting.hpp"
#include "comm/transport.hpp"

namespace troupe {

/// Decides who may be at the other end of a connection: which user, which protocol version and which launch.
class Admission {
 public:
  Admission(const TransportOptions& options, Log log)
      : is_private_(options.is_private), launch_(options.launch), log_(std::move(log)) {}

  /// Why a call is refused, if it is, in words that suit both ends.
  [[nodiscard]] std::optional<std::string> objection_to(const Greeting& call, const Channel& channel) const;
  /// Throws InputError if the answer is from another user, and Error if that cannot be told.
  void check_answer(const Greeting& answer, const Channel& channel) const;

  /// Logs a refusal. Anyone can cause one, so only a few lines a minute are written, and none of them twice.
  void warn(const std::string& line);

 private:
  bool is_private_;
  std::string launch_;
  Log log_;
  std::set<std::string> logged_;
  Time forget_at_{};
};

}  // namespace troupe
