#pragma once

#include "troupe/data.hpp"

namespace troupe {

enum class SlotFormat : std::uint8_t { multislot, slot_values };

/// Reads the file as the model with those notes expects it. Throws InputError if the options contradict them.
Data read_slots(const std::filesystem::path& path, SlotFormat format, const SlotOptions& options, const Notes& model);

}  // namespace troupe
