#pragma once

// The one way from the rest of the library to the topologies.

#include "actors/compute/node.hpp"
#include "actors/runtime/context.hpp"
#include "troupe/job_file.hpp"

namespace troupe {

/// A job, with the function that gives a node the actors of its topology.
struct WiredJob {
  CheckedJob checked;
  std::function<void(ActorContext&, const std::shared_ptr<const Node>&)> wire;
};

/// Throws InputError.
WiredJob check_job(Job job);

/// Reads a job file's [topology].
Topology read_topology(const JobSection& keys, const OwnTopologies& own);

}  // namespace troupe
