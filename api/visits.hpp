#pragma once

// Calls on a coordinator by a process that is not in its run.

#include "comm/transport.hpp"
#include "troupe/listener.hpp"

namespace troupe {

struct Visit {
  Transport& transport;
  std::uint64_t run;
  NodeId visitor;
  std::vector<Endpoint> coordinator;
  Seconds patience;
  /// How long a watcher looks for a lost coordinator's successor.
  Seconds rejoin_timeout;
};

std::string ask_for_briefing(const Visit& visit);
std::optional<Result> watch_run(const Visit& visit, Listener& listener, const std::stop_token& stop);

}  // namespace troupe
