#pragma once

// Finds the model that was exported, in what an exporter has made of it. docs/onnx.md describes the rules.

#include "models/onnx/file.hpp"

namespace troupe::onnx {

/// In a Gather's metadata: the row of an embedding that gets no gradient.
inline constexpr const char* padding_row_key = "troupe.padding_row";
/// In an Identity's metadata: it passes no gradient on.
inline constexpr const char* detach_key = "troupe.detach";
/// In the file's metadata, with a line for each: what was done to it, and why it might not be the user's model.
inline constexpr const char* remarks_key = "troupe.remarks";
inline constexpr const char* doubts_key = "troupe.doubts";
/// The producer of a file that Troupe has written, whose initializers need no guessing.
inline constexpr const char* own_producer = "troupe";

/// A file that computes the same, whose initializers are the model's tensors under their own names. All else that it
/// stored is in Constant nodes. Tensors whose names match a pattern of `trained` are trained, whatever they seem to be.
File recovered(File file, Names trained);

}  // namespace troupe::onnx
