#pragma once

#include <cstdint>
#include <vector>

#include "storage/input_file.hpp"
#include "troupe/data.hpp"

namespace troupe {

/// How a file stores each number.
struct NumberFormat {
  enum class Kind : std::uint8_t { signed_integer, unsigned_integer, ieee_float, brain_float };
  Kind kind = Kind::ieee_float;
  std::size_t bytes = 4;
  bool big_endian = false;
};

/// Appends `count` numbers from the file.
void read_floats(InputFile& file, NumberFormat format, std::size_t count, std::vector<float>& values);

enum class ArrayRole : std::uint8_t { inputs, labels };

/// Reads the rest of the file as an array whose first dimension counts the samples. Inputs become a dense column;
/// labels become an integer column if the file holds integers.
Array read_array(InputFile& file, NumberFormat format, const Shape& shape, ArrayRole role);

}  // namespace troupe
