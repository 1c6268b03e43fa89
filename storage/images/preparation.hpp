#pragma once

#include <optional>

#include "storage/images/picture.hpp"
#include "troupe/images.hpp"

namespace troupe {

struct ImageSize {
  std::size_t height = 0;
  std::size_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

/// How image files become inputs: what was asked for, and what a model's notes make of that.
struct ImagePreparation {
  static ImagePreparation of(const ImageTransform& asked) { return {.asked = asked, .transform = asked}; }

  /// Options that were left at their defaults take the model's values. Throws InputError if another contradicts it,
  /// but for `resize` and `crop`, at which a model may be trained further.
  [[nodiscard]] ImagePreparation for_model(const Notes& model) const;
  /// For prediction: throws InputError if `resize` or `crop` is not the model's.
  void require_lengths_of(const Notes& model) const;
  /// The notes "data" and "images", for samples of that size.
  [[nodiscard]] Notes notes(std::string_view format, ImageSize size, bool is_coarse = false) const;
  /// Throws InputError if the model learnt from uncropped images of a size that this one must not stand for.
  void check_size(ImageSize size, bool has_labels) const;

  ImageTransform asked{};
  /// A job file that has `resize` or `crop` means both as they stand, also where they are 0.
  bool asks_for_size = false;

  ImageTransform transform{};
  Decoding decoding = Decoding::stored;
  /// The model's, or zeros.
  ImageSize trained_size{};
  /// The samples and their fingerprint must be just those that the run's checkpoint knows.
  bool resumes_0_1 = false;
};

/// Whether the model learnt CIFAR-100's 20 groups or its 100 classes. Nothing if it learnt neither.
std::optional<bool> is_coarse_in(const Notes& model);

}  // namespace troupe
