#pragma once

// What the coordinator decides about a round of replicas. It follows from the job and the step alone.

#include "actors/checked_job.hpp"
#include "comm/local_messages.hpp"

namespace troupe {

/// The round that follows `step`. It ends early with an epoch, and wherever the job validates, changes or stops.
Range round_after(const CheckedJob& checked, std::uint64_t step);

/// Under gossip: moves shares between the outsets, which must hold each replica's. One that is fresh while others are
/// not has been lost: its share goes to the rest, and one of them gives it its weights.
void restore_lost(std::vector<Outset>& outsets);
void draw_gifts(const CheckedJob& checked, std::uint64_t step, std::vector<Outset>& outsets);

}  // namespace troupe
