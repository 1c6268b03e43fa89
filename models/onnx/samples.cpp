#include "models/onnx/samples.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "models/cpu/backend.hpp"

namespace troupe::onnx {
namespace {

/// The one axis along which a tensor grows with the batch.
std::optional<std::size_t> growing_axis(const Shape& of_one, const Shape& of_batch, std::size_t samples) {
  const auto axis = static_cast<std::size_t>(std::ranges::mismatch(of_one, of_batch).in1 - of_one.begin());
  Shape grown = of_one;
  if (axis < grown.size()) grown[axis] *= samples;
  return axis < grown.size() && grown == of_batch ? std::optional(axis) : std::nullopt;
}

/// Takes the size of the batch out of the shapes and constants that an exporter has written it into.
class BatchRemoval {
 public:
  BatchRemoval(const std::map<std::string, Shape>& batch_shapes, std::size_t samples)
      : shapes_(batch_shapes), samples_(samples) {}

  std::optional<Value> operator()(Call& c) {
    std::size_t carrier = 0;
    while (carrier < c.inputs.size() && !axis_of(c, carrier)) ++carrier;
    if (carrier == c.inputs.size() || !shapes_.contains(c.node.outputs[0])) return std::nullopt;
    const std::size_t axis = *axis_of(c, carrier);
    const std::string& op = c.node.op;
    const Inner inner = inner_.contains(c.node.inputs[carrier]) ? inner_[c.node.inputs[carrier]] : Inner();
    for (const std::string& output : c.node.outputs) inner_[output] = inner;
    const std::size_t after = inner.within(c[carrier].shape[axis]);
    if (carrier == 0 && (op == "Reshape" || op == "Squeeze" || op == "Flatten")) return reshape(c, axis, after);
    if (carrier == 0 && ((op == "Expand" && c.has(1)) || (op == "Resize" && c.has(3)))) {
      Value& sizes = *c.inputs[op == "Expand" ? 1 : 3];
      std::vector<double> own = sizes.read();
      if (own.size() + axis >= c[0].rank())
        own[own.size() + axis - c[0].rank()] = static_cast<double>(c[0].shape[axis]);
      sizes = Value::constant(sizes.shape, own, Kind::integer);
    } else if (op == "Gather" || op == "GatherND") {
      if (carrier == 0 && c.has(1) && c[1].rank() > 0 && (op == "GatherND" || c.axis(0) == axis))
        keep_one_sample(c, 1, 0, 1, 1);
    } else {
      keep_one_sample_of_each(c, carrier, axis, after);
    }
    return std::nullopt;
  }

 private:
  /// For an axis that joins the batch with others: its size for one sample, and how much of that comes after the batch.
  struct Inner {
    std::size_t size = 1;
    std::size_t after = 1;

    [[nodiscard]] std::size_t within(std::size_t own_size) const { return own_size == size ? after : own_size; }
  };

  [[nodiscard]] std::optional<std::size_t> axis_of(const Call& c, std::size_t input) const {
    const auto found = shapes_.find(c.node.inputs[input]);
    return found == shapes_.end() || !c.has(input) ? std::nullopt
                                                   : growing_axis(c[input].shape, found->second, samples_);
  }

  /// Whether the input is broadcast against the others, along the axis that is so far from the end.
  static bool may_have_batch(const Call& c, std::size_t input, std::size_t from_end) {
    static const Operators elementwise = elementwise_operators();
    const std::string& op = c.node.op;
    if (op == "MatMul") return from_end > 2;
    if (op == "Gemm") return input == 2;
    if (op == "LSTM" || op == "GRU" || op == "RNN") return input == 5 || input == 6;
    return op == "Concat" || op == "GatherElements" || op == "Attention" || elementwise.contains(op);
  }

  void keep_one_sample_of_each(Call& c, std::size_t carrier, std::size_t axis, std::size_t after) const {
    for (std::size_t i = 0; i < c.inputs.size(); ++i) {
      const bool is_aligned = c.has(i) && c[i].rank() + axis >= c[carrier].rank();
      if (is_aligned && may_have_batch(c, i, c[carrier].rank() - axis))
        keep_one_sample(c, i, c[i].rank() + axis - c[carrier].rank(), c[carrier].shape[axis], after);
    }
  }

  /// If the input has all samples along the axis, it is cut to the first.
  void keep_one_sample(Call& c, std::size_t input, std::size_t axis, std::size_t size, std::size_t after) const {
    const Value value = c[input];
    if (value.shape[axis] != size * samples_) return;
    const auto with = [&](const Shape& sizes) {
      return joined(joined(part_of(value.shape, 0, axis), sizes), part_of(value.shape, axis + 1));
    };
    c.inputs[input] =
        c.b.reshape(c.b.reshape(value, with({size / after, samples_, after})).sliced(axis + 1, 0, 1), with({size}));
  }

  /// The numbers keep their order, so the distance from one sample to the next tells the new axis of the batch.
  Value reshape(Call& c, std::size_t axis, std::size_t after) {
    const std::size_t distance = after * element_count(part_of(c[0].shape, axis + 1));
    Shape shape = shapes_.at(c.node.outputs[0]);
    for (std::size_t i = 0; i < shape.size() && distance > 0; ++i) {
      const std::size_t below = element_count(part_of(shape, i + 1));
      if (below == 0 || distance % below != 0 || shape[i] % (distance / below * samples_) != 0) continue;
      shape[i] /= samples_;
      inner_[c.node.outputs[0]] = {shape[i], distance / below};
      return c.b.reshape(c[0], shape);
    }
    reject("it mixes the samples of a batch, which is not supported");
  }

  const std::map<std::string, Shape>& shapes_;
  std::size_t samples_;
  std::map<std::string, Inner> inner_;
};

std::string text_of(const Port& input) {
  Names sizes;
  for (const auto& [size, name] : input.dimensions) sizes.push_back(size > 0 ? fmt::to_string(size) : "any");
  sizes[batch_axis(input)] = "batch";
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

/// The same numbers may come flat, or without dimensions of size 1.
Shape fitted(const Port& input, const Shape& given) {
  Shape own = sample_shape(input, 0);
  if (std::ranges::equal(own, given, [](std::size_t size, std::size_t other) { return size == 0 || size == other; }))
    return given;
  Shape sizes = own;
  Shape others = given;
  std::erase(sizes, 1);
  std::erase(others, 1);
  require(element_count(own) == element_count(given) && (sizes == others || sizes.size() < 2 || others.size() < 2),
          "its input \"{}\" has the shape {}, but a sample of the data has {}", input.name, text_of(input),
          to_text(given));
  return own;
}

std::vector<float> run_once(graph::Graph graph, std::span<const float> weights, std::span<const void* const> inputs,
                            std::size_t samples) {
  graph = graph::lower(std::move(graph), {});
  const std::size_t size = graph.values[graph.results[0]].size() * samples;
  double bytes = 0;
  for (const graph::Buffer& buffer : graph.buffers)
    bytes += static_cast<double>(buffer.bytes) * static_cast<double>(buffer.per_sample ? samples : 1);
  require_memory("a batch of it", bytes);
  const std::unique_ptr<graph::Executable> executable = cpu::compile(std::move(graph));
  const Batch no_batch;
  const Range all{0, samples};
  const Random random;
  executable->run({{.weights = weights, .batch = no_batch}, {&all, 1}, &random, inputs, weights.data()});
  const auto* outputs = static_cast<const float*>(executable->result(0));
  return {outputs, outputs + size};
}

}  // namespace

std::size_t batch_axis(const Port& input) {
  require(!input.dimensions.empty() && input.type != DataType::unknown,
          "its input \"{}\" is no tensor with a dimension for the batch", input.name);
  const auto named =
      std::ranges::find_if(input.dimensions, [](const Port::Dimension& each) { return each.name.find("atch") == 1; });
  return named == input.dimensions.end() ? 0 : static_cast<std::size_t>(named - input.dimensions.begin());
}

Shape sample_shape(const Port& input, std::size_t free_size) {
  Shape shape;
  for (const auto& [size, name] : input.dimensions) shape.push_back(size > 0 ? size : free_size);
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(batch_axis(input)));
  return shape;
}

SampleImport::SampleImport(const File& file, const WeightLayout& layout, std::vector<Shape> shapes)
    : file_(file), layout_(layout), shapes_(std::move(shapes)) {
  const std::vector<Port>& ports = file.graph.inputs;
  require(shapes_.size() == ports.size(), "it takes {}, but is given {}", counted(ports.size(), "input"),
          shapes_.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    shapes_[i] = fitted(ports[i], shapes_[i]);
    const std::size_t own = ports[i].dimensions[batch_axis(ports[i])].size;
    require(own == 0 || samples_ == 0 || own == samples_, "its inputs do not all begin with the batch");
    samples_ = std::max(samples_, own);
  }
  const bool is_free = samples_ == 0;
  if (is_free) samples_ = 2;
  if (samples_ == 1) return;
  graph::Graph graph;
  Importer importer(file, layout, graph, {});
  std::vector<graph::ValueId> ids;
  try {
    add_batch(importer, ids);
  } catch (const InputError&) {
    // A file may call its batch free, and still have the 1 of its example in a shape.
    if (!is_free) throw;
    samples_ = 1;
    return;
  }
  for (const auto& [name, value] : importer.values()) batch_shapes_[name] = value.shape;
}

Value SampleImport::add_batch(Importer& importer, std::vector<graph::ValueId>& ids) const {
  Values inputs;
  for (std::size_t i = 0; i < shapes_.size(); ++i) {
    const Port& port = file_.graph.inputs[i];
    const Shape shape = joined({samples_}, shapes_[i]);
    ids.push_back(importer.builder().graph().input(port.name, {shape}));
    inputs.push_back(Value::whole(ids.back(), shape, kind_of(port.type)).moved(0, batch_axis(port)));
  }
  return importer.convert(inputs);
}

std::optional<std::size_t> SampleImport::output_axis(const Shape& of_one) const {
  if (samples_ == 1) return !of_one.empty() && of_one[0] == 1 ? std::optional<std::size_t>(0) : std::nullopt;
  const std::string& name = file_.graph.outputs[0].name;
  const std::optional<std::size_t> axis = growing_axis(of_one, batch_shapes_.at(name), samples_);
  require(axis.has_value(), "its first output, \"{}\", does not have a part for each sample", name);
  return axis;
}

SampleImport::Result SampleImport::add_to(graph::Graph& graph, std::span<const graph::ValueId> inputs,
                                          ImportOptions options) const {
  options.intervene = BatchRemoval(batch_shapes_, samples_);
  Importer importer(file_, layout_, graph, std::move(options));
  Values values;
  for (std::size_t i = 0; i < shapes_.size(); ++i) {
    const Port& port = file_.graph.inputs[i];
    values.push_back(Value::whole(inputs[i], shapes_[i], kind_of(port.type)).with_axis(batch_axis(port)));
  }
  Value output = importer.convert(values);
  const std::optional<std::size_t> axis = output_axis(output.shape);
  if (axis && output.shape[*axis] == 1) output = output.at(*axis, 0);
  return {importer.builder().id_of(output, {output.shape}), importer.norms(), axis.value_or(0)};
}

void SampleImport::check_independence(std::span<const float> weights) const {
  if (samples_ == 1) return;
  graph::Graph whole;
  Importer importer(file_, layout_, whole, {});
  std::vector<graph::ValueId> ids;
  const Value output = add_batch(importer, ids);

  Random random;
  std::vector<std::vector<float>> numbers;
  std::vector<const void*> inputs;
  graph::Graph single;
  for (std::size_t i = 0; i < shapes_.size(); ++i) {
    require_memory("a batch of it", static_cast<double>(whole.values[ids[i]].bytes()));
    std::vector<float>& own = numbers.emplace_back(whole.values[ids[i]].size());
    // 0 and 1 are valid as tokens and as a mask, and no sample is all padding.
    const bool is_whole = !is_real(file_.graph.inputs[i].type);
    for (std::size_t k = 0; k < own.size(); ++k)
      own[k] =
          is_whole ? static_cast<float>(k % (own.size() / samples_) == 0 || random.uniform() < 0.7F) : random.uniform();
    inputs.push_back(own.data());
    ids[i] = single.input("", {shapes_[i]});
  }
  const Result one = add_to(single, ids, {});
  single.results = {one.output};
  const Value by_sample = output.moved(one.batch_axis, 0);
  whole.results = {importer.builder().id_of(by_sample, {by_sample.shape})};

  const std::vector<float> together = run_once(std::move(whole), weights, inputs, 1);
  const std::vector<float> apart = run_once(std::move(single), weights, inputs, samples_);
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < together.size(); ++i) {
    if (!std::isfinite(together[i] - apart[i])) continue;
    error = std::max<double>(error, std::abs(together[i] - apart[i]));
    size = std::max<double>(size, std::abs(together[i]));
  }
  require(error <= (1e-3 * size) + 1e-7,
          "a sample's output depends on the other samples of its batch, or on its place there, which is not supported. "
          "If the batch is not its inputs' first dimension, name that dimension \"batch\" when you export");
}

}  // namespace troupe::onnx
