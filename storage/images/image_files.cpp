#include <algorithm>
#include <locale>
#include <optional>

#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/labels.hpp"
#include "storage/images/transformer.hpp"
#include "storage/text/lines.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

struct Entry {
  /// From the data's own folder, so that the same data may lie elsewhere on another node.
  std::string name;
  std::int64_t label = 0;
};

class ImageFiles final : public DataSource {
 public:
  ImageFiles(fs::path folder, std::vector<Entry> entries, const ImageOptions& options, bool has_labels,
             std::vector<std::string> classes = {})
      : folder_(std::move(folder)),
        entries_(std::move(entries)),
        has_labels_(has_labels),
        classes_(std::move(classes)) {
    if (options.skip_corrupt) std::erase_if(entries_, [this](const Entry& entry) { return !is_readable(entry); });
    require(!entries_.empty(), "{}: it has no JPEG or PNG files{}", folder_.string(),
            unreadable_.empty() ? "" : " that can be read");
    transformer_.emplace(options.transform, decode_picture(folder_ / entries_[0].name));
    Hash hash;
    for (const auto& [name, label] : entries_) {
      std::error_code error;
      const std::uint64_t bytes = fs::file_size(folder_ / name, error);
      require(!error, "{}: {}", (folder_ / name).string(), error.message());
      hash.add(name).add(std::array{bytes, static_cast<std::uint64_t>(label)});
    }
    fingerprint_ = hash.add(std::array{transformer_->fingerprint()}).value();
  }

  [[nodiscard]] Schema schema() const override {
    Schema schema = transformer_->schema(has_labels_);
    if (has_labels_) schema.back().classes = classes_.size();
    return schema;
  }
  [[nodiscard]] Notes notes() const override { return classes_.empty() ? Notes() : note_of_classes(classes_); }
  [[nodiscard]] std::uint64_t size() const override { return entries_.size(); }
  [[nodiscard]] std::uint64_t fingerprint() const override { return fingerprint_; }
  [[nodiscard]] std::vector<std::string> unreadable() const override { return unreadable_; }

  void read(const Selection& selection, Batch& batch) const override {
    for (std::size_t row = 0; row < selection.indices.size() && !selection.stop.stop_requested(); ++row) {
      const Entry& entry = entries_.at(selection.indices[row]);
      const Picture picture = decode_picture(folder_ / entry.name);
      try {
        transformer_->apply(picture, selection, row, batch);
      } catch (const InputError& error) {
        reject("{}: {}", (folder_ / entry.name).string(), error.what());
      }
      if (has_labels_) batch.integers("target")[row] = entry.label;
    }
  }

 private:
  bool is_readable(const Entry& entry) {
    try {
      decode_picture(folder_ / entry.name);
      return true;
    } catch (const InputError& error) {
      unreadable_.emplace_back(error.what());
      return false;
    }
  }

  fs::path folder_;
  std::vector<Entry> entries_;
  bool has_labels_;
  std::vector<std::string> classes_;
  std::optional<Transformer> transformer_;
  std::uint64_t fingerprint_ = 0;
  std::vector<std::string> unreadable_;
};

/// Such as the "._" files and "__MACOSX" folders of an archive from a Mac.
bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

/// Other formats count too, so that they are refused by name and not passed over in silence.
bool is_image(const fs::path& file) {
  std::string extension = file.extension();
  for (char& letter : extension) letter = std::tolower(letter, std::locale::classic());
  constexpr std::array known = {".jpg", ".jpeg", ".jpe",  ".jfif", ".png", ".bmp", ".gif",
                                ".tif", ".tiff", ".webp", ".heic", ".ppm", ".pgm"};
  return std::ranges::find(known, extension) != known.end();
}

void add_images(const fs::path& root, const fs::path& folder, std::int64_t label, std::vector<Entry>& entries) {
  const auto first = std::ssize(entries);
  for (auto found = fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink);
       found != fs::end(found); ++found) {
    if (is_hidden(found->path())) {
      found.disable_recursion_pending();
    } else if (is_image(found->path()) && !found->is_directory()) {
      entries.push_back({found->path().lexically_relative(root), label});
    }
  }
  std::ranges::sort(entries.begin() + first, entries.end(), {}, &Entry::name);
}

constexpr const char* separators = " \t,;";

std::string_view unquoted(std::string_view cell) {
  return cell.size() > 2 && cell.starts_with('"') && cell.ends_with('"') ? cell.substr(1, cell.size() - 2) : cell;
}

Entry parse_entry(std::string_view line) {
  const std::size_t cut = line.find_last_of(separators);
  require(cut != std::string_view::npos, "expected a path and a class's number, but found {}", quoted_word(line));
  const auto label = static_cast<std::int64_t>(parse_key(unquoted(line.substr(cut + 1)), "a class's number"));
  require(label >= 0, "a class's number cannot be {}", label);
  std::string_view name = line.substr(0, line.find_last_not_of(separators, cut) + 1);
  name.remove_prefix(std::min(name.find_first_not_of(" \t"), name.size()));
  return {std::string(unquoted(name)), label};
}

}  // namespace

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

Data read_image_folder(const fs::path& folder, const ImageOptions& options) {
  const std::vector<std::string> own = image_classes(folder);
  const std::vector<std::string>& classes = options.classes.empty() ? own : options.classes;
  std::vector<Entry> entries;
  for (const std::string& name : own) {
    const auto found = std::ranges::find(classes, name);
    require(found != classes.end(), "{}: the training data has no class of that name", (folder / name).string());
    add_images(folder, folder / name, found - classes.begin(), entries);
  }
  return std::make_shared<ImageFiles>(folder, std::move(entries), options, true, classes);
}

Data read_image_list(const fs::path& list, const ImageOptions& options) {
  require(!fs::is_directory(list), "{}: it is a folder, not a list", list.string());
  std::vector<Entry> entries;
  bool is_first = true;
  for_each_line(list, [&](std::string_view line) {
    line = line.substr(0, line.find_last_not_of(separators) + 1);
    if (line.empty()) return;
    // A header has no file's extension, and does not end in a number.
    const bool is_header = std::exchange(is_first, false) && line.find('.') == std::string_view::npos &&
                           !std::isdigit(line.back(), std::locale::classic());
    if (!is_header) entries.push_back(parse_entry(line));
  });
  require(!entries.empty(), "{}: it lists no images", list.string());
  return std::make_shared<ImageFiles>(fs::absolute(list).parent_path(), std::move(entries), options, true);
}

Data read_images(const fs::path& path, const ImageTransform& transform) {
  std::vector<Entry> entries;
  fs::is_directory(path) ? add_images(path, path, 0, entries) : entries.push_back({path.filename()});
  return std::make_shared<ImageFiles>(fs::is_directory(path) ? path : path.parent_path(), std::move(entries),
                                      ImageOptions{transform}, false);
}

}  // namespace troupe
