#pragma once

#include "troupe/runtime.hpp"

namespace troupe {

/// From TOML whose keys are the options' names. `log = true` prints the log on standard error.
RuntimeOptions parse_runtime_options(std::string_view text);

}  // namespace troupe
