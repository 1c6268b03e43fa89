#include "api/job_keys.hpp"
#include "troupe/images.hpp"

namespace troupe {
namespace {

using Path = std::filesystem::path;

ImageTransform read_transform(const Section& data) {
  ImageTransform transform;
  data.read("channels", transform.channels);
  data.read("resize", transform.resize);
  data.read("padding", transform.padding);
  data.read("crop", transform.crop);
  data.read("mirror", transform.mirror);
  for (const auto& [key, values] : {std::pair("mean", &transform.mean), {"deviation", &transform.deviation}}) {
    if (!data.has(key)) continue;
    const auto given =
        data.has_list(key) ? data.required<std::vector<double>>(key) : std::vector{data.required<double>(key)};
    values->assign(given.begin(), given.end());
  }
  return transform;
}

/// A file, or the split's files in the folder that the archive unpacks to.
std::vector<Path> cifar_files(const Path& path, std::size_t classes, bool is_training) {
  if (!is_directory(path)) return {path};
  if (classes != 10) return {path / (is_training ? "train.bin" : "test.bin")};
  if (!is_training) return {path / "test_batch.bin"};
  return {path / "data_batch_1.bin", path / "data_batch_2.bin", path / "data_batch_3.bin", path / "data_batch_4.bin",
          path / "data_batch_5.bin"};
}

}  // namespace

DataKeys read_image_keys(const Section& data, std::string_view format) {
  Section::Names known = {"format", "shuffle", "local", "train",  "validation", "test",     "channels",
                          "resize", "padding", "crop",  "mirror", "mean",       "deviation"};
  if (format != "cifar10") known.emplace_back(format == "images" ? "skip_corrupt" : "coarse");
  data.allow(known);
  ImageOptions options{read_transform(data)};
  bool is_coarse = false;
  data.read("skip_corrupt", options.skip_corrupt);
  data.read("coarse", is_coarse);
  std::size_t classes = is_coarse ? 20 : 100;
  if (format == "cifar10") classes = 10;

  const auto read = [=, is_cifar = format != "images", train = data.required<std::string>("train")](const Path& path,
                                                                                                    bool is_training) {
    if (is_cifar) return read_cifar(cifar_files(path, classes, is_training), classes, options.transform);
    if (!is_directory(path)) return read_image_list(path, options);
    // A split that lacks some classes must still number them as training does.
    ImageOptions own = options;
    if (std::filesystem::is_directory(train)) own.classes = image_classes(train);
    return read_image_folder(path, own);
  };
  const auto split = [&](std::string_view name) -> DataKeys::Split {
    if (!data.has(name)) return nullptr;
    return [=, path = data.required<std::string>(name)](const Notes&) { return read(path, name == "train"); };
  };
  const auto inputs = [=, is_cifar = format != "images"](const Path& path, const Notes&) {
    return is_cifar && (is_directory(path) || path.extension() == ".bin") ? read(path, false)
                                                                          : read_images(path, options.transform);
  };
  return {split("train"), split("validation"), split("test"), inputs};
}

}  // namespace troupe
