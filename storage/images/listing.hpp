#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// Which files are the images, and what their labels say.
struct ImageListing {
  enum class Labels : std::uint8_t { none, folders, listed };

  struct Entry {
    /// From `folder`, so that the same data may lie elsewhere on another node.
    std::string name;
    /// The name of its class's folder, or the list's number.
    std::string label{};
  };

  // These throw InputError.
  static ImageListing of_classes(const std::filesystem::path& folder);
  static ImageListing of_list(const std::filesystem::path& list);
  /// One image, or all within a folder.
  static ImageListing without_labels(const std::filesystem::path& path);

  /// Of the files' contents: all of them up to 256 MiB, and beyond that each file's end. Throws InputError for a file
  /// that is neither a JPEG nor a PNG.
  [[nodiscard]] std::uint64_t hash_contents(const std::vector<std::uint64_t>& sizes) const;

  std::filesystem::path folder{};
  Labels labels = Labels::none;
  std::vector<Entry> entries{};
  /// The classes' folders, also the empty ones, sorted.
  std::vector<std::string> class_folders{};
  /// A sentence for each file that seems to be an image, but has the name of none that Troupe reads.
  std::vector<std::string> strays{};
};

/// Nothing unless all of it is a finite number.
std::optional<double> number_in_label(std::string_view label);

}  // namespace troupe
