#pragma once

// The readers of troupe/images.hpp, for a model whose notes are known before the files are read.

#include "storage/images/numbering.hpp"
#include "storage/images/preparation.hpp"

namespace troupe {

/// `preparation` stands for the options' transform.
Data read_image_files(ImageListing listing, const ImageOptions& options, const ImagePreparation& preparation,
                      ImageUse use, const Notes& model);
Data read_cifar_files(const std::vector<std::filesystem::path>& files, std::size_t classes,
                      const ImagePreparation& preparation, const Notes& model);

}  // namespace troupe
