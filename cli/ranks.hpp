#pragma once

#include <deque>
#include <functional>

#include "child.hpp"

namespace troupe::cli {

/// Waits for the processes of a cluster, and returns the coordinator's status: the run outlives its other nodes.
/// `pass_time` is called while it waits, and `interrupt` once if this process is interrupted.
int wait_for_ranks(std::deque<Child>& ranks, const std::function<void()>& pass_time,
                   const std::function<void()>& interrupt);

}  // namespace troupe::cli
