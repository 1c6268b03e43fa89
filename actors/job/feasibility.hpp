#pragma once

#include "actors/job/checked_job.hpp"

namespace troupe {

/// Throws InputError for a job that is well-formed but cannot fit in memory, or cannot learn.
void check_feasibility(const CheckedJob& checked);

}  // namespace troupe
