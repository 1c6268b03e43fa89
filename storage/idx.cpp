#include <arpa/inet.h>

#include <map>

#include "storage/arrays.hpp"

namespace troupe {
namespace {

Array read_idx_array(const std::filesystem::path& path, ArrayRole role) {
  using Kind = NumberFormat::Kind;
  const std::map<std::uint8_t, NumberFormat> formats = {
      {0x08, {Kind::unsigned_integer, 1, true}}, {0x09, {Kind::signed_integer, 1, true}},
      {0x0B, {Kind::signed_integer, 2, true}},   {0x0C, {Kind::signed_integer, 4, true}},
      {0x0D, {Kind::ieee_float, 4, true}},       {0x0E, {Kind::ieee_float, 8, true}}};

  InputFile file(path);
  const auto magic = file.read_number<std::uint16_t>();
  const auto format = formats.find(file.read_number<std::uint8_t>());
  if (magic != 0 || format == formats.end()) file.refuse("it is not an IDX file");
  Shape shape(file.read_number<std::uint8_t>());
  for (std::size_t& size : shape) size = ntohl(file.read_number<std::uint32_t>());

  Array array = read_array(file, format->second, shape, role);
  if (role == ArrayRole::inputs) {
    array.byte_divisor = 255;
    if (array.shape.size() == 2) array.shape.insert(array.shape.begin(), 1);
  }
  return array;
}

}  // namespace

Data read_idx(const std::filesystem::path& inputs, const std::filesystem::path& labels) {
  return read_array_files("idx", read_idx_array, {{"input", inputs}}, labels);
}

}  // namespace troupe
