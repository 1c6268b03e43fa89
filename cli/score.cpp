// The commands that use trained weights: eval, predict, generate and export.

#include <fmt/format.h>

#include <algorithm>
#include <locale>
#include <numeric>

#include "commands.hpp"

namespace troupe::cli {
namespace {

/// Without a job file, the weights' description stands for one.
JobFile job_for(const Weights& weights, const Arguments& arguments) {
  if (!arguments.job.empty()) return JobFile::load(arguments.job, arguments.overrides).for_weights(weights);
  return JobFile::parse(JobFile::parse("").for_weights(weights).text(), arguments.overrides).for_weights(weights);
}

Weights weights_in(const std::filesystem::path& path, const Schema& columns = {}) {
  return extension_of(path) == ".onnx" && !is_directory(path) ? load_onnx(path, columns) : load_weights(path);
}

/// Other programs go by a file's name.
void check_export_name(const Arguments& arguments) {
  const std::string extension = arguments.out.extension() == ".gz" ? ".gz" : extension_of(arguments.out);
  const bool is_text = !arguments.table.empty();
  const std::vector<std::string> fitting = is_text
                                               ? std::vector<std::string>{".txt", ".vec", ".emb", ".w2v", ".word2vec"}
                                               : std::vector<std::string>{".safetensors", ".onnx"};
  if (extension.empty() || std::ranges::count(fitting, extension) > 0) return;
  throw InputError(fmt::format("--out names a {} file, but export writes {}; end the name in {}", extension,
                               is_text ? "word2vec's text" : "only safetensors and ONNX", fmt::join(fitting, " or ")));
}

}  // namespace

std::string extension_of(const std::filesystem::path& file) {
  std::string extension = (file.extension() == ".gz" ? file.stem() : file).extension();
  for (char& letter : extension) letter = std::tolower(letter, std::locale::classic());
  return extension;
}

int eval(const Arguments& arguments) {
  const Weights weights = weights_in(arguments.weights);
  RuntimeOptions options = arguments.runtime;
  options.log = nullptr;
  Runtime runtime(options);
  const Job job = job_for(weights, arguments).job_for_evaluating(weights);
  const Result result = runtime.start(job).wait();
  if (!result.ok() || !result.validation) return conclude(result);
  if (runtime.is_coordinator()) fmt::print("{}\n", to_json(*result.validation));
  return succeeded;
}

int predict(const Arguments& arguments) {
  constexpr std::uint64_t batch_size = 256;
  // An ONNX file may not fit any sizes but its inputs' own.
  Data inputs = extension_of(arguments.weights) == ".onnx" && arguments.job.empty() && arguments.overrides.empty()
                    ? read_npy(arguments.input)
                    : nullptr;
  const Weights weights = weights_in(arguments.weights, inputs ? inputs->schema() : Schema());
  const JobFile file = job_for(weights, arguments);
  if (!inputs) inputs = file.read_inputs(arguments.input, weights.notes());
  Batch batch(inputs->schema());
  for (const std::string& remark : inputs->remarks()) say(remark);
  // Weights from another program take their classes, or their label's scale, from the job's table.
  const bool lacks_names = weights.notes().empty() && inputs->notes().contains("csv");
  const Predictor predictor(file.model(batch.schema()), lacks_names ? weights.with_notes(inputs->notes()) : weights);

  for (std::uint64_t first = 0; first < inputs->size(); first += batch_size) {
    std::vector<std::uint64_t> indices(std::min(batch_size, inputs->size() - first));
    std::iota(indices.begin(), indices.end(), first);
    batch.reset(indices.size());
    inputs->read({.indices = indices}, batch);
    if (!arguments.raw_outputs) {
      for (const std::string& answer : predictor.answers(batch)) fmt::print("{}\n", without_formulas(answer));
      continue;
    }
    const std::vector<float> outputs = predictor.outputs(batch);
    const std::size_t width = outputs.size() / batch.size();
    for (std::size_t row = 0; row < batch.size(); ++row)
      fmt::print("{}\n", fmt::join(std::span(outputs).subspan(row * width, width), " "));
  }
  return succeeded;
}

int generate_text(const Arguments& arguments) {
  fmt::print("{}{}\n", arguments.prompt,
             generate(load_weights(arguments.weights), arguments.prompt, arguments.sampling));
  return succeeded;
}

int export_model(const Arguments& arguments) {
  check_export_name(arguments);
  const Weights weights = weights_in(arguments.weights);
  const std::filesystem::path source =
      is_directory(arguments.weights) ? arguments.weights / "model.safetensors" : arguments.weights;
  if (std::error_code absent; equivalent(source, arguments.out, absent))
    throw InputError("--out must not be the file that is exported");
  if (extension_of(arguments.out) == ".onnx") {
    arguments.job.empty() ? export_onnx(weights, arguments.out)
                          : export_onnx(job_for(weights, arguments).job("").model, weights, arguments.out);
    return succeeded;
  }
  if (arguments.table.empty()) {
    export_safetensors(weights, arguments.out);
    return succeeded;
  }
  if (!weights.tables()) throw InputError(fmt::format("{} has no tables", arguments.weights.string()));
  export_word2vec(*weights.tables(), arguments.table, arguments.out);
  return succeeded;
}

}  // namespace troupe::cli
