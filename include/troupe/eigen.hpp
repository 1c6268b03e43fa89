#pragma once

// Optional: the only header that needs Eigen, and troupe.hpp does not include it.

#include <Eigen/Core>
#include <span>
#include <type_traits>

#include "troupe/error.hpp"

namespace troupe {

using RowMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Views weights, a gradient or a column of a batch as a row-major matrix, without copying.
template <class Float>
auto as_matrix(std::span<Float> values, std::size_t rows) {
  if (rows == 0 || values.size() % rows != 0) throw InputError("as_matrix: the values do not fill whole rows");
  using Viewed = std::conditional_t<std::is_const_v<Float>, const RowMatrix, RowMatrix>;
  return Eigen::Map<Viewed>(values.data(), static_cast<Eigen::Index>(rows),
                            static_cast<Eigen::Index>(values.size() / rows));
}

/// Views them as a column vector.
template <class Float>
auto as_vector(std::span<Float> values) {
  using Viewed = std::conditional_t<std::is_const_v<Float>, const Eigen::VectorXf, Eigen::VectorXf>;
  return Eigen::Map<Viewed>(values.data(), static_cast<Eigen::Index>(values.size()));
}

}  // namespace troupe
