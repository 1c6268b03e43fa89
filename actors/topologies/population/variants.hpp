#pragma once

#include "actors/job/variation.hpp"

namespace troupe {

struct CheckedPopulation;

/// Throws InputError unless a member with these settings can take part.
CheckedJob check_variant(const CheckedJob& checked, const CheckedPopulation& population,
                         const Hyperparameters& settings);
/// Checks the first members' variants, and keeps them if no member will copy another.
void check_variants(CheckedJob& checked, const CheckedPopulation& population);

}  // namespace troupe
