#pragma once

#include <functional>

#include "storage/images/listing.hpp"
#include "troupe/images.hpp"

namespace troupe {

/// What the images are read for, as far as it is known.
enum class ImageUse : std::uint8_t {
  /// Or perhaps to be scored. A model may go on to learn labels that have nothing to do with those that it knows.
  training,
  scoring,
};

/// How the labels of images become targets.
struct Numbering {
  /// For data that no model's notes say anything about.
  static Numbering of(const ImageListing& listing, const ImageOptions& options, ImageUse use);
  /// `own` gives the one to use where the notes leave the choice. Throws InputError for a class that the model lacks.
  static Numbering for_model(const ImageListing& listing, const ImageOptions& options, ImageUse use, const Notes& model,
                             const std::function<Numbering()>& own);

  /// For each entry. Throws InputError, naming the file or folder, if a label does not fit.
  [[nodiscard]] std::vector<double> targets(const ImageListing& listing) const;
  [[nodiscard]] Notes notes() const;

  bool operator==(const Numbering&) const = default;

  bool is_regression = false;
  /// Empty for a regression, and for a list.
  std::vector<std::string> classes{};
  double mean = 0;
  double deviation = 1;
};

}  // namespace troupe
