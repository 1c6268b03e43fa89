#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

namespace troupe::report {

struct Point {
  double x = 0;
  double y = 0;
};

/// Any number of points in bounded memory: as they add up, neighbours are replaced by their mean.
class Curve {
 public:
  /// Passes over a point that is not finite.
  void add(double x, double y) {
    if (!std::isfinite(x) || !std::isfinite(y)) return;
    if (in_last_ == stride_ && points_.size() == most_points) halve();
    if (points_.empty() || in_last_ == stride_) {
      points_.emplace_back();
      in_last_ = 0;
    }
    Point& last = points_.back();
    const auto count = static_cast<double>(++in_last_);
    last = {last.x + ((x - last.x) / count), last.y + ((y - last.y) / count)};
  }

  [[nodiscard]] const std::vector<Point>& points() const { return points_; }

 private:
  static constexpr std::size_t most_points = 400;

  void halve() {
    for (std::size_t i = 0; i < most_points / 2; ++i) {
      const Point first = points_[2 * i];
      const Point second = points_[(2 * i) + 1];
      points_[i] = {(first.x + second.x) / 2, (first.y + second.y) / 2};
    }
    points_.resize(most_points / 2);
    in_last_ = stride_ *= 2;
  }

  std::vector<Point> points_;
  std::size_t stride_ = 1;
  std::size_t in_last_ = 0;
};

}  // namespace troupe::report
