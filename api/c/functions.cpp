#include <cmath>
#include <cstdlib>
#include <cstring>

#include "api/c/callbacks.hpp"
#include "api/job_keys.hpp"
#include "api/overrides.hpp"
#include "api/runtime_keys.hpp"
#include "core/check.hpp"
#include "models/description.hpp"
#include "storage/csv/coding.hpp"
#include "troupe/troupe.hpp"

using namespace troupe;

// NOLINTBEGIN(readability-identifier-naming): the names that C has for them
struct troupe_runtime {
  Runtime runtime;
};
struct troupe_job {
  JobFile file;
  OwnParts own{};
  std::vector<std::shared_ptr<Listener>> listeners{};
  std::filesystem::path folder{};
  bool resume = false;
};
struct troupe_run {
  std::unique_ptr<RunFolder> folder;
  Run run;
};
struct troupe_weights {
  Weights weights;
};
struct troupe_predictor {
  Predictor predictor;
  Schema schema;
};
// NOLINTEND(readability-identifier-naming)

namespace {

/// A fixed buffer, so that running out of memory can be reported too.
thread_local std::array<char, 2048> last_error;

troupe_status report(troupe_status status, const char* cause) noexcept {
  std::strncpy(last_error.data(), cause, last_error.size() - 1);
  return status;
}

struct StillRunning : std::exception {};

template <class Call>
troupe_status guarded(const Call& call) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(call())>) {
      call();
      return TROUPE_OK;
    } else {
      return call();
    }
  } catch (const StillRunning&) {
    return report(TROUPE_RUNNING, "the run is still going");
  } catch (const InputError& error) {
    return report(TROUPE_BAD_INPUT, error.what());
  } catch (const std::exception& error) {
    return report(TROUPE_FAILED, error.what());
  } catch (...) {
    return report(TROUPE_FAILED, "an exception of an unknown type");
  }
}

template <class Value>
Value* given(Value* pointer, std::string_view name) {
  require(pointer != nullptr, "`{}` is null", name);
  return pointer;
}

/// On failure the result is null, which may be freed.
template <class Value, class Make>
troupe_status create(Value** result, const Make& make) noexcept {
  return guarded([&] {
    require(result != nullptr, "the pointer for the result is null");
    *result = nullptr;
    *result = make();
  });
}

char* copy_of(const std::string& text) {
  char* copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

Result result_of(const troupe_run* run, double seconds = 0) {
  const bool is_limited = seconds >= 0 && seconds < 1e9;
  if (!is_limited) return given(run, "run")->run.wait();
  std::optional<Result> result = given(run, "run")->run.wait_for(Seconds(seconds));
  if (!result) throw StillRunning();
  return std::move(*result);
}

Schema columns_of(const Weights& weights, const troupe_shape* input) {
  Schema columns = ModelDescription::in(weights.notes()).value_or(ModelDescription()).columns;
  std::erase_if(columns, [](const Column& column) { return column.name == "target" || column.name == "weight"; });
  if (std::ranges::count(columns, ColumnType::keys, &Column::type) > 0) columns.clear();
  if (columns.empty()) {
    require(input != nullptr || weights.notes().contains("csv"),
            "`input` is null, and the weights do not say what shape it has");
    columns = {{"input", ColumnType::dense, {input != nullptr ? 0 : csv::Coding::from(weights.notes()).width()}}};
  }
  for (Column& column : columns) column.shape = input != nullptr ? c::shape_of(*input) : column.shape;
  return columns;
}

troupe_run start(Runtime& runtime, const troupe_job& job) {
  const JobFile file = job.file.with(job.own);
  std::unique_ptr<RunFolder> folder;
  Job made;
  if (runtime.is_coordinator()) {
    if (!job.folder.empty()) folder = std::make_unique<RunFolder>(job.folder, job.resume);
    if (folder && !runtime.address().empty()) folder->claim(runtime.cluster_name());
    made = file.job(job.folder, folder && job.resume ? folder->checkpoint_to_resume() : std::nullopt);
  } else {
    const bool starts_afresh = !job.resume && !file.has_init();
    std::optional<Notes> notes = starts_afresh ? std::nullopt : runtime.starting_notes();
    const auto out =
        job.folder.empty() ? job.folder : RunFolder::for_joining(job.folder, runtime.cluster_name()).path();
    made = file.job_for_joining(std::move(notes), out, job.folder);
  }
  made.listeners.insert(made.listeners.end(), job.listeners.begin(), job.listeners.end());
  return {std::move(folder), runtime.start(std::move(made))};
}

}  // namespace

const char* troupe_last_error() { return last_error.data(); }

const char* troupe_version() { return TROUPE_VERSION; }

troupe_status troupe_job_parse(const char* text, troupe_job** job) {
  return create(job, [&] { return new troupe_job{JobFile::parse(given(text, "text"))}; });
}

troupe_status troupe_job_set_model(troupe_job* job, const troupe_model* model) {
  return guarded([&] { given(job, "job")->own.model = c::model_of(*given(model, "model")); });
}

troupe_status troupe_job_set_data(troupe_job* job, const char* split, const troupe_data* data) {
  return guarded([&] {
    OwnParts& own = given(job, "job")->own;
    const std::map<std::string_view, Data*> splits = {
        {"train", &own.train}, {"validation", &own.validation}, {"test", &own.test}};
    require(splits.contains(given(split, "split")), "`split` must be train, validation or test, not \"{}\"", split);
    *splits.at(split) = c::data_of(*given(data, "data"));
  });
}

troupe_status troupe_job_add_listener(troupe_job* job, troupe_listener listener, void* user) {
  return guarded([&] { given(job, "job")->listeners.push_back(c::listener_of(listener, user)); });
}

troupe_status troupe_job_set_folder(troupe_job* job, const char* folder, int resume) {
  return guarded([&] {
    given(job, "job")->folder = given(folder, "folder");
    job->resume = resume != 0;
  });
}

void troupe_job_free(troupe_job* job) { delete job; }

troupe_status troupe_runtime_create(const char* options, troupe_runtime** runtime) {
  return create(runtime,
                [&] { return new troupe_runtime{Runtime(parse_runtime_options(options == nullptr ? "" : options))}; });
}

void troupe_runtime_free(troupe_runtime* runtime) { delete runtime; }

troupe_status troupe_run_start(troupe_runtime* runtime, const troupe_job* job, troupe_run** run) {
  return create(run, [&] { return new troupe_run(start(given(runtime, "runtime")->runtime, *given(job, "job"))); });
}

troupe_status troupe_run_wait(const troupe_run* run, double seconds) {
  return guarded([&] {
    const Result result = result_of(run, seconds);
    if (result.ok()) return TROUPE_OK;
    const Stop& stop = result.stop;
    if (stop.reason == StopReason::non_finite) return report(TROUPE_NON_FINITE, stop.detail.c_str());
    if (stop.reason == StopReason::cancelled) return report(TROUPE_CANCELLED, stop.detail.c_str());
    return report(stop.bad_input ? TROUPE_BAD_INPUT : TROUPE_FAILED, stop.detail.c_str());
  });
}

troupe_status troupe_run_stop(const troupe_run* run) {
  return guarded([&] { given(run, "run")->run.stop(); });
}

troupe_status troupe_run_snapshot(const troupe_run* run, troupe_weights** weights) {
  return create(weights, [&] {
    const std::optional<Result> result = given(run, "run")->run.wait_for(Seconds(0));
    Weights latest = result ? result->model : run->run.snapshot();
    if (!latest.tensors().empty() || latest.tables()) return new troupe_weights{std::move(latest)};
    if (result) throw Error("the run ended before it had weights: " + result->stop.detail);
    throw StillRunning();
  });
}

troupe_status troupe_run_score(const troupe_run* run, const char* name, double* score) {
  return guarded([&] {
    const Result result = result_of(run);
    require(result.validation.has_value(), "the run's model was not scored");
    *given(score, "score") = (*result.validation)[given(name, "name")];
  });
}

troupe_status troupe_run_result(const troupe_run* run, char** json) {
  return create(json, [&] { return copy_of(to_json(result_of(run))); });
}

void troupe_run_free(troupe_run* run) { delete run; }

troupe_status troupe_weights_load(const char* file, troupe_weights** weights) {
  return create(weights, [&] { return new troupe_weights{load_weights(given(file, "file"))}; });
}

troupe_status troupe_weights_save(const troupe_weights* weights, const char* file) {
  return guarded([&] { save_weights(given(weights, "weights")->weights, given(file, "file")); });
}

troupe_status troupe_weights_load_onnx(const char* file, troupe_weights** weights) {
  return create(weights, [&] { return new troupe_weights{load_onnx(given(file, "file"))}; });
}

troupe_status troupe_weights_export_onnx(const troupe_weights* weights, const char* file) {
  return guarded([&] { export_onnx(given(weights, "weights")->weights, given(file, "file")); });
}

troupe_status troupe_weights_step(const troupe_weights* weights, uint64_t* step) {
  return guarded([&] { *given(step, "step") = given(weights, "weights")->weights.step(); });
}

troupe_status troupe_weights_tensor(const troupe_weights* weights, const char* name, const float** values,
                                    size_t* count) {
  return guarded([&] {
    const std::span<const float> tensor = given(weights, "weights")->weights[given(name, "name")];
    *given(values, "values") = tensor.data();
    *given(count, "count") = tensor.size();
  });
}

void troupe_weights_free(troupe_weights* weights) { delete weights; }

troupe_status troupe_predictor_create(const troupe_job* job, const troupe_weights* weights, const troupe_shape* input,
                                      troupe_predictor** predictor) {
  return create(predictor, [&] {
    const Weights& served = given(weights, "weights")->weights;
    const Schema schema = columns_of(served, input);
    const JobFile file = job != nullptr ? job->file.with(job->own) : JobFile::parse("");
    const Predictor made(file.for_weights(served).model(schema), served);
    return new troupe_predictor{made, made.columns().empty() ? schema : made.columns()};
  });
}

troupe_status troupe_predictor_swap_in(troupe_predictor* predictor, const troupe_weights* weights) {
  return guarded([&] { given(predictor, "predictor")->predictor.swap_in(given(weights, "weights")->weights); });
}

troupe_status troupe_predict(const troupe_predictor* predictor, const float* inputs, size_t samples, float* outputs,
                             size_t output_count) {
  return guarded([&] {
    Batch batch(given(predictor, "predictor")->schema, samples);
    for (const float* next = given(inputs, "inputs"); const Column& column : batch.schema()) {
      const std::span<const float> own(next, samples * element_count(column.shape));
      next += own.size();
      if (column.type == ColumnType::dense) {
        std::ranges::copy(own, batch.dense(column.name).begin());
        continue;
      }
      std::ranges::transform(own, batch.integers(column.name).begin(), [&](float number) {
        require(std::abs(number) < 0x1p24F && number == std::floor(number),
                "the input \"{}\" needs whole numbers, not {}", column.name, number);
        return static_cast<std::int64_t>(number);
      });
    }
    const std::vector<float> result = predictor->predictor.outputs(batch);
    require(result.size() == output_count, "`output_count` is {}, but there are {}", output_count, result.size());
    std::ranges::copy(result, given(outputs, "outputs"));
  });
}

troupe_status troupe_predict_csv(const troupe_predictor* predictor, const char* rows, const char* layout,
                                 char** answers) {
  return create(answers, [&] {
    const Predictor& own = given(predictor, "predictor")->predictor;
    const toml::table keys = parse_toml(layout == nullptr ? "" : layout, "the layout");
    section_of(keys).allow({"header", "separator", "decimal_mark", "day_first"});
    std::string lines;
    for (const std::string& line : own.answers(given(rows, "rows"), read_csv_layout(section_of(keys))))
      lines += without_formulas(line) + '\n';
    return copy_of(lines);
  });
}

void troupe_predictor_free(troupe_predictor* predictor) { delete predictor; }
