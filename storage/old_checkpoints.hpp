#pragma once

#include "storage/checkpoint.hpp"
#include "storage/input_file.hpp"

namespace troupe {

/// The beginning that all formats share.
struct CheckpointHeader {
  std::uint64_t version = 0;
  std::uint64_t checksum = 0;
  std::uint64_t manifest_bytes = 0;
};

struct CheckpointBody {
  std::string manifest{};
  Sections sections{};
};

/// Reads what follows the header in formats 1 and 2, which had no sections, as the sections of format 3.
CheckpointBody read_old_checkpoint(InputFile& input, const CheckpointHeader& header);

Floats read_vector(InputFile& input, std::uint64_t size);

}  // namespace troupe
