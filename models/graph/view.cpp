#include "models/graph/view.hpp"

#include <algorithm>
#include <numeric>

#include "core/check.hpp"

namespace troupe::graph {

Strides strides_of(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * static_cast<std::ptrdiff_t>(shape[i]);
  return strides;
}

View View::of(const Shape& shape, const Strides& strides, std::size_t offset) {
  View view{.offset = offset};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    if (view.rank == 0 || view.strides[view.rank - 1] != strides[i] * static_cast<std::ptrdiff_t>(shape[i])) {
      require(view.rank < most_dimensions, "a tensor is rearranged along more than {} dimensions", most_dimensions);
      view.sizes[view.rank++] = 1;
    }
    view.sizes[view.rank - 1] *= shape[i];
    view.strides[view.rank - 1] = strides[i];
  }
  return view.rank > 0 ? view : View{1, {1}, {1}, offset};
}

std::optional<View> View::inverse(std::size_t size) const {
  std::vector<std::size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return strides[i]; });
  const Strides own = strides_of(Shape(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(rank)));
  Shape shape;
  Strides forth;
  Strides back;
  for (const std::size_t i : order) {
    shape.push_back(sizes[i]);
    forth.push_back(strides[i]);
    back.push_back(own[i]);
  }
  return of(shape, forth).is_whole(size) ? std::optional(of(shape, back)) : std::nullopt;
}

}  // namespace troupe::graph
