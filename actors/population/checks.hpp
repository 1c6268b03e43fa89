#pragma once

#include "actors/checked_job.hpp"

namespace troupe {

/// Fills `population` or `evolution`, if the job has that topology. Throws InputError.
void check_population(CheckedJob& checked);

}  // namespace troupe
