#include "storage/images/listing.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <locale>
#include <numeric>

#include "core/characters.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"
#include "storage/images/picture.hpp"
#include "storage/text/lines.hpp"
#include "troupe/images.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// Such as the "._" files and "__MACOSX" folders of an archive from a Mac.
bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

bool has_extension(const fs::path& file, std::initializer_list<std::string_view> known) {
  const std::string extension = lower_case(file.extension().string());
  return std::ranges::count(known, extension) > 0;
}

/// Other formats count too: files from the web are often JPEGs under such names, and the rest are refused when read.
bool is_image(const fs::path& file) {
  return has_extension(file, {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp",
                              ".heic", ".ppm", ".pgm"});
}

/// Shorter if the file is.
std::string read_bytes(std::ifstream& input, std::uint64_t from, std::uint64_t count) {
  std::string bytes(count, '\0');
  input.clear();
  input.seekg(static_cast<std::streamoff>(from)).read(bytes.data(), std::ssize(bytes));
  bytes.resize(static_cast<std::size_t>(input.gcount()));
  return bytes;
}

bool has_signature_of_an_image(std::string_view beginning) {
  constexpr std::array<std::pair<std::size_t, std::string_view>, 14> signatures = {{{0, "GIF8"},
                                                                                    {0, "II*\0"sv},
                                                                                    {0, "MM\0*"sv},
                                                                                    {0, "\xFF\x0A"},
                                                                                    {0, "8BPS"},
                                                                                    {0, "qoif"},
                                                                                    {4, "JXL "},
                                                                                    {4, "jP  "},
                                                                                    {4, "ftypavi"},
                                                                                    {4, "ftyphei"},
                                                                                    {4, "ftypmif1"},
                                                                                    {8, "WEBP"},
                                                                                    {0, "BM"},
                                                                                    {128, "DICM"}}};
  return std::ranges::any_of(signatures, [&](const auto& signature) {
    return beginning.substr(std::min(signature.first, beginning.size())).starts_with(signature.second);
  });
}

/// Notes a file that `is_image` does not know, unless it is plainly something else, such as a text.
void note_if_stray(const fs::directory_entry& file, ImageListing& listing) {
  if (!file.is_regular_file() || has_extension(file, {".txt", ".xml", ".json", ".csv", ".md"})) return;
  std::ifstream input(file.path(), std::ios::binary);
  const std::string beginning = read_bytes(input, 0, 256);
  const bool is_binary = std::ranges::any_of(beginning, [](unsigned char letter) { return letter < '\t'; });
  if (is_jpeg_or_png(beginning)) {
    listing.strays.push_back(file.path().string() + ": it is an image, but its name does not end in .jpg or .png");
  } else if ((is_binary && (!file.path().has_extension() || has_signature_of_an_image(beginning))) ||
             has_extension(file, {".avif", ".jxl", ".heif", ".jp2", ".j2k", ".jpx", ".jxr", ".pbm", ".pnm",
                                  ".pam",  ".pfm", ".tga",  ".pcx", ".ico", ".qoi", ".exr", ".svg", ".psd",
                                  ".dcm",  ".dng", ".cr2",  ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"})) {
    listing.strays.push_back(file.path().string() + ": it is neither a JPEG nor a PNG");
  }
}

void add_images(const fs::path& folder, const std::string& label, ImageListing& listing) {
  const auto first = std::ssize(listing.entries);
  for (auto found = fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink);
       found != fs::end(found); ++found) {
    if (is_hidden(found->path())) {
      found.disable_recursion_pending();
    } else if (is_image(found->path()) && !found->is_directory()) {
      listing.entries.push_back({found->path().lexically_relative(listing.folder), label});
    } else {
      note_if_stray(*found, listing);
    }
  }
  std::ranges::sort(listing.entries.begin() + first, listing.entries.end(), {}, &ImageListing::Entry::name);
}

constexpr const char* separators = " \t,;";

std::string_view unquoted(std::string_view cell) {
  return cell.size() > 2 && cell.starts_with('"') && cell.ends_with('"') ? cell.substr(1, cell.size() - 2) : cell;
}

ImageListing::Entry parse_entry(std::string_view line) {
  const std::size_t cut = line.find_last_of(separators);
  require(cut != std::string_view::npos, "expected a path and a number, but found {}", quoted_word(line));
  const std::string_view label = unquoted(line.substr(cut + 1));
  require(number_in_label(label).has_value(), "expected a number after the path, but found {}", quoted_word(label));
  std::string_view name = line.substr(0, line.find_last_not_of(separators, cut) + 1);
  name.remove_prefix(std::min(name.find_first_not_of(" \t"), name.size()));
  return {std::string(unquoted(name)), std::string(label)};
}

}  // namespace

std::optional<double> number_in_label(std::string_view label) {
  if (label.starts_with('+')) label.remove_prefix(1);
  const std::optional<double> number = parsed_as<double>(label);
  return number && std::abs(*number) <= std::numeric_limits<float>::max() ? number : std::nullopt;
}

std::vector<std::string> image_classes(const fs::path& folder) {
  require(fs::is_directory(folder), "{}: there is no such folder", folder.string());
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_hidden(entry.path())) continue;
    if (entry.is_directory()) names.push_back(entry.path().filename());
    require(entry.is_directory() || !is_image(entry.path()),
            "{}: an image must be within a folder that is named for its class", entry.path().string());
  }
  std::ranges::sort(names);
  return names;
}

ImageListing ImageListing::of_classes(const fs::path& folder) {
  ImageListing listing{.folder = folder, .labels = Labels::folders, .class_folders = image_classes(folder)};
  for (const std::string& name : listing.class_folders) add_images(folder / name, name, listing);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!is_hidden(entry.path())) note_if_stray(entry, listing);
  }
  std::ranges::sort(listing.strays);
  return listing;
}

ImageListing ImageListing::of_list(const fs::path& list) {
  require(!fs::is_directory(list), "{}: it is a folder, not a list", list.string());
  ImageListing listing{.folder = fs::absolute(list).parent_path(), .labels = Labels::listed};
  bool is_first = true;
  for_each_line(list, [&](std::string_view line) {
    line = line.substr(0, line.find_last_not_of(separators) + 1);
    if (line.empty()) return;
    // A header has no file's extension, and does not end in a number.
    const bool is_header = std::exchange(is_first, false) && line.find('.') == std::string_view::npos &&
                           !std::isdigit(line.back(), std::locale::classic());
    if (!is_header) listing.entries.push_back(parse_entry(line));
  });
  require(!listing.entries.empty(), "{}: it lists no images", list.string());
  return listing;
}

ImageListing ImageListing::without_labels(const fs::path& path) {
  if (!fs::is_directory(path)) return {.folder = path.parent_path(), .entries = {{path.filename()}}};
  ImageListing listing{.folder = path};
  add_images(path, "", listing);
  std::ranges::sort(listing.strays);
  return listing;
}

std::uint64_t ImageListing::hash_contents(const std::vector<std::uint64_t>& sizes) const {
  constexpr std::uint64_t most_bytes = 1U << 28U;
  constexpr std::size_t most_files = 1U << 18U;
  const std::size_t count = std::min(entries.size(), most_files);
  const bool reads_all = std::reduce(sizes.begin(), sizes.end()) <= most_bytes;
  Hash hash;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t index = i * entries.size() / count;
    const fs::path file = folder / entries[index].name;
    std::ifstream input(file, std::ios::binary);
    require(input.is_open(), "{}: it cannot be opened", file.string());
    require(is_jpeg_or_png(read_bytes(input, 0, 4)), "{}: it is neither a JPEG nor a PNG", file.string());
    // A PNG ends in a checksum of its pixels, and a change in a JPEG's nearly always shifts the bits that follow.
    const std::uint64_t bytes = reads_all ? sizes[index] : std::min(sizes[index], most_bytes / count);
    hash.add(read_bytes(input, sizes[index] - bytes, bytes));
  }
  return hash.value();
}

}  // namespace troupe
