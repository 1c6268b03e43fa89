#pragma once

#include "actors/checked_job.hpp"

namespace troupe {

/// Fills `replicas`, if the job's topology has any that step alone.
void check_replicas(CheckedJob& checked);

}  // namespace troupe
