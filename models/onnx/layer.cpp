#include "models/onnx/layer.hpp"

#include <openssl/evp.h>
#include <zlib.h>

#include <algorithm>
#include <mutex>
#include <sstream>

#include "core/hash.hpp"
#include "core/memory.hpp"
#include "core/tensors.hpp"
#include "models/graph/passes.hpp"
#include "models/layers/common.hpp"
#include "models/onnx/recovery.hpp"
#include "models/onnx/samples.hpp"

namespace troupe {
namespace onnx {
namespace {

constexpr std::size_t largest_description = std::size_t{1} << 28U;

/// "SIZE:" and then the bytes, deflated and in Base64.
std::string packed(const std::string& bytes) {
  require(bytes.size() <= largest_description, "its constants take more than 256 MiB");
  std::vector<unsigned char> deflated(compressBound(bytes.size()));
  uLongf size = deflated.size();
  compress(deflated.data(), &size, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  std::string text((size / 3 * 4) + 5, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), deflated.data(), static_cast<int>(size)));
  return fmt::format("{}:{}", bytes.size(), text);
}

std::string unpacked(const std::string& text) {
  const std::string_view letters = std::string_view(text).substr(text.find(':') + 1);
  uLongf size = std::strtoul(text.c_str(), nullptr, 10);
  std::vector<unsigned char> deflated(letters.size() + 3);
  const int count = EVP_DecodeBlock(deflated.data(), reinterpret_cast<const unsigned char*>(letters.data()),
                                    static_cast<int>(letters.size()));
  std::string bytes(std::min({size, largest_description, 1032 * letters.size()}), '\0');
  size = bytes.size();
  require(count > 0 && uncompress(reinterpret_cast<Bytef*>(bytes.data()), &size, deflated.data(),
                                  static_cast<uLong>(count)) == Z_OK,
          "the saved model's description is damaged: its ONNX graph cannot be unpacked");
  return bytes;
}

Names lines_in(const Metadata& metadata, const char* key) {
  Names lines;
  std::istringstream text(metadata.contains(key) ? metadata.at(key) : "");
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

/// What all instances of a model share.
class Imported {
 public:
  /// `saved` is empty unless the file is a description.
  Imported(File recovered_file, std::string saved)
      : file(std::move(recovered_file)), layout(file.graph), has_numbers(saved.empty()), description(std::move(saved)) {
    check_operators(file);
    require(!file.graph.inputs.empty(), "it has no inputs");
    require_memory("its weights", static_cast<double>(sizeof(float) * total_size(layout.tensors)));
    File bare = file;
    Hash weights;
    for (StoredTensor& tensor : bare.graph.initializers) weights.add(std::exchange(tensor.bytes, {}).view);
    if (has_numbers) description = packed(serialize(bare));
    bare.metadata.clear();
    fingerprint = fmt::format("{:016x}", Hash().add(serialize(bare)).value());
    first_weights = fmt::format("{:016x}", weights.value());
  }

  void copy_weights(std::span<float> weights) const {
    for (const StoredTensor& tensor : file.graph.initializers)
      tensor.copy_to(weights.subspan(layout.places.at(tensor.name).second, tensor.size()));
  }

  const SampleImport& for_shapes(const std::vector<Shape>& shapes) const {
    const std::scoped_lock lock(mutex_);
    if (const auto found = imports_.find(shapes); found != imports_.end()) return found->second;
    SampleImport made(file, layout, shapes);
    if (has_numbers && imports_.empty()) made.check_independence(probing_weights());
    return imports_.emplace(shapes, std::move(made)).first->second;
  }

  File file;
  WeightLayout layout;
  bool has_numbers;
  std::string description;
  std::string fingerprint;
  std::string first_weights;

 private:
  /// A tensor that starts as zeros would hide all that comes before it.
  [[nodiscard]] std::vector<float> probing_weights() const {
    std::vector<float> weights(total_size(layout.tensors));
    copy_weights(weights);
    Random random;
    for (const Tensor& tensor : layout.tensors) {
      const std::span own =
          std::span(weights).subspan(layout.places.at(tensor.name).second, element_count(tensor.shape));
      if (tensor.trained && std::ranges::all_of(own, [](float weight) { return weight == 0; }))
        initialize_by_fan_in(own, 100, random);
    }
    return weights;
  }

  mutable std::mutex mutex_;
  mutable std::map<std::vector<Shape>, SampleImport> imports_;
};

class FileLayer final : public OnnxLayer {
 public:
  explicit FileLayer(std::shared_ptr<const Imported> imported) : imported_(std::move(imported)) {}

  LayerSpec declare(const Shape& input) override {
    graph::Graph graph;
    std::vector inputs = {graph.input("", {input})};
    for (const Shape& other : other_inputs()) inputs.push_back(graph.input("", {other}));
    const SampleImport::Result result = convert(graph, inputs, {});
    norms_ = result.norms;
    graph.results = {result.output};
    graph::prune(graph);
    for (const graph::Node& node : graph.nodes)
      activations_ += node.is<op::Reshape>() ? 0 : graph.values[node.outputs[0]].sample_stride();
    require_memory("one sample's activations", static_cast<double>(sizeof(float) * activations_));
    return {
        .tensors = imported_->layout.tensors,
        .description = fmt::format("onnx graph={} first_weights={}", imported_->fingerprint, imported_->first_weights),
        .statistics = norms_.empty() ? 0 : norms_.back().sums + (2 * norms_.back().channels) + 1};
  }

  [[nodiscard]] LayerSettings settings() const override {
    const Node* last = producer_of(file().graph.outputs[0].name);
    const bool is_checked = last != nullptr && file().metadata.contains(doubts_key);
    return {"onnx",
            {{"fingerprint", imported_->fingerprint},
             {"last_operator", is_checked ? last->op : ""},
             {"graph", imported_->description}}};
  }

  void add_to(LayerSite& site) const override {
    std::vector inputs = site.others;
    inputs.insert(inputs.begin(), site.input);
    site.input =
        convert(site.graph, inputs, {site.training, site.weights, site.statistics, site.tensors, site.key.value_or(0)})
            .output;
  }

  // A saved model has no first weights. What is to be fresh there starts as PyTorch's usual layers do.
  void initialize(std::span<float> weights, Random& random) const override {
    if (imported_->has_numbers) return imported_->copy_weights(weights);
    for (const auto& [name, shape, trained] : imported_->layout.tensors) {
      const std::span own = weights.subspan(imported_->layout.places.at(name).second, element_count(shape));
      if (shape.size() > 1) initialize_by_fan_in(own, own.size() / shape[0], random);
      if (shape.size() == 1 && (name.ends_with("weight") || name.ends_with("var"))) std::ranges::fill(own, 1.0F);
    }
  }

  void update_state(std::span<float> weights, std::span<const double> statistics) const override {
    for (const NormSite& norm : norms_) {
      const std::size_t size = (2 * norm.channels) + 1;
      update_running_statistics(weights.subspan(norm.running, size), statistics.subspan(norm.sums, size),
                                norm.momentum);
    }
  }

  [[nodiscard]] std::size_t most_inputs() const override { return file().graph.inputs.size(); }
  [[nodiscard]] bool takes_any_length() const override { return true; }
  [[nodiscard]] const File& file() const override { return imported_->file; }
  [[nodiscard]] bool takes_integers(std::size_t input) const override {
    return !is_real(file().graph.inputs[input].type);
  }
  [[nodiscard]] std::size_t activations() const override { return activations_; }
  [[nodiscard]] bool normalizes_lone_values() const override {
    return std::ranges::any_of(norms_, &NormSite::has_lone_values);
  }
  [[nodiscard]] ClassAxis class_axis() const override { return class_axis_of(file().graph.outputs[0].name, 16); }

  [[nodiscard]] Names remarks() const override {
    Names lines = lines_in(file().metadata, remarks_key);
    if (std::ranges::count(file().graph.nodes, "Dropout", &Node::op) == 0)
      lines.emplace_back("it has no dropout; if your model has some, export it in training mode");
    for (const std::string& doubt : lines_in(file().metadata, doubts_key))
      lines.push_back("it is trained only with model.as_exported, since " + doubt);
    for (std::string& line : lines) line.insert(0, "model.onnx: ");
    return lines;
  }

  void require_no_doubts() const override {
    const Names doubts = lines_in(file().metadata, doubts_key);
    require(doubts.empty(),
            "model.onnx: training it might not train the model that was exported: {}. Export it again as "
            "docs/onnx.md shows, or set model.as_exported = true to train the file as it is",
            fmt::join(doubts, "; "));
  }

 private:
  SampleImport::Result convert(graph::Graph& graph, std::span<const graph::ValueId> inputs,
                               ImportOptions options) const {
    std::vector<Shape> shapes;
    for (const graph::ValueId id : inputs) shapes.push_back(graph.values[id].shape);
    return imported_->for_shapes(shapes).add_to(graph, inputs, std::move(options));
  }

  [[nodiscard]] const Node* producer_of(const std::string& name) const {
    const auto found =
        std::ranges::find_if(file().graph.nodes, [&](const Node& node) { return node.outputs[0] == name; });
    return found == file().graph.nodes.end() || name.empty() ? nullptr : &*found;
  }

  [[nodiscard]] ClassAxis class_axis_of(const std::string& name, int depth) const {
    const Node* node = depth == 0 ? nullptr : producer_of(name);
    if (node == nullptr || node->op == "Reshape" || node->op == "Squeeze") return ClassAxis::usual;
    if (node->op == "MatMul" || node->op.starts_with("Conv"))
      return node->op == "MatMul" ? ClassAxis::last : ClassAxis::first;
    const ClassAxis before = class_axis_of(node->input(producer_of(node->input(0)) == nullptr ? 1 : 0), depth - 1);
    const auto order = node->attributes.find("perm");
    if (order == node->attributes.end() || order->second.integers.size() < 3 || before == ClassAxis::usual)
      return before;
    const Integers& axes = order->second.integers;
    const std::int64_t classes = before == ClassAxis::first ? 1 : std::ssize(axes) - 1;
    if (axes.back() == classes) return ClassAxis::last;
    return axes[1] == classes ? ClassAxis::first : ClassAxis::usual;
  }

  std::shared_ptr<const Imported> imported_;
  std::vector<NormSite> norms_;
  std::size_t activations_ = 0;
};

}  // namespace
}  // namespace onnx

LayerFactory layer_of_file(onnx::File file, const OnnxOptions& options) {
  onnx::check_operators(file);
  file = onnx::recovered(std::move(file), options.trained);
  if (options.as_exported) file.metadata.erase(onnx::doubts_key);
  return factory_of<onnx::FileLayer>(std::make_shared<const onnx::Imported>(std::move(file), ""));
}

LayerFactory saved_onnx_layer(const std::string& graph) {
  return factory_of<onnx::FileLayer>(
      std::make_shared<const onnx::Imported>(onnx::parse(onnx::Bytes::of(onnx::unpacked(graph)), nullptr), graph));
}

Schema onnx_columns(const LayerFactory& layer, const Schema& schema, std::size_t free_size) {
  const std::unique_ptr<Layer> made = layer();
  const std::vector<onnx::Port>& ports = dynamic_cast<const OnnxLayer&>(*made).file().graph.inputs;
  Schema columns;
  for (const onnx::Port& port : ports) {
    const std::string name = ports.size() == 1 ? "input" : port.name;
    require(name != "target" && name != "weight",
            "model.onnx: its input is named \"{}\", which a batch has for another use", name);
    const auto given = std::ranges::find(schema, name, &Column::name);
    require(given != schema.end() || free_size > 0, "model.onnx: it has the input \"{}\", but the data has {}",
            port.name, to_text(schema));
    columns.push_back(given != schema.end()
                          ? *given
                          : Column{name, onnx::is_real(port.type) ? ColumnType::dense : ColumnType::integer,
                                   onnx::sample_shape(port, free_size)});
  }
  return columns;
}

Shape likely_free_sizes(const LayerFactory& layer) {
  constexpr std::size_t most_tries = 24;
  constexpr double largest = 4096;
  // That of a usual sequence, of a short one, and of an image.
  Shape sizes = {32, 4, 224};
  // A file may call a size free, and still have its example's in a shape.
  const std::unique_ptr<Layer> made = layer();
  for (const onnx::Node& node : dynamic_cast<const OnnxLayer&>(*made).file().graph.nodes) {
    const auto value = node.attributes.find("value");
    if (value == node.attributes.end() || value->second.tensor.type != onnx::DataType::int64) continue;
    const onnx::StoredTensor& shape = value->second.tensor;
    for (std::size_t i = 0; i < shape.size() && sizes.size() < most_tries; ++i) {
      if (shape.at(i) > 1 && shape.at(i) <= largest && std::ranges::count(sizes, shape.at(i)) == 0)
        sizes.push_back(static_cast<std::size_t>(shape.at(i)));
    }
  }
  return sizes;
}

}  // namespace troupe
