#include <fmt/format.h>

#include <charconv>

#include "core/check.hpp"
#include "storage/arrays.hpp"

namespace troupe {
namespace {

/// The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
class NpyHeader {
 public:
  explicit NpyHeader(InputFile& file) : file_(file) {
    const std::string magic = file.read_at_most(6);
    if (magic.starts_with("PK")) file.refuse("it is an .npz archive; save each array with numpy.save");
    if (magic != "\x93NUMPY") file.refuse("it is not an npy file");
    const auto major = file.read_number<std::uint8_t>();
    file.read_number<std::uint8_t>();
    if (major < 1 || major > 3) file.refuse(fmt::format("npy version {} is not supported", major));
    const std::uint32_t size = major == 1 ? file.read_number<std::uint16_t>() : file.read_number<std::uint32_t>();
    if (size > 1U << 20U) file.refuse("its header is longer than 1 MiB");
    text_ = file.read_text(size);
  }

  [[nodiscard]] NumberFormat format() const {
    using Kind = NumberFormat::Kind;
    const std::string_view quoted = after("descr");
    const std::string_view type = quoted.substr(1, quoted.find_first_of("'\"", 1) - 1);
    if (type.size() == 3 && std::string_view("<>|=").find(type[0]) != std::string_view::npos &&
        std::string_view("1248").find(type[2]) != std::string_view::npos) {
      const auto bytes = static_cast<std::size_t>(type[2] - '0');
      const bool big_endian = type[0] == '>';
      if (type[1] == 'f' && bytes > 1) return {Kind::ieee_float, bytes, big_endian};
      if (type[1] == 'i') return {Kind::signed_integer, bytes, big_endian};
      if (type[1] == 'u' || type[1] == 'b') return {Kind::unsigned_integer, bytes, big_endian};
    }
    file_.refuse(
        fmt::format("its dtype {} is not a plain integer, float or bool", quoted[0] == '[' ? "(a record)" : type));
  }

  [[nodiscard]] bool is_column_major() const { return after("fortran_order").starts_with("True"); }

  [[nodiscard]] Shape shape() const {
    std::string_view rest = after("shape");
    if (!rest.starts_with('(')) refuse_damaged("shape");
    Shape shape;
    // Python 2 wrote an L after each size.
    for (rest = skip(rest.substr(1), " "); !rest.starts_with(')'); rest = skip(rest, "L, ")) {
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
      if (error != std::errc()) refuse_damaged("shape");
      rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
    }
    return shape;
  }

 private:
  static std::string_view skip(std::string_view text, std::string_view characters) {
    return text.substr(std::min(text.size(), text.find_first_not_of(characters)));
  }

  [[nodiscard]] std::string_view after(std::string_view key) const {
    const std::size_t colon = text_.find(':', text_.find(key));
    if (colon == std::string::npos) refuse_damaged(key);
    const std::string_view value = skip(std::string_view(text_).substr(colon + 1), " ");
    if (value.empty()) refuse_damaged(key);
    return value;
  }

  [[noreturn]] void refuse_damaged(std::string_view key) const {
    file_.refuse(fmt::format("the file is damaged: its header has no valid '{}'", key));
  }

  InputFile& file_;
  std::string text_;
};

template <class Value>
std::vector<Value> to_row_major(const std::vector<Value>& values, const Shape& shape) {
  std::vector<Value> ordered(values.size());
  for (std::size_t from = 0; from < values.size(); ++from) {
    std::size_t rest = from;
    std::size_t to = 0;
    for (const std::size_t size : shape) {
      to = (to * size) + (rest % size);
      rest /= size;
    }
    ordered[to] = values[from];
  }
  return ordered;
}

Array read_npy_array(const std::filesystem::path& path, ArrayRole role) {
  InputFile file(path);
  const NpyHeader header(file);
  const Shape shape = header.shape();
  Array array = read_array(file, header.format(), shape, role);
  if (header.is_column_major()) std::visit([&](auto& values) { values = to_row_major(values, shape); }, array.values);
  return array;
}

}  // namespace

Data read_npy(const std::filesystem::path& inputs, const std::filesystem::path& labels) {
  if (!is_directory(inputs)) return read_npy_columns({{"input", inputs}}, labels);
  std::map<std::string, std::filesystem::path> files;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(inputs)) {
    const std::filesystem::path& file = entry.path();
    std::error_code absent;
    if (file.extension() == ".npy" && !file.filename().string().starts_with('.') && !equivalent(file, labels, absent))
      files[file.stem()] = file;
  }
  require(!files.empty(), "{}: the folder has no .npy files", inputs.string());
  return read_npy_columns(files, labels);
}

Data read_npy_columns(const std::map<std::string, std::filesystem::path>& inputs, const std::filesystem::path& labels) {
  return read_array_files("npy", read_npy_array, inputs, labels);
}

}  // namespace troupe
