#pragma once

// What an ONNX file holds, as plain data. onnx.proto, of the ONNX project, defines the fields.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "troupe/tensor.hpp"

namespace troupe::onnx {

using Integers = std::vector<std::int64_t>;
using Metadata = std::map<std::string, std::string>;

enum class DataType : std::uint8_t {
  unknown = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
};

/// Throws InputError for a type that is not listed above, such as a string or a quantized one.
DataType data_type(std::int64_t number);
std::size_t bytes_of(DataType type);
bool is_real(DataType type);

/// A part of a buffer that it keeps alive.
struct Bytes {
  static Bytes of(std::string text);

  std::shared_ptr<const std::string> owner{};
  std::string_view view{};
};

struct StoredTensor {
  static StoredTensor of(std::string name, Shape shape, std::span<const float> numbers,
                         DataType type = DataType::float32);
  static StoredTensor of_integers(Shape shape, const Integers& numbers);

  [[nodiscard]] std::size_t size() const { return element_count(shape); }
  [[nodiscard]] double at(std::size_t index) const;
  void copy_to(std::span<float> numbers) const;

  std::string name{};
  DataType type = DataType::float32;
  Shape shape{};
  /// Little-endian. It is empty in a saved model's description, where the weights have the numbers.
  Bytes bytes{};
  /// A file has it in the tensor's doc string.
  bool is_trained = true;
};

struct Graph;

struct Attribute {
  enum class Type : std::uint8_t { real = 1, integer, text, tensor, graph, reals, integers, texts };

  Type type = Type::integer;
  // A single value is a list of one.
  Integers integers{};
  std::vector<float> reals{};
  std::vector<std::string> texts{};
  StoredTensor tensor{};
  std::shared_ptr<const Graph> graph{};
};

inline Attribute integer(std::int64_t value) { return {Attribute::Type::integer, {value}}; }
inline Attribute integers(Integers values) { return {Attribute::Type::integers, std::move(values)}; }
inline Attribute real(float value) { return {Attribute::Type::real, {}, {value}}; }
inline Attribute text(std::string value) { return {Attribute::Type::text, {}, {}, {std::move(value)}}; }

using Names = std::vector<std::string>;

struct Node {
  /// The node that gives the tensor under its name.
  static Node constant(StoredTensor tensor);

  /// Empty if there is none.
  [[nodiscard]] const std::string& input(std::size_t index) const;
  /// Its inputs, and what its subgraphs take.
  [[nodiscard]] Names all_inputs() const;

  std::string op{};
  /// An optional input or output that is left out has an empty name. There is at least one output.
  Names inputs{};
  Names outputs{};
  std::map<std::string, Attribute> attributes{};
  std::string name{};
  /// Empty for ONNX's own operators.
  std::string domain{};
  Metadata metadata{};
};

/// An input or an output of a graph.
struct Port {
  struct Dimension {
    /// 0 if it is free.
    std::size_t size = 0;
    std::string name{};
  };

  std::string name{};
  DataType type = DataType::unknown;
  std::vector<Dimension> dimensions{};
  bool has_shape = true;
};

struct Graph {
  /// For each node, whether the first output depends on it.
  [[nodiscard]] std::vector<bool> needed_nodes() const;

  /// Each comes after those whose outputs it takes.
  std::vector<Node> nodes{};
  std::vector<StoredTensor> initializers{};
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  Metadata metadata{};
};

struct File {
  Graph graph{};
  /// By domain.
  std::map<std::string, std::int64_t> opsets{};
  std::int64_t ir_version = 8;
  std::string producer{};
  Metadata metadata{};
};

/// The format's own limit on a file.
constexpr std::size_t most_file_bytes = (std::size_t{1} << 31U) - 1;

/// Gives the whole of a file that tensors lie in, by the name that the model has for it.
using ExternalReader = std::function<Bytes(const std::string& location)>;

/// Throws InputError if it is damaged. Without a reader, it is a description: initializers have no numbers.
File parse(const Bytes& bytes, const ExternalReader& read_external);
std::string serialize(const File& file);

}  // namespace troupe::onnx
