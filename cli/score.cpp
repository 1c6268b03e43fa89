// The commands that use trained weights: eval, predict and export.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "commands.hpp"

namespace troupe::cli {
namespace {

/// Empty unless the weights are a checkpoint, or a run's folder that has one.
Settings settings_in_training(const std::filesystem::path& weights) {
  try {
    if (weights.extension() == ".ckpt") return Checkpoint::load(weights).settings();
    const auto checkpoint = is_directory(weights) ? latest_checkpoint(weights) : std::nullopt;
    return checkpoint ? checkpoint->settings() : Settings();
  } catch (const InputError&) {
    // A damaged checkpoint does not spoil the model beside it.
    return {};
  }
}

/// Weights fit any model with the same tensors, so a forgotten --set would go unnoticed.
void warn_of_changes(const ModelFactory& model, const std::filesystem::path& weights) {
  const Settings trained = settings_in_training(weights);
  for (const auto& [key, value] : model()->spec().settings) {
    const auto found = trained.find("model." + key);
    if (found != trained.end() && found->second != value)
      say(fmt::format("model.{} is {} in this job, but was {} in training", key, value, found->second));
  }
}

}  // namespace

int eval(const Arguments& arguments) {
  const JobFile file = JobFile::load(arguments.job, arguments.overrides);
  RuntimeOptions options = arguments.runtime;
  options.log = nullptr;
  Runtime runtime(options);
  const Job job = file.job_for_evaluating(load_weights(arguments.weights));
  warn_of_changes(job.model, arguments.weights);
  const Result result = runtime.start(job).wait();
  if (!result.ok() || !result.validation) return conclude(result);
  if (runtime.is_coordinator()) fmt::print("{}\n", to_json(*result.validation));
  return succeeded;
}

int predict(const Arguments& arguments) {
  constexpr std::uint64_t batch_size = 256;
  const JobFile file = JobFile::load(arguments.job, arguments.overrides);
  const Weights weights = load_weights(arguments.weights);
  const Data inputs = file.read_inputs(arguments.input, weights.notes());
  Batch batch(inputs->schema());
  const ModelFactory model = file.model(batch.schema());
  warn_of_changes(model, arguments.weights);
  const Predictor predictor(model, weights);

  for (std::uint64_t first = 0; first < inputs->size(); first += batch_size) {
    std::vector<std::uint64_t> indices(std::min(batch_size, inputs->size() - first));
    std::iota(indices.begin(), indices.end(), first);
    batch.reset(indices.size());
    inputs->read({.indices = indices}, batch);
    if (!arguments.raw_outputs) {
      fmt::print("{}\n", fmt::join(predictor.answers(batch), "\n"));
      continue;
    }
    const std::vector<float> outputs = predictor.outputs(batch);
    const std::size_t width = outputs.size() / batch.size();
    for (std::size_t row = 0; row < batch.size(); ++row)
      fmt::print("{}\n", fmt::join(std::span(outputs).subspan(row * width, width), " "));
  }
  return succeeded;
}

int export_model(const Arguments& arguments) {
  const Weights weights = load_weights(arguments.weights);
  const std::filesystem::path source =
      is_directory(arguments.weights) ? arguments.weights / "model.safetensors" : arguments.weights;
  if (std::error_code absent; equivalent(source, arguments.out, absent))
    throw InputError("--out must not be the file that is exported");
  if (arguments.table.empty()) {
    export_safetensors(weights, arguments.out);
    return succeeded;
  }
  if (!weights.tables()) throw InputError(fmt::format("{} has no tables", arguments.weights.string()));
  export_word2vec(*weights.tables(), arguments.table, arguments.out);
  return succeeded;
}

}  // namespace troupe::cli
