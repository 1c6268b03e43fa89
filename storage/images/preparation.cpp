#include "storage/images/preparation.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/json.hpp"

namespace troupe {
namespace {

constexpr const char* images_note = "images";

/// Empty unless the model learnt from images.
Json image_keys_in(const Notes& model) {
  if (!model.contains(data_note)) return {};
  Json keys = parse_json_or_discard(model.at(data_note));
  const Json format = keys.contains("format") ? keys["format"] : Json();
  return format == "images" || format == "cifar10" || format == "cifar100" ? keys : Json();
}

/// As a job file would have them: 0.485, and not the float's exact value.
Json shortest_decimals(const std::vector<float>& values) {
  const Json list = parse_json(fmt::format("[{}]", fmt::join(values, ",")));
  return values.size() == 1 ? list[0] : list;
}

bool is_same_for_each_channel(const std::vector<float>& one, const std::vector<float>& other) {
  if (one.size() == other.size()) return one == other;
  const auto repeats = [](const std::vector<float>& many, const std::vector<float>& single) {
    return single.size() == 1 && std::ranges::all_of(many, [&](float value) { return value == single[0]; });
  };
  return repeats(one, other) || repeats(other, one);
}

ImageTransform completed(const ImagePreparation& preparation, const Json& keys) {
  const ImageTransform usual;
  ImageTransform transform = preparation.asked;
  const std::size_t resize = keys.at("resize");
  const std::size_t crop = keys.at("crop");
  // The model's crop does not suit another resize, nor its resize another crop.
  const bool has_own_size = preparation.asks_for_size || (transform.resize > 0 && transform.resize != resize) ||
                            (transform.crop > 0 && transform.crop != crop);
  if (!has_own_size) std::tie(transform.resize, transform.crop) = std::pair(resize, crop);
  const std::size_t channels = keys.at("channels");
  require(transform.channels == usual.channels || transform.channels == channels,
          "data.channels is {}, but was {} in training", transform.channels, channels);
  transform.channels = channels;
  for (const auto& [key, values] :
       {std::pair("mean", &ImageTransform::mean), {"deviation", &ImageTransform::deviation}}) {
    const Json& noted = keys.at(key);
    const auto saved = noted.is_array() ? noted.get<std::vector<float>>() : std::vector{noted.get<float>()};
    if (transform.*values == usual.*values) transform.*values = saved;
    require(is_same_for_each_channel(transform.*values, saved), "data.{} is {}, but was {} in training", key,
            fmt::join(transform.*values, ", "), fmt::join(saved, ", "));
  }
  return transform;
}

}  // namespace

ImagePreparation ImagePreparation::for_model(const Notes& model) const {
  ImagePreparation prepared = *this;
  if (resumes_0_1 || model.contains(begun_by_0_1_note))
    return {.asked = asked, .transform = asked, .decoding = Decoding::converted, .resumes_0_1 = true};
  if (is_from_0_1(model) && model.size() > model.count(new_labels_note)) prepared.decoding = Decoding::converted;
  try {
    if (const Json keys = image_keys_in(model); !keys.empty()) prepared.transform = completed(*this, keys);
    if (!model.contains(images_note)) return prepared;
    const Json images = parse_json(model.at(images_note));
    const int version = images.at("version");
    require(version == 1 || version == 2, "the model's images have version {}, and this Troupe reads 1 and 2", version);
    prepared.decoding = static_cast<Decoding>(version);
    prepared.trained_size = {images.at("height"), images.at("width")};
  } catch (const Json::exception& error) {
    reject("the weights' notes on their images are damaged: {}", error.what());
  }
  return prepared;
}

void ImagePreparation::require_lengths_of(const Notes& model) const {
  const ImageTransform saved = of({}).for_model(model).transform;
  if (image_keys_in(model).empty() || resumes_0_1) return;
  const auto crop_of = [](const ImageTransform& each) { return each.crop > 0 ? each.crop : each.resize; };
  require(transform.resize == saved.resize, "data.resize is {}, but was {} in training", transform.resize,
          saved.resize);
  require(crop_of(transform) == crop_of(saved), "data.crop is {}, but was {} in training", crop_of(transform),
          crop_of(saved));
}

Notes ImagePreparation::notes(std::string_view format, ImageSize size, bool is_coarse) const {
  Json keys = {{"format", format},
               {"channels", transform.channels},
               {"resize", transform.resize},
               {"crop", transform.crop},
               {"mean", shortest_decimals(transform.mean)},
               {"deviation", shortest_decimals(transform.deviation)}};
  if (format == "cifar100") keys["coarse"] = is_coarse;
  const Json images = {{"version", static_cast<int>(decoding)}, {"height", size.height}, {"width", size.width}};
  return {{data_note, to_line(keys)}, {images_note, to_line(images)}};
}

void ImagePreparation::check_size(ImageSize size, bool has_labels) const {
  if (transform.resize > 0 || transform.crop > 0 || trained_size.height == 0 || size == trained_size) return;
  // A model that pools may go on to learn at another size. One that flattens would not notice these pixels' order.
  const bool has_as_many_pixels = size.height * size.width == trained_size.height * trained_size.width;
  require(has_labels && !has_as_many_pixels, "it is {} x {}, but the model was trained on images of {} x {}",
          size.width, size.height, trained_size.width, trained_size.height);
}

std::optional<bool> is_coarse_in(const Notes& model) {
  const Json keys = image_keys_in(model);
  return keys.contains("coarse") ? std::optional(keys["coarse"] == true) : std::nullopt;
}

}  // namespace troupe
