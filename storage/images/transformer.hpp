#pragma once

#include "storage/images/preparation.hpp"

namespace troupe {

/// Throws InputError, naming the key, if `resize`, `crop` or `padding` is beyond all use.
void check_lengths(const ImageTransform& options);

/// Turns pictures into samples. Several threads may use it at once.
class Transformer {
 public:
  /// Without a crop, all pictures must have the size of `first`. Throws InputError if a setting is out of range.
  Transformer(ImageTransform options, ImageSize first);

  /// Of a sample.
  [[nodiscard]] ImageSize size() const { return {height_, width_}; }
  [[nodiscard]] Schema schema(bool has_labels) const;
  [[nodiscard]] std::uint64_t fingerprint() const;
  /// Writes the "input" of one row of the batch. Throws InputError if the picture is of the wrong size.
  void apply(const Picture& picture, const Selection& selection, std::size_t row, Batch& batch) const;

 private:
  ImageTransform options_;
  std::size_t height_;
  std::size_t width_;
};

}  // namespace troupe
