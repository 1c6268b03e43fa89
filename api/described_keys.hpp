#pragma once

// A saved model's description, as keys of a job file.

#include "api/toml_section.hpp"
#include "models/description.hpp"

namespace troupe {

/// Adds the keys of [data] that the job lacks. Throws InputError, naming the key, if the job contradicts one.
void fill_data_keys(toml::table& job, const Notes& saved, Purpose purpose);
/// Adds the keys of a saved preset, or the loss of a saved network, to a job that has no other model.
void fill_model_keys(toml::table& job, const ModelDescription& saved);

}  // namespace troupe
