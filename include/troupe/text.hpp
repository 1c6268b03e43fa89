#pragma once

// Models of text, character by character.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/data.hpp"

namespace troupe {

struct TextOptions {
  /// The characters in a sample. Each has the next one as its target.
  std::size_t context = 0;
  /// The share at the end of the file that is held out.
  double validation_share = 0;
  /// Files whose characters the alphabet needs too, such as one to validate on.
  std::vector<std::filesystem::path> other_files{};
  /// The notes of a model, or of other text, whose alphabet this is to have.
  Notes like{};
};

struct TextData {
  /// Windows that do not overlap. In training, each is moved on by a random number of characters.
  Data samples;
  /// Null without a share.
  Data held_out;
  /// How many different characters there are. They are numbered in Unicode's order.
  std::size_t alphabet = 0;
};

/// A file in UTF-8, plain or gzipped, as the integer columns "input" and "target". CR LF is read as LF.
TROUPE_API TextData read_text(const std::filesystem::path& file, const TextOptions& options);

struct GenerateOptions {
  /// In characters.
  std::size_t length = 200;
  /// Below 1, likely characters become likelier still. 0 always takes the likeliest.
  double temperature = 1;
  std::uint64_t seed = 0;
};

/// Samples what follows the prompt, from a model that was trained on text. Throws InputError if the prompt has a
/// character that the model does not know.
TROUPE_API std::string generate(const Weights& weights, std::string_view prompt, const GenerateOptions& options = {});

}  // namespace troupe
