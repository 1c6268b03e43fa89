#include "models/onnx/value.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe::onnx {
namespace {

constexpr std::size_t highest_rank = 24;

template <class List>
auto place_in(List& list, std::size_t index) {
  return list.begin() + static_cast<std::ptrdiff_t>(index);
}

}  // namespace

Kind kind_of(DataType type) {
  if (type == DataType::boolean) return Kind::truth;
  return is_real(type) ? Kind::real : Kind::integer;
}

std::size_t foldable(std::size_t count) {
  constexpr std::size_t most = std::size_t{1} << 25U;
  require(count <= most, "it makes a constant of {} numbers, and the most is {}", count, most);
  return count;
}

Value Value::whole(graph::ValueId id, Shape shape, Kind kind) {
  require(shape.size() <= highest_rank, "a tensor has more than {} dimensions", highest_rank);
  // An empty tensor's other sizes must not overflow its strides either.
  Shape sizes = shape;
  std::erase(sizes, 0);
  element_count(sizes);
  graph::Strides strides = graph::strides_of(shape);
  return {.shape = std::move(shape), .strides = std::move(strides), .kind = kind, .id = id};
}

Value Value::constant(Shape shape, std::vector<double> numbers, Kind kind) {
  Value value = whole(0, std::move(shape), kind);
  value.numbers = std::make_shared<const std::vector<double>>(std::move(numbers));
  return value;
}

Value Value::constant(const StoredTensor& tensor) {
  std::vector<double> numbers(foldable(tensor.size()));
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = tensor.at(i);
  return constant(tensor.shape, std::move(numbers), kind_of(tensor.type));
}

Value Value::list(const Shape& sizes) { return constant({sizes.size()}, {sizes.begin(), sizes.end()}, Kind::integer); }

Value Value::indices(std::size_t count) {
  std::vector<double> numbers(foldable(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return constant({count}, std::move(numbers), Kind::integer);
}

std::size_t Value::axis(std::int64_t number, std::size_t more) const {
  const auto count = static_cast<std::int64_t>(rank() + more);
  require(number >= -count && number < count, "a tensor of shape {} has no axis {}", to_text(shape), number);
  return static_cast<std::size_t>(number < 0 ? number + count : number);
}

std::vector<double> Value::read() const {
  require(is_constant(), "a size, an axis or a setting of it depends on the data, which is not supported");
  std::vector<double> all(foldable(size()));
  if (all.empty()) return all;
  const graph::View places = view();
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = (*numbers)[places.place(i)];
  return all;
}

Integers Value::read_integers() const {
  Integers all;
  // The largest integers stand for "to the end".
  for (const double number : read())
    all.push_back(std::isnan(number) ? 0 : static_cast<std::int64_t>(std::clamp(number, -0x1p61, 0x1p61)));
  return all;
}

double Value::read_one() const {
  require(size() == 1, "it needs one number, not {}", to_text(shape));
  return read()[0];
}

std::optional<double> Value::uniform() const {
  if (!is_constant() || size() == 0) return std::nullopt;
  const std::vector<double> all = compact().read();
  return std::ranges::count(all, all[0]) == std::ssize(all) ? std::optional(all[0]) : std::nullopt;
}

Value Value::as(Kind other) const {
  Value value = *this;
  value.kind = other;
  return value;
}

Value Value::transposed(const Shape& order) const {
  Shape axes(rank());
  std::iota(axes.begin(), axes.end(), 0);
  require(std::ranges::is_permutation(order, axes), "{} is no order of the axes of {}", to_text(order), to_text(shape));
  Value value = *this;
  for (std::size_t i = 0; i < rank(); ++i) {
    value.shape[i] = shape[order[i]];
    value.strides[i] = strides[order[i]];
  }
  return value;
}

Value Value::moved(std::size_t from, std::size_t to) const {
  require(std::max(from, to) < rank(), "a tensor of shape {} has too few dimensions", to_text(shape));
  Shape order(rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(place_in(order, from));
  order.insert(place_in(order, to), from);
  return transposed(order);
}

Value Value::sliced(std::size_t along, std::size_t first, std::size_t count, std::ptrdiff_t step) const {
  require(along < rank(), "a tensor of shape {} has too few dimensions", to_text(shape));
  Value value = *this;
  value.shape[along] = count;
  if (value.size() == 0) return constant(value.shape, {}, kind);
  const double last = static_cast<double>(first) + (static_cast<double>(count - 1) * static_cast<double>(step));
  require(first < shape[along] && last >= 0 && last < static_cast<double>(shape[along]),
          "an index is out of range for a tensor of shape {}", to_text(shape));
  value.offset += first * strides[along];
  value.strides[along] *= count == 1 ? 1 : step;
  return value;
}

Value Value::at(std::size_t along, std::size_t index) const {
  Value value = sliced(along, index, 1);
  value.shape.erase(place_in(value.shape, along));
  value.strides.erase(place_in(value.strides, along));
  return value;
}

Value Value::with_axis(std::size_t place, std::size_t count) const {
  require(place <= rank() && rank() < highest_rank, "a tensor of shape {} can have no axis {}", to_text(shape), place);
  Value value = *this;
  value.shape.insert(place_in(value.shape, place), count);
  value.strides.insert(place_in(value.strides, place), 0);
  return value.size() == 0 ? constant(value.shape, {}, kind) : value;
}

Value Value::expanded(const Shape& to) const {
  require(broadcast(shape, to) == to, "the shape {} does not fit {}", to_text(shape), to_text(to));
  if (element_count(to) == 0) return constant(to, {}, kind);
  Value value = *this;
  while (value.rank() < to.size()) value = value.with_axis(0);
  for (std::size_t i = 0; i < to.size(); ++i) value.strides[i] *= value.shape[i] == 1 ? 0 : 1;
  value.shape = to;
  return value;
}

Value Value::compact() const {
  Value value = *this;
  for (std::size_t i = 0; i < rank() && size() > 0; ++i) value.shape[i] = strides[i] == 0 ? 1 : shape[i];
  return value;
}

std::optional<Value> Value::viewed_as(const Shape& other) const {
  require(element_count(other) == size(), "a tensor of shape {} cannot become one of {}", to_text(shape),
          to_text(other));
  if (size() == 0) return constant(other, {}, kind);
  // Each new axis must lie within one run of the numbers.
  graph::View runs = view();
  Value value = *this;
  value.shape = other;
  value.strides = whole(0, other).strides;
  for (std::size_t i = other.size(), run = runs.rank - 1; i-- > 0;) {
    if (runs.sizes[run] == 1 && run > 0) --run;
    if (runs.sizes[run] % other[i] != 0) return std::nullopt;
    value.strides[i] = runs.strides[run];
    runs.strides[run] *= static_cast<std::ptrdiff_t>(other[i]);
    runs.sizes[run] /= other[i];
  }
  return value;
}

Shape broadcast(Shape one, Shape other) {
  if (one.size() < other.size()) std::swap(one, other);
  Shape both = one;
  for (std::size_t i = 0; i < other.size(); ++i) {
    std::size_t& size = both[one.size() - other.size() + i];
    if (size != other[i] && size != 1 && other[i] != 1)
      reject("the shapes {} and {} do not fit", to_text(one), to_text(other));
    if (size == 1) size = other[i];
  }
  return both;
}

Shape part_of(const Shape& shape, std::size_t first, std::size_t end) {
  end = std::min(end, shape.size());
  return {place_in(shape, std::min(first, end)), place_in(shape, end)};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape shape_from(const Integers& sizes) {
  for (const std::int64_t size : sizes) require(size >= 0 && size < std::int64_t{1} << 31U, "{} is not a size", size);
  return {sizes.begin(), sizes.end()};
}

}  // namespace troupe::onnx
