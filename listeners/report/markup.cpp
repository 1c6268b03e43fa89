#include "listeners/report/markup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

namespace troupe::report {
namespace {

std::string_view colour_of(std::size_t number) {
  constexpr std::array palette = {"#2f6fde", "#e8833a", "#9aa4b2", "#2a9d6f", "#d1495b",
                                  "#8e6bbf", "#17a2b8", "#b08900", "#d66ba0", "#6b8e23"};
  return palette[number % palette.size()];
}

/// Maps the values on one axis to pixels.
class Axis {
 public:
  Axis(double first_pixel, double last_pixel) : first_pixel_(first_pixel), last_pixel_(last_pixel) {}

  void cover(double value) {
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }
  [[nodiscard]] double pixel(double value) const {
    return first_pixel_ + ((last_pixel_ - first_pixel_) * (is_flat() ? 0.5 : (value - low_) / (high_ - low_)));
  }
  /// A few round values.
  [[nodiscard]] std::vector<double> ticks() const {
    if (is_flat()) return {low_};
    double gap = std::pow(10, std::floor(std::log10((high_ - low_) / 5)));
    for (const double factor : {2.0, 2.5, 2.0}) {
      if ((high_ - low_) / gap > 6) gap *= factor;
    }
    std::vector<double> values;
    for (int i = 0; i < 8; ++i) {
      const double value = (std::ceil(low_ / gap) + i) * gap;
      if (value <= high_) values.push_back(value + 0.0);
    }
    return values;
  }

 private:
  [[nodiscard]] bool is_flat() const { return high_ - low_ <= std::abs(high_) * 1e-6; }

  double first_pixel_;
  double last_pixel_;
  double low_ = std::numeric_limits<double>::infinity();
  double high_ = -std::numeric_limits<double>::infinity();
};

std::string drawing_of(const Line& line, const Axis& x, const Axis& y) {
  const std::string_view colour = line.colour ? colour_of(*line.colour) : "#9aa4b288";
  std::string path;
  std::string dots;
  for (const Point& point : line.points) {
    path += fmt::format("{:.1f},{:.1f} ", x.pixel(point.x), y.pixel(point.y));
    if (line.points.size() > 12 || !line.colour) continue;
    dots +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2" fill="{}"/>)", x.pixel(point.x), y.pixel(point.y), colour);
  }
  return fmt::format(R"(<polyline points="{}" stroke="{}" stroke-width="{}"><title>{}</title></polyline>{})", path,
                     colour, line.is_bold ? 3 : 1.4, escaped(line.name), dots);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string markup;
  for (const char letter : text) {
    const bool is_special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    markup += is_special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return markup;
}

std::string chart(std::string_view title, const std::vector<Line>& lines, const std::vector<double>& marks) {
  if (std::ranges::all_of(lines, [](const Line& line) { return line.points.empty(); })) return "";
  Axis x(56, 346);
  Axis y(166, 8);
  for (const Line& line : lines) {
    for (const Point& point : line.points) {
      x.cover(point.x);
      y.cover(point.y);
    }
  }
  std::string drawing;
  for (const double tick : y.ticks()) {
    drawing +=
        fmt::format(R"(<path class="grid" d="M56 {0:.1f}H346"/><text x="50" y="{0:.1f}" class="y">{1:.6g}</text>)",
                    y.pixel(tick), tick);
  }
  for (const double tick : x.ticks())
    drawing += fmt::format(R"(<text x="{:.1f}" y="184" class="x">{:.7g}</text>)", x.pixel(tick), tick);
  for (const double mark : marks) drawing += fmt::format(R"(<path class="mark" d="M{:.1f} 8V166"/>)", x.pixel(mark));
  for (const Line& line : lines) drawing += drawing_of(line, x, y);
  return fmt::format(R"(<figure><figcaption>{}</figcaption><svg viewBox="0 0 360 190" role="img">{}</svg></figure>)"
                     "\n",
                     escaped(title), drawing);
}

std::string bar(const std::vector<double>& shares) {
  std::string parts;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const double share = shares[i] > 0 ? std::min(shares[i], 1.0) : 0;
    parts += fmt::format(R"(<i style="width:{:.1f}%;background:{}"></i>)", 100 * share, colour_of(i));
  }
  return fmt::format(R"(<span class="bar">{}</span>)", parts);
}

std::string swatch(std::size_t colour, std::string_view name) {
  return fmt::format(R"(<i class="swatch" style="background:{}"></i>{})", colour_of(colour), escaped(name));
}

std::string table(const std::vector<std::string>& heads, const std::vector<std::vector<std::string>>& rows) {
  std::string markup = fmt::format("<table><tr><th>{}</th></tr>\n", fmt::join(heads, "</th><th>"));
  for (const auto& row : rows) markup += fmt::format("<tr><td>{}</td></tr>\n", fmt::join(row, "</td><td>"));
  return markup + "</table>\n";
}

}  // namespace troupe::report
