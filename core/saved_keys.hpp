#pragma once

#include <optional>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/json.hpp"

namespace troupe {

/// The value at a JSON pointer, such as "/features", in one of a model's notes. Nothing if the note lacks it.
template <class Value>
std::optional<Value> saved_key(const Notes& notes, const char* note, const char* pointer) {
  if (!notes.contains(note)) return std::nullopt;
  try {
    const Json json = parse_json(notes.at(note));
    const Json::json_pointer place(pointer);
    return json.contains(place) ? std::optional(json.at(place).get<Value>()) : std::nullopt;
  } catch (const Json::exception& error) {
    reject("the model's note \"{}\" is damaged: {}", note, error.what());
  }
}

/// An option that is at its default takes the saved value. Throws InputError if it has a third one.
template <class Value>
Value own_or_saved(std::string_view key, const Value& own, const Value& usual, const std::optional<Value>& saved) {
  if (!saved) return own;
  require(own == usual || own == *saved, "data.{} is {}, but the model was trained with {}", key, to_line(Json(own)),
          to_line(Json(*saved)));
  return *saved;
}

}  // namespace troupe
