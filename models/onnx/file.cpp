#include "models/onnx/file.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "core/check.hpp"
#include "core/halves.hpp"

namespace troupe::onnx {
namespace {

template <class Number>
Number number_at(std::string_view bytes, std::size_t index) {
  Number number{};
  std::memcpy(&number, bytes.data() + (index * sizeof number), sizeof number);
  return number;
}

template <class Number, class Given>
Bytes encoded(std::span<const Given> numbers, Number (*convert)(Given)) {
  std::string bytes(numbers.size() * sizeof(Number), '\0');
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const Number number = convert(numbers[i]);
    std::memcpy(&bytes[i * sizeof number], &number, sizeof number);
  }
  return Bytes::of(std::move(bytes));
}

template <class Number, class Given>
Number cast_to(Given number) {
  return static_cast<Number>(number);
}

std::uint16_t nearest_bfloat16(float number) { return static_cast<std::uint16_t>(to_bf16(number)); }

}  // namespace

DataType data_type(std::int64_t number) {
  require((number >= 1 && number <= 13 && number != 8) || number == 16,
          "it has a tensor of the ONNX type {}, which is not a plain float, integer or bool", number);
  return static_cast<DataType>(number);
}

std::size_t bytes_of(DataType type) {
  using enum DataType;
  if (type == uint8 || type == int8 || type == boolean) return 1;
  if (type == uint16 || type == int16 || type == float16 || type == bfloat16) return 2;
  return type == int64 || type == uint64 || type == float64 ? 8 : 4;
}

bool is_real(DataType type) {
  using enum DataType;
  return type == float32 || type == float64 || type == float16 || type == bfloat16;
}

Bytes Bytes::of(std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return {owner, *owner};
}

StoredTensor StoredTensor::of(std::string name, Shape shape, std::span<const float> numbers, DataType type) {
  StoredTensor tensor{std::move(name), type, std::move(shape)};
  if (type == DataType::float32)
    tensor.bytes = Bytes::of({reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
  if (type == DataType::float64) tensor.bytes = encoded(numbers, cast_to<double, float>);
  if (type == DataType::float16) tensor.bytes = encoded(numbers, cast_to<_Float16, float>);
  if (type == DataType::bfloat16) tensor.bytes = encoded(numbers, nearest_bfloat16);
  return tensor;
}

StoredTensor StoredTensor::of_integers(Shape shape, const Integers& numbers) {
  return {"", DataType::int64, std::move(shape), encoded(std::span(numbers), cast_to<std::int64_t, std::int64_t>)};
}

double StoredTensor::at(std::size_t index) const {
  const std::string_view all = bytes.view;
  switch (type) {
    case DataType::float32: return number_at<float>(all, index);
    case DataType::float64: return number_at<double>(all, index);
    case DataType::float16: return static_cast<double>(number_at<_Float16>(all, index));
    case DataType::bfloat16: return from_bf16(number_at<std::uint16_t>(all, index));
    case DataType::int8: return number_at<std::int8_t>(all, index);
    case DataType::int16: return number_at<std::int16_t>(all, index);
    case DataType::int32: return number_at<std::int32_t>(all, index);
    case DataType::int64: return static_cast<double>(number_at<std::int64_t>(all, index));
    case DataType::uint16: return number_at<std::uint16_t>(all, index);
    case DataType::uint32: return number_at<std::uint32_t>(all, index);
    case DataType::uint64: return static_cast<double>(number_at<std::uint64_t>(all, index));
    default: return number_at<std::uint8_t>(all, index);
  }
}

void StoredTensor::copy_to(std::span<float> numbers) const {
  if (type == DataType::float32) return void(std::ranges::copy(bytes.view, reinterpret_cast<char*>(numbers.data())));
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(at(i));
}

Node Node::constant(StoredTensor tensor) {
  Node node{"Constant", {}, {tensor.name}};
  node.attributes["value"] = {.type = Attribute::Type::tensor, .tensor = std::move(tensor)};
  return node;
}

const std::string& Node::input(std::size_t index) const {
  static const std::string none;
  return index < inputs.size() ? inputs[index] : none;
}

Names Node::all_inputs() const {
  Names all = inputs;
  for (const auto& [key, attribute] : attributes) {
    if (!attribute.graph) continue;
    for (const Node& inner : attribute.graph->nodes) std::ranges::move(inner.all_inputs(), std::back_inserter(all));
    for (const Port& output : attribute.graph->outputs) all.push_back(output.name);
  }
  std::erase(all, "");
  return all;
}

std::vector<bool> Graph::needed_nodes() const {
  std::set wanted = {outputs.at(0).name};
  std::vector<bool> needed(nodes.size());
  for (std::size_t i = nodes.size(); i-- > 0;) {
    needed[i] = std::ranges::any_of(nodes[i].outputs, [&](const std::string& each) { return wanted.contains(each); });
    if (needed[i]) std::ranges::move(nodes[i].all_inputs(), std::inserter(wanted, wanted.end()));
  }
  return needed;
}

}  // namespace troupe::onnx
