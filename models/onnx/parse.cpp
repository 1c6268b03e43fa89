#include <algorithm>
#include <charconv>
#include <protozero/pbf_reader.hpp>
#include <set>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/file.hpp"

namespace troupe::onnx {
namespace {

using protozero::pbf_wire_type;

constexpr std::size_t most_nodes = 200'000;
constexpr std::size_t most_entries = 10 * most_nodes;
constexpr std::size_t most_dimensions = 16;
constexpr int deepest_subgraph = 8;

/// One field of a message. Taking it for another type than it has gives nothing.
struct Field {
  [[nodiscard]] std::string text() const { return std::string(bytes); }

  // Lists of numbers may be packed or not.
  void append_to(Integers& list) const {
    if (type == pbf_wire_type::varint) list.push_back(number);
    for (const char* next = bytes.data();
         type == pbf_wire_type::length_delimited && next != bytes.data() + bytes.size();)
      list.push_back(static_cast<std::int64_t>(protozero::decode_varint(&next, bytes.data() + bytes.size())));
  }
  void append_to(std::vector<float>& list) const {
    const StoredTensor floats{.bytes = {nullptr, bytes}};
    for (std::size_t i = 0; i < bytes.size() / sizeof(float); ++i) list.push_back(static_cast<float>(floats.at(i)));
  }

  std::uint32_t tag = 0;
  pbf_wire_type type = pbf_wire_type::varint;
  std::int64_t number = 0;
  std::string_view bytes{};
};

void for_each_field(std::string_view message, const std::function<void(const Field&)>& visit) {
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next()) {
    Field field{reader.tag(), reader.wire_type()};
    if (field.type == pbf_wire_type::varint) {
      field.number = reader.get_int64();
    } else if (field.type == pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      field.bytes = {view.data(), view.size()};
    } else {
      const std::size_t begin = message.size() - reader.length();
      reader.skip();
      field.bytes = message.substr(begin, message.size() - reader.length() - begin);
    }
    visit(field);
  }
}

std::size_t dimension_of(std::int64_t size) {
  require(size >= 0 && size < std::int64_t{1} << 31U, "the file is damaged: a tensor has a dimension of {}", size);
  return static_cast<std::size_t>(size);
}

std::string own_domain(std::string domain) { return domain == "ai.onnx" ? "" : std::move(domain); }

class Parser {
 public:
  Parser(const Bytes& file, const ExternalReader& read_external) : file_(file), read_external_(read_external) {}

  File model() {
    File file;
    for_each_field(file_.view, [&](const Field& field) {
      if (field.tag == 1) file.ir_version = field.number;
      if (field.tag == 2) file.producer = field.text();
      if (field.tag == 7) file.graph = graph(field.bytes, 0);
      if (field.tag == 14) add_entry(field, file.metadata);
      if (field.tag != 8) return;
      count_entry();
      std::pair<std::string, std::int64_t> opset;
      for_each_field(field.bytes, [&](const Field& part) {
        if (part.tag == 1) opset.first = own_domain(part.text());
        if (part.tag == 2) opset.second = part.number;
      });
      file.opsets.insert(opset);
    });
    return file;
  }

 private:
  /// A few bytes can stand for an entry that takes hundreds in memory.
  void count_entry() { require(++entries_ <= most_entries, "it has more than {} names and attributes", most_entries); }

  void add_entry(const Field& entry, Metadata& metadata) {
    count_entry();
    std::pair<std::string, std::string> pair;
    for_each_field(entry.bytes,
                   [&](const Field& field) { (field.tag == 1 ? pair.first : pair.second) = field.text(); });
    metadata.insert(std::move(pair));
  }

  Graph graph(std::string_view message, int depth) {
    require(depth <= deepest_subgraph, "its subgraphs are nested more than {} deep", deepest_subgraph);
    Graph graph;
    for_each_field(message, [&](const Field& field) {
      require(++nodes_ <= most_nodes, "it has more than {} nodes, tensors and types", most_nodes);
      require(field.tag != 15, "it has a sparse initializer, which is not supported");
      if (field.tag == 1) graph.nodes.push_back(node(field.bytes, depth));
      if (field.tag == 5 && depth == 0) graph.initializers.push_back(tensor(field.bytes, !read_external_));
      if (field.tag == 5 && depth > 0)
        graph.nodes.insert(graph.nodes.begin(), Node::constant(tensor(field.bytes, false)));
      if (field.tag == 11) graph.inputs.push_back(port(field.bytes));
      if (field.tag == 12) graph.outputs.push_back(port(field.bytes));
      if (field.tag == 16) add_entry(field, graph.metadata);
    });
    return graph;
  }

  Node node(std::string_view message, int depth) {
    Node node;
    for_each_field(message, [&](const Field& field) {
      count_entry();
      if (field.tag == 1) node.inputs.push_back(field.text());
      if (field.tag == 2) node.outputs.push_back(field.text());
      if (field.tag == 3) node.name = field.text();
      if (field.tag == 4) node.op = field.text();
      if (field.tag == 5) node.attributes.insert(attribute(field.bytes, depth));
      if (field.tag == 7) node.domain = own_domain(field.text());
      if (field.tag == 9) add_entry(field, node.metadata);
    });
    require(!node.outputs.empty(), "the file is damaged: a node has no output");
    return node;
  }

  std::pair<std::string, Attribute> attribute(std::string_view message, int depth) {
    using enum Attribute::Type;
    std::string name;
    Attribute value;
    std::int64_t type = 0;
    bool has_tensor = false;
    for_each_field(message, [&](const Field& field) {
      if (field.tag == 1) name = field.text();
      if (field.tag == 2 || field.tag == 7) field.append_to(value.reals);
      if (field.tag == 3 || field.tag == 8) field.append_to(value.integers);
      if (field.tag == 4 || field.tag == 9) count_entry(), value.texts.push_back(field.text());
      if (field.tag == 5) has_tensor = true, value.tensor = this->tensor(field.bytes, false);
      if (field.tag == 6) value.graph = std::make_shared<const Graph>(this->graph(field.bytes, depth + 1));
      if (field.tag == 20) type = field.number;
    });
    require(type >= 1 && type <= 8, "the attribute \"{}\" is of a type that is not supported", name);
    value.type = static_cast<Attribute::Type>(type);
    require(has_tensor == (value.type == tensor) && (value.graph != nullptr) == (value.type == graph),
            "the file is damaged: the attribute \"{}\" has no value of its type", name);
    // A writer may leave out a value that is 0.
    if (value.type == real) value.reals.resize(1);
    if (value.type == integer) value.integers.resize(1);
    if (value.type == text) value.texts.resize(1);
    return {std::move(name), std::move(value)};
  }

  Bytes external_bytes(const StoredTensor& tensor, Metadata place) {
    require(read_external_ != nullptr, "the file is damaged: \"{}\" lies elsewhere", tensor.name);
    const auto [found, is_new] = external_.try_emplace(place["location"]);
    if (is_new) found->second = read_external_(found->first);
    const std::string& text = place["offset"];
    std::size_t offset = 0;
    const bool is_number =
        text.empty() || std::from_chars(text.data(), text.data() + text.size(), offset).ec == std::errc();
    const std::size_t length = tensor.size() * bytes_of(tensor.type);
    const std::string_view all = found->second.view;
    require(is_number && offset <= all.size() && length <= all.size() - offset,
            "\"{}\" is too short for the tensor \"{}\"", found->first, tensor.name);
    return {found->second.owner, all.substr(offset, length)};
  }

  StoredTensor tensor(std::string_view message, bool lacks_numbers) {
    StoredTensor tensor;
    Integers dimensions;
    Integers listed;
    std::string floats;
    Metadata place;
    std::int64_t type = 0;
    for_each_field(message, [&](const Field& field) {
      if (field.tag == 1) field.append_to(dimensions);
      if (field.tag == 2) type = field.number;
      if (field.tag == 4 || field.tag == 10) floats += field.bytes;
      if (field.tag == 5 || field.tag == 7 || field.tag == 11) field.append_to(listed);
      if (field.tag == 8) tensor.name = field.text();
      if (field.tag == 9) tensor.bytes = {file_.owner, field.bytes};
      if (field.tag == 12) tensor.is_trained = field.bytes != "untrained";
      if (field.tag == 13) add_entry(field, place);
    });
    tensor.type = data_type(type);
    require(dimensions.size() <= most_dimensions, "a tensor has more than {} dimensions", most_dimensions);
    std::ranges::transform(dimensions, std::back_inserter(tensor.shape), dimension_of);
    // Narrower integers, and the bits of 16-bit floats, are listed as wide ones.
    for (const std::int64_t& number : listed)
      floats.append(reinterpret_cast<const char*>(&number), bytes_of(tensor.type));
    if (!floats.empty()) tensor.bytes = Bytes::of(std::move(floats));
    if (!place.empty()) tensor.bytes = external_bytes(tensor, std::move(place));
    require(tensor.bytes.view.size() == (lacks_numbers ? 0 : tensor.size() * bytes_of(tensor.type)),
            "the file is damaged: the tensor \"{}\" of shape {} has {}", tensor.name, to_text(tensor.shape),
            counted(tensor.bytes.view.size(), "byte"));
    return tensor;
  }

  static void add_dimension(const Field& dimension, Port& port) {
    require(port.dimensions.size() < most_dimensions, "a tensor has more than {} dimensions", most_dimensions);
    Port::Dimension& own = port.dimensions.emplace_back();
    for_each_field(dimension.bytes, [&](const Field& field) {
      if (field.tag == 1) own.size = dimension_of(std::max<std::int64_t>(field.number, 0));
      if (field.tag == 2) own.name = field.text();
    });
  }

  static Port port(std::string_view message) {
    Port port{.has_shape = false};
    const auto read_tensor_type = [&](const Field& field) {
      if (field.tag == 1) port.type = data_type(field.number);
      if (field.tag != 2) return;
      port.has_shape = true;
      for_each_field(field.bytes, [&](const Field& dimension) { add_dimension(dimension, port); });
    };
    for_each_field(message, [&](const Field& field) {
      if (field.tag == 1) port.name = field.text();
      if (field.tag != 2) return;
      for_each_field(field.bytes, [&](const Field& type) {
        if (type.tag == 1) for_each_field(type.bytes, read_tensor_type);
      });
    });
    return port;
  }

  const Bytes& file_;
  const ExternalReader& read_external_;
  std::map<std::string, Bytes> external_;
  std::size_t nodes_ = 0;
  std::size_t entries_ = 0;
};

/// So no walk along a node's inputs can go round in a circle.
void check_names(const Graph& graph, std::set<std::string>& known) {
  const auto define = [&](const std::string& name) {
    require(known.insert(name).second, "the file is damaged: it defines \"{}\" twice", name);
  };
  const auto use = [&](const std::string& name) {
    require(known.contains(name), "the file is damaged: it uses \"{}\" before anything defines it", name);
  };
  Names own;
  for (const StoredTensor& tensor : graph.initializers) define(own.emplace_back(tensor.name));
  for (const Port& input : graph.inputs) define(own.emplace_back(input.name));
  require(!known.contains(""), "the file is damaged: a tensor has no name");
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.inputs) name.empty() ? void() : use(name);
    for (const auto& [key, attribute] : node.attributes)
      attribute.graph ? check_names(*attribute.graph, known) : void();
    for (const std::string& name : node.outputs) name.empty() ? void() : define(own.emplace_back(name));
  }
  for (const Port& output : graph.outputs) use(output.name);
  for (const std::string& name : own) known.erase(name);
}

}  // namespace

File parse(const Bytes& bytes, const ExternalReader& read_external) {
  File file;
  try {
    file = Parser(bytes, read_external).model();
  } catch (const protozero::exception&) {
    reject("it is not an ONNX file, or it is damaged or cut short");
  }
  Graph& graph = file.graph;
  require(!graph.outputs.empty() && file.opsets.contains(""), "it is not an ONNX file, or it is damaged or cut short");
  // Old exporters list the initializers as inputs too.
  std::set<std::string> names;
  for (const StoredTensor& tensor : graph.initializers) names.insert(tensor.name);
  std::erase_if(graph.inputs, [&](const Port& input) { return names.contains(input.name); });
  names.clear();
  check_names(graph, names);
  return file;
}

}  // namespace troupe::onnx
