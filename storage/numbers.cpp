#include "storage/numbers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/halves.hpp"
#include "core/text.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

using Kind = NumberFormat::Kind;

struct BrainFloat {
  std::uint16_t bits;
  explicit operator float() const { return from_bf16(bits); }
};

// The vector grows as the data arrives, so that a gzipped file which claims more than it has costs no memory.
template <class Stored, class Value>
void append(InputFile& file, bool big_endian, std::size_t count, std::vector<Value>& values) {
  using Bytes = std::array<char, sizeof(Stored)>;
  file.expect(count, sizeof(Stored));
  std::vector<Bytes> chunk;
  for (std::size_t left = count; left > 0; left -= chunk.size()) {
    chunk.resize(std::min<std::size_t>(left, 1U << 16U));
    file.read(chunk.data(), chunk.size() * sizeof(Stored));
    if (big_endian) std::ranges::for_each(chunk, std::ranges::reverse);
    const std::size_t begin = values.size();
    values.resize(begin + chunk.size());
    std::ranges::transform(chunk, values.data() + begin,
                           [](Bytes bytes) { return static_cast<Value>(std::bit_cast<Stored>(bytes)); });
  }
}

template <class Value>
void append_integers(InputFile& file, NumberFormat format, std::size_t count, std::vector<Value>& values) {
  const auto as = [&]<class Signed>(Signed) {
    if (format.kind == Kind::signed_integer) return append<Signed>(file, format.big_endian, count, values);
    append<std::make_unsigned_t<Signed>>(file, format.big_endian, count, values);
  };
  switch (format.bytes) {
    case 1: return as(std::int8_t{});
    case 2: return as(std::int16_t{});
    case 4: return as(std::int32_t{});
    default: return as(std::int64_t{});
  }
}

template <class Value>
std::vector<Value> with_room_for(InputFile& file, std::size_t count) {
  std::vector<Value> values;
  try {
    values.reserve(count);
  } catch (const std::bad_alloc&) {
    file.refuse(fmt::format("its {} numbers do not fit in memory", count));
  }
  return values;
}

}  // namespace

void read_floats(InputFile& file, NumberFormat format, std::size_t count, std::vector<float>& values) {
  if (format.kind == Kind::brain_float) return append<BrainFloat>(file, format.big_endian, count, values);
  if (format.kind != Kind::ieee_float) return append_integers(file, format, count, values);
  switch (format.bytes) {
    case 2: return append<_Float16>(file, format.big_endian, count, values);
    case 4: return append<float>(file, format.big_endian, count, values);
    default: return append<double>(file, format.big_endian, count, values);
  }
}

Array read_array(InputFile& file, NumberFormat format, const Shape& shape, ArrayRole role) {
  if (shape.empty()) file.refuse("it holds one number, not an array of samples");
  std::size_t count = 0;
  try {
    count = element_count(shape);
  } catch (const InputError& error) {
    file.refuse(error.what());
  }
  if (count == 0) file.refuse(fmt::format("it holds no samples: its shape is {}", to_text(shape)));
  file.expect(count, format.bytes);

  Array array{.shape = Shape(shape.begin() + 1, shape.end())};
  if (role == ArrayRole::labels && format.kind != Kind::ieee_float) {
    append_integers(file, format, count, array.values.emplace<3>(with_room_for<std::int64_t>(file, count)));
  } else if (format.kind == Kind::unsigned_integer && format.bytes == 1) {
    append<std::uint8_t>(file, false, count, array.values.emplace<1>(with_room_for<std::uint8_t>(file, count)));
  } else {
    read_floats(file, format, count, array.values.emplace<0>(with_room_for<float>(file, count)));
  }
  file.expect_end();
  return array;
}

}  // namespace troupe
