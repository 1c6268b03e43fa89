#pragma once

#include "troupe/text.hpp"

namespace troupe {

/// With each accent joined to its letter, as Unicode's form C has it. What is not UTF-8 stays as it is.
std::string composed(std::string text);

/// The numbers that a model with those classes has for a text's characters. Throws InputError, with the line, if it
/// lacks one.
std::vector<std::uint32_t> number_characters(std::string_view text, const std::vector<std::string>& alphabet);

/// Windows of the model's context without targets, or the whole file if it is shorter.
Data read_text_inputs(const std::filesystem::path& file, std::size_t context, const Notes& model);

}  // namespace troupe
