#pragma once

#include <toml++/toml.h>

#include "troupe/job_section.hpp"

namespace troupe {

/// The table must outlive it.
JobSection section_of(const toml::table& table);

}  // namespace troupe
