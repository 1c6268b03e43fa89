#include "troupe/onnx.hpp"

#include <algorithm>

#include "api/described_model.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "core/labels.hpp"
#include "core/memory.hpp"
#include "core/tensors.hpp"
#include "models/description.hpp"
#include "models/layer_graph.hpp"
#include "models/onnx/export.hpp"
#include "models/onnx/layer.hpp"
#include "models/onnx/recovery.hpp"
#include "models/population/ensemble.hpp"
#include "models/ppo/saved_policy.hpp"
#include "storage/atomic_file.hpp"
#include "storage/input_file.hpp"
#include "troupe/ppo.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

onnx::Bytes read_whole(const fs::path& path, std::size_t most) {
  InputFile file(path);
  const std::size_t size = fs::file_size(path);
  if (size > most) file.refuse("it is larger than the 2 GiB that an ONNX file can be");
  require_memory(path.string(), static_cast<double>(size));
  std::string bytes = file.read_at_most(size);
  // A gzipped file has more.
  for (std::string more; bytes.size() <= most && !(more = file.read_at_most(1U << 20U)).empty();) bytes += more;
  if (bytes.size() > most) file.refuse("it is larger than the 2 GiB that an ONNX file can be");
  return onnx::Bytes::of(std::move(bytes));
}

/// Otherwise a model from anyone could copy any file of this machine into its weights.
fs::path beside(const fs::path& model, const std::string& location) {
  std::error_code error;
  const fs::path file = fs::weakly_canonical(fs::absolute(model).parent_path() / location, error);
  const auto lies_in = [&](const fs::path& folder) { return std::ranges::mismatch(folder, file).in1 == folder.end(); };
  // A cache of models may link both files to one other folder.
  require(
      !error && fs::path(location).is_relative() &&
          (lies_in(fs::canonical(fs::absolute(model).parent_path())) || lies_in(fs::canonical(model).parent_path())),
      "it has weights in \"{}\", which is outside its own folder", location);
  return file;
}

/// Stands for the loss of a model that has not been given one.
class NoLoss final : public Loss {
 public:
  [[nodiscard]] std::string name() const override { return "none"; }
  void compute(std::span<const float> /*outputs*/, const Batch& /*batch*/, std::span<float> /*losses*/,
               std::span<float> /*gradient*/) const override {
    reject("the model has no loss");
  }
};

ModelFactory network_around(LayerFactory layer, Schema columns, std::shared_ptr<const Loss> loss) {
  return network([layer = std::move(layer), columns = std::move(columns), loss = std::move(loss)](Network& graph) {
    std::vector<Network::Value> inputs;
    for (const Column& column : columns) inputs.push_back(graph.input(column.name, column.shape));
    graph.output(graph.add("", layer, inputs[0], {inputs.begin() + 1, inputs.end()}), {loss});
  });
}

void write_file(onnx::File written, const fs::path& file) {
  written.producer = onnx::own_producer;
  AtomicFile out(file);
  out.write(onnx::serialize(written));
  out.commit();
}

}  // namespace

LayerFactory onnx_layer(const fs::path& file, const OnnxOptions& options) {
  const onnx::Bytes bytes = read_whole(file, onnx::most_file_bytes);
  try {
    const auto read_external = [&](const std::string& location) {
      return read_whole(beside(file, location), SIZE_MAX);
    };
    return layer_of_file(onnx::parse(bytes, read_external), options);
  } catch (const InputError& error) {
    reject("{}: {}", file.string(), error.what());
  }
}

ModelFactory onnx_model(const fs::path& file, const Schema& columns, std::shared_ptr<const Loss> loss,
                        const OnnxOptions& options) {
  const LayerFactory layer = onnx_layer(file, options);
  return network_around(layer, onnx_columns(layer, columns), std::move(loss));
}

Weights load_onnx(const fs::path& file, const Schema& columns) {
  const LayerFactory layer = onnx_layer(file);
  // The model takes any free size later, but must be built for one.
  std::exception_ptr first_failure;
  for (const std::size_t free_size : likely_free_sizes(layer)) {
    try {
      const Schema own = onnx_columns(layer, columns, free_size);
      const std::unique_ptr<Model> model = network_around(layer, own, std::make_shared<NoLoss>())();
      const ModelSpec spec = model->spec();
      std::vector<float> values(total_size(spec.tensors));
      Random random;
      model->initialize(values, random);
      return Weights(spec.tensors, std::move(values))
          .with_notes({{model_note, describe_model(spec, own)}, {data_note, R"({"format":"npy"})"}});
    } catch (const InputError&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  std::rethrow_exception(first_failure);
}

void export_onnx(const Weights& weights, const fs::path& file) {
  if (rl::has_policies(weights.notes())) return export_onnx(saved_policy(weights), weights, file);
  export_onnx(described_model(weights, "export"), weights, file);
}

void export_onnx(const ModelFactory& model, const Weights& weights, const fs::path& file) {
  require(model != nullptr, "export: there is no model");
  const std::unique_ptr<Model> made = model();
  const auto* network = dynamic_cast<const LayerGraph*>(made.get());
  require(network != nullptr && network->spec().tables.empty(),
          "export: only a network without tables can be written as ONNX");
  require(ensemble_size(weights) == 0, "export: an ensemble cannot be written as ONNX; export its best member");
  const ModelSpec spec = network->spec();
  require_saved_model(spec, weights.notes(), Purpose::serving);
  const std::optional<ModelDescription> description = ModelDescription::in(weights.notes());
  onnx::File written =
      onnx::exported(*network, arranged(weights, spec.tensors), description ? description->columns : Schema());
  if (const Labels labels(weights.notes()); labels.mean != 0 || labels.deviation != 1)
    onnx::scale_output(written.graph, static_cast<float>(labels.deviation), static_cast<float>(labels.mean));
  // So that whoever serves it can prepare its inputs and name its outputs.
  for (const auto& [name, note] : weights.notes()) {
    if (name != model_note && name != "csv_split" && name != "scale") written.metadata["troupe." + name] = note;
  }
  write_file(std::move(written), file);
}

void export_onnx(const Policy& policy, const Weights& weights, const fs::path& file) {
  const ActorCritic made(policy);
  const std::vector<Tensor> tensors = made.tensors();
  const std::optional<std::size_t> offset = offset_of(weights, tensors);
  require(offset.has_value(), "export: the weights lack the tensors that ppo gives the policy \"{}\"", policy.name);
  const std::span<const float> own = weights.values().subspan(*offset, made.size());
  write_file(onnx::exported(made, Weights(tensors, {own.begin(), own.end()})), file);
}

}  // namespace troupe
