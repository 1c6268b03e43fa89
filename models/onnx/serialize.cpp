#include <protozero/pbf_writer.hpp>

#include "core/check.hpp"
#include "models/onnx/file.hpp"

namespace troupe::onnx {
namespace {

using Writer = protozero::pbf_writer;

void write_graph(Writer out, const Graph& graph);

void write_metadata(Writer& out, std::uint32_t tag, const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    Writer entry(out, tag);
    entry.add_string(1, key);
    entry.add_string(2, value);
  }
}

void write_tensor(Writer out, const StoredTensor& tensor) {
  for (const std::size_t size : tensor.shape) out.add_uint64(1, size);
  out.add_int32(2, static_cast<int>(tensor.type));
  out.add_string(8, tensor.name);
  if (!tensor.bytes.view.empty()) out.add_bytes(9, tensor.bytes.view.data(), tensor.bytes.view.size());
  if (!tensor.is_trained) out.add_string(12, "untrained");
}

void write_attribute(Writer out, const std::string& name, const Attribute& attribute) {
  const bool is_list = attribute.type >= Attribute::Type::reals;
  out.add_string(1, name);
  for (const float value : attribute.reals) out.add_float(is_list ? 7 : 2, value);
  for (const std::int64_t value : attribute.integers) out.add_int64(is_list ? 8 : 3, value);
  for (const std::string& value : attribute.texts) out.add_string(is_list ? 9 : 4, value);
  if (attribute.type == Attribute::Type::tensor) write_tensor({out, 5}, attribute.tensor);
  if (attribute.graph) write_graph({out, 6}, *attribute.graph);
  out.add_int32(20, static_cast<int>(attribute.type));
}

void write_node(Writer out, const Node& node) {
  for (const std::string& name : node.inputs) out.add_string(1, name);
  for (const std::string& name : node.outputs) out.add_string(2, name);
  if (!node.name.empty()) out.add_string(3, node.name);
  out.add_string(4, node.op);
  for (const auto& [name, attribute] : node.attributes) write_attribute({out, 5}, name, attribute);
  if (!node.domain.empty()) out.add_string(7, node.domain);
  write_metadata(out, 9, node.metadata);
}

void write_port(Writer out, const Port& port) {
  out.add_string(1, port.name);
  if (port.type == DataType::unknown) return;
  // A nested writer would leave out an empty message, which here is a scalar's shape or a free dimension.
  std::string shape;
  for (const auto& [size, name] : port.dimensions) {
    std::string dimension;
    if (size > 0) Writer(dimension).add_uint64(1, size);
    if (size == 0 && !name.empty()) Writer(dimension).add_string(2, name);
    Writer(shape).add_message(1, dimension);
  }
  Writer type(out, 2);
  Writer tensor(type, 1);
  tensor.add_int32(1, static_cast<int>(port.type));
  if (port.has_shape) tensor.add_message(2, shape);
}

void write_graph(Writer out, const Graph& graph) {
  for (const Node& node : graph.nodes) write_node({out, 1}, node);
  out.add_string(2, "graph");
  for (const StoredTensor& tensor : graph.initializers) write_tensor({out, 5}, tensor);
  for (const Port& port : graph.inputs) write_port({out, 11}, port);
  for (const Port& port : graph.outputs) write_port({out, 12}, port);
}

}  // namespace

std::string serialize(const File& file) {
  std::size_t size = 0;
  for (const StoredTensor& tensor : file.graph.initializers) size += tensor.bytes.view.size();
  require(size < most_file_bytes - (1U << 26U), "the model is too large for one ONNX file, which has at most 2 GiB");
  std::string bytes;
  bytes.reserve(size + (1U << 20U));
  Writer out(bytes);
  out.add_int64(1, file.ir_version);
  out.add_string(2, file.producer);
  write_graph({out, 7}, file.graph);
  for (const auto& [domain, version] : file.opsets) {
    Writer opset(out, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
  write_metadata(out, 14, file.metadata);
  return bytes;
}

}  // namespace troupe::onnx
