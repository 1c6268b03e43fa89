#pragma once

#include <toml++/toml.h>

#include <string>
#include <string_view>

#include "troupe/population.hpp"

namespace troupe {

constexpr std::size_t most_toml_bytes = 1U << 20U;

/// Throws InputError, which begins with `name`, if the text is too long, too deep or not TOML.
toml::table parse_toml(std::string_view text, const std::string& name);

/// Under [topology.search] and [changes], a name such as optimizer.lr is one key, whether it was quoted or not.
void join_setting_names(toml::table& root);

/// "dotted.key=value". Throws InputError if it has no such form, or no place.
void apply_override(toml::table& root, std::string_view assignment);

/// The overrides that give a job the settings of one member of a population.
std::vector<std::string> overrides_for(const SearchSpace& search, const Hyperparameters& settings);

}  // namespace troupe
