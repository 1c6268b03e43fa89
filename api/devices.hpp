#pragma once

#include "actors/compute/node.hpp"
#include "troupe/runtime.hpp"

namespace troupe {

/// Fills in the trainers, feeders, GPUs and exchange. Throws InputError if the machine lacks what is asked for.
void place_on_devices(const RuntimeOptions& options, MachineShare share, Placement& placement);

/// Gives a run its GPUs, if it is to have any. Throws InputError if the job cannot run on them.
void equip(Node& node);

}  // namespace troupe
