#pragma once

// A model's description is a set of notes, which docs/formats.md lists. This header names them.

#include "troupe/weights.hpp"

namespace troupe {

/// JSON with the description's version and the model's architecture and loss.
inline constexpr const char* model_note = "model";
/// A JSON object with the keys of a job file's [data] that say how inputs are read, such as "format" and "mean".
inline constexpr const char* data_note = "data";
/// Marks the notes of weights whose last layer is fresh: the classes or the label's scale are to be fitted anew.
inline constexpr const char* new_labels_note = "new_labels";
/// Likewise for the first layer: how inputs are prepared is to be fitted anew.
inline constexpr const char* new_inputs_note = "new_inputs";
/// Marks the notes of a checkpoint whose run was begun by Troupe 0.1.
inline constexpr const char* begun_by_0_1_note = "begun_by_0.1";

inline bool is_described(const Notes& notes) { return notes.contains(model_note); }

/// Whether the weights are known to have learnt from data as Troupe 0.1 read it. Files from PyTorch have no notes.
inline bool is_from_0_1(const Notes& notes) {
  return notes.contains(begun_by_0_1_note) || (!is_described(notes) && !notes.contains(data_note) && !notes.empty());
}

}  // namespace troupe
