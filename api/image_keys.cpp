#include "api/job_keys.hpp"
#include "core/description.hpp"
#include "storage/images/readers.hpp"
#include "storage/images/transformer.hpp"

namespace troupe {
namespace {

using Path = std::filesystem::path;

ImageTransform read_transform(const JobSection& data) {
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
  check_lengths(transform);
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

/// Reads a split, or inputs.
using ImageReader = std::function<Data(const Path&, ImageUse, const Notes&)>;

ImageReader cifar_reader(const JobSection& data, std::string_view format, const ImagePreparation& preparation) {
  bool is_coarse = false;
  data.read("coarse", is_coarse);
  std::size_t classes = is_coarse ? 20 : 100;
  if (format == "cifar10") classes = 10;
  return [=](const Path& path, ImageUse use, const Notes& notes) {
    return read_cifar_files(cifar_files(path, classes, use == ImageUse::training), classes, preparation, notes);
  };
}

ImageReader files_reader(const JobSection& data, std::string_view loss, const ImagePreparation& preparation) {
  bool is_local = false;
  std::string train;
  data.read("local", is_local);
  data.read("train", train);
  // Each node's local labels would give another scale.
  ImageOptions options{.regression = loss == "mse", .standardize_label = !is_local};
  data.read("skip_corrupt", options.skip_corrupt);
  data.read("regression", options.regression);
  data.read("standardize_label", options.standardize_label);
  return [=](const Path& path, ImageUse use, const Notes& notes) {
    if (!is_directory(path)) return read_image_files(ImageListing::of_list(path), options, preparation, use, notes);
    ImageOptions own = options;
    // Weights from elsewhere name no classes, and a split that lacks some must still number them as training would.
    const bool names_labels = notes.contains("classes") || notes.contains(data_note);
    if (use == ImageUse::scoring && !names_labels && std::filesystem::is_directory(train))
      own.classes = image_classes(train);
    return read_image_files(ImageListing::of_classes(path), own, preparation, use, notes);
  };
}

}  // namespace

DataKeys read_image_keys(const JobSection& data, std::string_view format, std::string_view loss) {
  JobSection::Names known = {"format", "shuffle", "local", "train",  "validation", "test",     "channels",
                             "resize", "padding", "crop",  "mirror", "mean",       "deviation"};
  const bool is_cifar = format != "images";
  if (!is_cifar) known.insert(known.end(), {"skip_corrupt", "regression", "standardize_label"});
  if (format == "cifar100") known.emplace_back("coarse");
  data.allow(known);
  ImagePreparation preparation = ImagePreparation::of(read_transform(data));
  preparation.asks_for_size = data.has("resize") || data.has("crop");

  const ImageReader read = is_cifar ? cifar_reader(data, format, preparation) : files_reader(data, loss, preparation);
  const auto split = [&](std::string_view name, ImageUse use) -> DataKeys::Split {
    if (!data.has(name)) return nullptr;
    return [=, path = data.required<std::string>(name)](const Notes& notes) { return read(path, use, notes); };
  };
  const auto inputs = [=](const Path& path, const Notes& notes) {
    const bool has_records =
        is_directory(path) ? exists(path / "test_batch.bin") || exists(path / "test.bin") : path.extension() == ".bin";
    if (is_cifar && has_records) return read(path, ImageUse::scoring, notes);
    return read_image_files(ImageListing::without_labels(path), {}, preparation, ImageUse::scoring, notes);
  };
  return {.train = split("train", ImageUse::training),
          .validation = split("validation", ImageUse::scoring),
          .test = split("test", ImageUse::scoring),
          .inputs = inputs};
}

}  // namespace troupe
