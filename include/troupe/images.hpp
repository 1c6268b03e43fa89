#pragma once

// Images, as the columns "input", of [channels, height, width], and "target". Feeders decode and transform them as
// they are needed, so only the list of files is in memory.
//
// A run that starts from saved weights gives the images that model's classes, and its values for the options that are
// left at their defaults. For a `Predictor`, ask `prepared_for(weights.notes())` for that.

#include <filesystem>
#include <string>
#include <vector>

#include "troupe/data.hpp"

namespace troupe {

/// What is done to each image, in this order, once it stands upright and its transparent pixels lie on white.
struct ImageTransform {
  /// 3 for RGB, or 1 for grey.
  std::size_t channels = 3;
  /// The length of the shorter side, by antialiased bilinear interpolation. 0 keeps the size.
  std::size_t resize = 0;
  /// In training, so many black pixels are put on each side before the crop.
  std::size_t padding = 0;
  /// The side of a square: anywhere in training, and otherwise in the centre. 0 means `resize`, or else no crop: all
  /// images must then be of one size.
  std::size_t crop = 0;
  /// In training, half of the images are flipped from left to right.
  bool mirror = false;
  /// For each channel, or one for all. They apply to pixels from 0 to 1.
  std::vector<float> mean = {0};
  std::vector<float> deviation = {1};

  bool operator==(const ImageTransform&) const = default;
};

struct ImageOptions {
  ImageTransform transform{};
  /// Decodes every image once, at the start, and leaves out those that are corrupt. Without it, one fails the run.
  bool skip_corrupt = false;
  /// For a folder: the classes' names, in the order of their numbers. Empty means `image_classes` of it.
  std::vector<std::string> classes{};
  /// The folders' names, or the list's labels, are numbers to learn, as under `mse`. "target" is then a dense column.
  bool regression = false;
  /// In a regression, targets get a mean of 0 and a deviation of 1, unless they are already from -1 to 1 and well
  /// spread. The model keeps the scale, and answers in the labels' units.
  bool standardize_label = true;
};

/// The names of a folder's folders, sorted.
TROUPE_API std::vector<std::string> image_classes(const std::filesystem::path& folder);
/// JPEG and PNG files, anywhere within a folder for each class.
TROUPE_API Data read_image_folder(const std::filesystem::path& folder, const ImageOptions& options = {});
/// Lines of a path, relative to the list, and then a class's number or the number to learn.
TROUPE_API Data read_image_list(const std::filesystem::path& list, const ImageOptions& options = {});
/// Without "target": one image, or all within a folder, in the order of their paths.
TROUPE_API Data read_images(const std::filesystem::path& path, const ImageTransform& transform = {});

/// Binary files of CIFAR-10 or, with 100 classes or the 20 coarse ones, of CIFAR-100. They are held in memory.
TROUPE_API Data read_cifar(const std::vector<std::filesystem::path>& files, std::size_t classes = 10,
                           const ImageTransform& transform = {});

}  // namespace troupe
