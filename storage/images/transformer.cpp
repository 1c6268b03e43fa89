#include "storage/images/transformer.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/check.hpp"
#include "core/hash.hpp"

namespace troupe {
namespace {

constexpr std::size_t longest_side = 8192;

/// The pixels of a line that make one of the result's. There are none in the padding.
struct Taps {
  std::size_t first = 0;
  std::vector<float> weights{};
};

/// For `count` pixels from `offset` on, of a line of `length` that has been resized to `resized`. A triangle that
/// widens as the line shrinks lets every pixel count.
std::vector<Taps> taps_along(std::size_t length, std::size_t resized, std::int64_t offset, std::size_t count) {
  const double scale = static_cast<double>(length) / static_cast<double>(resized);
  const double reach = std::max(scale, 1.0);
  std::vector<Taps> all(count);
  for (Taps& taps : all) {
    const std::int64_t place = offset++;
    if (place < 0 || std::cmp_greater_equal(place, resized)) continue;
    const double centre = (static_cast<double>(place) + 0.5) * scale;
    taps.first = static_cast<std::size_t>(std::max(centre - reach + 0.5, 0.0));
    float total = 0;
    for (std::size_t i = taps.first; i < length && static_cast<double>(i) + 0.5 < centre + reach; ++i)
      total += taps.weights.emplace_back(std::max(1 - (std::abs(static_cast<double>(i) + 0.5 - centre) / reach), 0.0));
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

std::int64_t crop_offset(std::size_t length, std::size_t crop, std::size_t padding, Random* random) {
  const std::int64_t spare = static_cast<std::int64_t>(length) - static_cast<std::int64_t>(crop);
  const auto margin = static_cast<std::int64_t>(padding);
  if (random != nullptr && spare + (2 * margin) > 0)
    return static_cast<std::int64_t>(random->below(spare + (2 * margin) + 1)) - margin;
  // As torchvision rounds.
  return spare < 0 ? spare / 2 : std::lrint(static_cast<double>(spare) / 2);
}

/// The sum of some rows of the picture, between two columns, from 0 to 255.
void blend_rows(const Picture& picture, const Taps& rows, std::size_t first_column, std::span<float> line) {
  const auto add = [line](const auto* values, float weight) {
    for (std::size_t j = 0; j < line.size(); ++j) line[j] += weight * static_cast<float>(values[j]);
  };
  std::ranges::fill(line, 0.0F);
  for (std::size_t i = 0; i < rows.weights.size(); ++i) {
    const std::size_t first = (((rows.first + i) * picture.width) + first_column) * Picture::pixel_values;
    picture.words.empty() ? add(picture.bytes.data() + first, rows.weights[i])
                          : add(picture.words.data() + first, rows.weights[i]);
  }
  if (picture.words.empty()) return;
  for (float& value : line) value /= Picture::word_per_byte;
}

std::array<float, Picture::pixel_values> blend_columns(std::span<const float> line, const Taps& columns,
                                                       std::size_t first_column) {
  std::array<float, Picture::pixel_values> pixel{};
  for (std::size_t i = 0; i < columns.weights.size(); ++i) {
    const float* from = &line[(columns.first - first_column + i) * pixel.size()];
    for (std::size_t channel = 0; channel < pixel.size(); ++channel)
      pixel[channel] += columns.weights[i] * from[channel];
  }
  return pixel;
}

}  // namespace

void check_lengths(const ImageTransform& options) {
  for (const auto& [key, length] :
       {std::pair("resize", options.resize), {"crop", options.crop}, {"padding", options.padding}})
    require(length <= longest_side, "data.{} is {}, and can be at most {}", key, length, longest_side);
}

Transformer::Transformer(ImageTransform options, ImageSize first)
    : options_(std::move(options)), height_(first.height), width_(first.width) {
  require(options_.channels == 1 || options_.channels == 3, "data.channels must be 1 or 3");
  check_lengths(options_);
  for (std::vector<float>* values : {&options_.mean, &options_.deviation}) {
    require(values->size() == 1 || values->size() == options_.channels,
            "data.mean and deviation need one number, or one for each channel");
    values->resize(options_.channels, values->front());
  }
  for (std::size_t i = 0; i < options_.channels; ++i)
    require(options_.deviation[i] > 0 && std::isfinite(options_.deviation[i] + options_.mean[i]),
            "data.mean must be finite, and data.deviation above 0");
  if (options_.crop == 0) options_.crop = options_.resize;
  if (options_.crop > 0) height_ = width_ = options_.crop;
  require(height_ * width_ <= longest_side * longest_side,
          "the first image is {} x {}, which is too large for a sample; set data.resize", width_, height_);
  require(options_.padding <= std::max({height_, width_, std::size_t{16}}),
          "data.padding is {}, so samples of {} x {} would mostly be blank", options_.padding, width_, height_);
}

Schema Transformer::schema(bool has_labels) const {
  Schema columns = {{"input", ColumnType::dense, {options_.channels, height_, width_}}};
  if (has_labels) columns.push_back({"target", ColumnType::integer});
  return columns;
}

std::uint64_t Transformer::fingerprint() const {
  return Hash()
      .add(std::array<std::size_t, 3>{options_.resize, options_.padding, options_.mirror ? 1U : 0U})
      .add(options_.mean)
      .add(options_.deviation)
      .value();
}

void Transformer::apply(const Picture& picture, const Selection& selection, std::size_t row, Batch& batch) const {
  require(options_.crop > 0 || (picture.height == height_ && picture.width == width_),
          "it is {} x {}, but the first image is {} x {}; set data.resize", picture.width, picture.height, width_,
          height_);
  Random random = selection.random(row);
  const auto taps = [&](std::size_t length, std::size_t count) {
    const std::size_t resized =
        options_.resize == 0 ? length : options_.resize * length / std::min(picture.height, picture.width);
    return taps_along(length, resized,
                      crop_offset(resized, count, options_.padding, selection.training ? &random : nullptr), count);
  };
  const std::vector<Taps> rows = taps(picture.height, height_);
  std::vector<Taps> columns = taps(picture.width, width_);
  std::size_t begin = picture.width;
  std::size_t end = 0;
  for (const Taps& each : columns) {
    if (!each.weights.empty())
      std::tie(begin, end) = std::pair(std::min(begin, each.first), each.first + each.weights.size());
  }
  if (selection.training && options_.mirror && random.below(2) == 1) std::ranges::reverse(columns);

  const std::size_t plane = height_ * width_;
  float* place = batch.dense("input").data() + (row * options_.channels * plane);
  std::vector<float> line((end - std::min(begin, end)) * Picture::pixel_values);
  for (const Taps& above : rows) {
    blend_rows(picture, above, begin, line);
    for (const Taps& beside : columns) {
      auto pixel = blend_columns(line, beside, begin);
      // Written so that a grey pixel stays exactly what it was.
      if (options_.channels == 1)
        pixel[0] = pixel[1] + (0.299F * (pixel[0] - pixel[1])) + (0.114F * (pixel[2] - pixel[1]));
      for (std::size_t channel = 0; channel < options_.channels; ++channel)
        place[channel * plane] = ((pixel.at(channel) / 255) - options_.mean[channel]) / options_.deviation[channel];
      ++place;
    }
  }
}

}  // namespace troupe
