#pragma once

// A search may name settings that cannot change during a run, such as a width or the batch. A member that has any is
// trained as a job of its own, its **variant**.

#include "actors/job/checked_job.hpp"

namespace troupe {

/// Those of a member's settings that make its variant.
Hyperparameters variant_settings(const CheckedJob& checked, Hyperparameters settings);
/// A population's job with those. It calls the host's code.
Job varied(Job job, Hyperparameters own);

}  // namespace troupe
