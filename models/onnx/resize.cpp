// ONNX's Resize, as a matrix along each axis that changes.

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "models/onnx/operators.hpp"

namespace troupe::onnx {
namespace {

struct Resizing {
  explicit Resizing(Call& c)
      : mode(c.text("mode", "nearest")),
        coordinates(c.text("coordinate_transformation_mode", "half_pixel")),
        rounding(c.text("nearest_mode", "round_prefer_floor")),
        cubic(c.real("cubic_coeff_a", -0.75F)),
        excludes_outside(c.integer("exclude_outside", 0) != 0) {
    c.expect("antialias", 0);
    c.real("extrapolation_value", 0);
    require(c.text("keep_aspect_ratio_policy", "stretch") == "stretch", "keep_aspect_ratio_policy is not supported");
    require(mode == "nearest" || mode == "linear" || mode == "cubic", "the mode \"{}\" is not supported", mode);
  }

  /// Where a place of the output lies in the input.
  [[nodiscard]] double source_of(double place, double before, double after, double scale) const {
    if (coordinates == "asymmetric") return place / scale;
    if (coordinates == "align_corners") return after == 1 ? 0 : place * (before - 1) / (after - 1);
    require(coordinates == "half_pixel" || coordinates == "pytorch_half_pixel",
            "the coordinate_transformation_mode \"{}\" is not supported", coordinates);
    return after == 1 && coordinates != "half_pixel" ? 0 : ((place + 0.5) / scale) - 0.5;
  }

  [[nodiscard]] double nearest(double source) const {
    // A place that should be whole, or a half, may have been rounded to just beside it.
    source = std::round(source * 0x1p20) / 0x1p20;
    if (rounding == "floor" || rounding == "ceil") return rounding == "floor" ? std::floor(source) : std::ceil(source);
    return rounding == "round_prefer_ceil" ? std::floor(source + 0.5) : std::ceil(source - 0.5);
  }

  [[nodiscard]] double share(double distance) const {
    if (mode != "cubic") return std::max(1 - distance, 0.0);
    if (distance <= 1) return ((((cubic + 2) * distance) - (cubic + 3)) * distance * distance) + 1;
    return distance < 2 ? ((((((distance - 5) * distance) + 8) * distance) - 4) * cubic) : 0;
  }

  [[nodiscard]] std::vector<double> matrix(std::size_t before, std::size_t after, double scale) const {
    std::vector<double> shares(foldable(before * after));
    const auto last = static_cast<double>(before - 1);
    for (std::size_t place = 0; place < after; ++place) {
      double source = source_of(static_cast<double>(place), last + 1, static_cast<double>(after), scale);
      if (mode == "nearest") source = nearest(source);
      std::array<double, 4> own{};
      const auto cell = [&](std::size_t i) { return std::floor(source) - 1 + static_cast<double>(i); };
      for (std::size_t i = 0; i < own.size(); ++i)
        own[i] = excludes_outside && (cell(i) < 0 || cell(i) > last) ? 0 : share(std::abs(cell(i) - source));
      for (std::size_t i = 0; i < own.size(); ++i)
        shares[(static_cast<std::size_t>(std::clamp(cell(i), 0.0, last)) * after) + place] +=
            own[i] / (own[0] + own[1] + own[2] + own[3]);
    }
    return shares;
  }

  std::string mode;
  std::string coordinates;
  std::string rounding;
  double cubic;
  bool excludes_outside;
};

/// Whether each cell is just repeated, which needs no product.
bool repeats_cells(const std::vector<double>& matrix, std::size_t before, std::size_t after) {
  for (std::size_t place = 0; place < after; ++place) {
    if (after % before != 0 || matrix[(place / (after / before) * after) + place] != 1) return false;
  }
  return true;
}

}  // namespace

Results resize(Call& c) {
  const Resizing resizing(c);
  const Integers axes = c.integers("axes").value_or(Value::indices(c[0].rank()).read_integers());
  const bool has_sizes = c.has(3) && c[3].size() > 0;
  const std::vector<double> given = c[has_sizes ? 3 : 2].read();
  require(given.size() == axes.size() && c[0].size() > 0, "it needs a size or a scale for each axis");
  Value x = c[0];
  Shape shape = x.shape;
  for (std::size_t i = axes.size(); i-- > 0;) {
    const std::size_t axis = x.axis(axes[i]);
    const std::size_t before = x.shape[axis];
    const double size = std::floor(has_sizes ? given[i] : static_cast<float>(given[i] * static_cast<double>(before)));
    require(size >= 1 && size < 0x1p31, "{} is not a size", size);
    const std::size_t after = shape[axis] = static_cast<std::size_t>(size);
    if (after == before) continue;
    std::vector<double> matrix =
        resizing.matrix(before, after, has_sizes ? size / static_cast<double>(before) : given[i]);
    if (!repeats_cells(matrix, before, after))
      x = c.b.map_axis(x, axis, Value::constant({before, after}, std::move(matrix)));
  }
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (x.shape[axis] != shape[axis]) x = x.with_axis(axis + 1, shape[axis] / x.shape[axis]);
  }
  return c.b.reshape(x, shape);
}

}  // namespace troupe::onnx
