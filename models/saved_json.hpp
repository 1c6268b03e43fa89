#pragma once

// Reading the JSON of a saved model's description, which may be damaged.

#include <algorithm>

#include "core/check.hpp"
#include "core/json.hpp"

namespace troupe {

/// Returns what `read` does. If that meets JSON of another form, it throws InputError.
template <class Read>
auto unless_damaged(const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    reject("the saved model's description is damaged: {}", error.what());
  } catch (const std::out_of_range&) {
    reject("the saved model's description is damaged: a node takes one that is not there");
  }
}

/// Throws InputError if the note nests so deeply that walking it could overflow the stack.
inline Json parse_shallow(const std::string& note) {
  constexpr int deepest = 16;
  return unless_damaged([&] {
    return Json::parse(note, [](int depth, Json::parse_event_t, const Json&) {
      require(depth <= deepest, "the saved model's description is damaged: it is nested too deeply");
      return true;
    });
  });
}

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

}  // namespace troupe
