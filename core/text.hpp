#pragma once

#include <optional>
#include <string>

#include "troupe/batch.hpp"
#include "troupe/model.hpp"

namespace troupe {

/// "[1, 28, 28]"
std::string to_text(const Shape& shape);
/// "input: dense [784], target: integer []"
std::string to_text(const Schema& schema);
/// "no tables", or "input (width 8), context (width 8)"
std::string to_text(const std::vector<Table>& tables);
/// "1 step", "2 steps"
std::string counted(std::uint64_t count, std::string_view noun);
/// The text for an errno value.
std::string system_message(int code);

/// Names each key whose value differs, calling the two sides `ours_name` and `theirs_name`.
std::optional<std::string> difference(const Settings& ours, std::string_view ours_name, const Settings& theirs,
                                      std::string_view theirs_name);

}  // namespace troupe
