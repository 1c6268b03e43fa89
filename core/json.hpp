#pragma once

#include <nlohmann/json.hpp>

#include "troupe/result.hpp"

namespace troupe {

using Json = nlohmann::ordered_json;

// The parser and the printer take seconds to compile, so other files call these.

/// Throws Json::exception.
Json parse_json(std::string_view text);
/// Text that is not JSON gives a value that `is_discarded`.
Json parse_json_or_discard(std::string_view text);
/// A host's messages need not be valid UTF-8, and must not make this throw.
std::string to_line(const Json& json);

Json json_of(const Scores& scores);
Json json_of(const Records& records);
Json json_of(const Evaluation& evaluation);
Json json_of(const Stop& stop);
Json json_of(const std::vector<NodeReport>& nodes);
Json json_of(const std::vector<Stretch>& lineage);
Json json_of(const Standing& standing);

}  // namespace troupe
