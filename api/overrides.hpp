#pragma once

#include <toml++/toml.h>

#include <string_view>

namespace troupe {

void require_shallow_keys(std::string_view text, std::string_view name);

/// Under [topology.search] and [changes], a name such as optimizer.lr is one key, whether it was quoted or not.
void join_setting_names(toml::table& root);

/// "dotted.key=value". Throws InputError if it has no such form, or no place.
void apply_override(toml::table& root, std::string_view assignment);

}  // namespace troupe
