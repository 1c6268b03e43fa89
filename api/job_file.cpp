#include "troupe/job_file.hpp"

#include <algorithm>
#include <mutex>
#include <sstream>

#include "actors/job/label_units.hpp"
#include "actors/job/starting_point.hpp"
#include "api/described_keys.hpp"
#include "api/job_keys.hpp"
#include "api/overrides.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "models/architecture.hpp"
#include "models/ppo/saved_policy.hpp"
#include "storage/input_file.hpp"
#include "storage/tables/row_folders.hpp"
#include "troupe/network.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

void anchor_paths(toml::table& root, const fs::path& folder) {
  const auto anchor = [&](toml::value<std::string>* path) {
    if (path != nullptr) path->get() = (folder / path->get()).string();
  };
  for (const std::string_view key : path_keys) {
    anchor(root.at_path(key).as_string());
    const toml::node_view searched = root["topology"]["search"][key];
    if (toml::array* choices = (searched.is_table() ? searched["values"] : searched).as_array()) {
      for (toml::node& choice : *choices) anchor(choice.as_string());
    }
    if (toml::table* files = key.ends_with(".inputs") ? root.at_path(key).as_table() : nullptr) {
      for (auto&& [name, file] : *files) anchor(file.as_string());
    }
  }
}

std::string text_of(const toml::table& root) {
  std::ostringstream written;
  written << root;
  return written.str();
}

/// A last sigmoid or tanh says that the labels already lie in its range.
void keep_bounded_labels(toml::table& root) {
  const toml::array* layers = root["model"]["layers"].as_array();
  if (layers == nullptr || layers->empty() || root["model"]["loss"] != "mse") return;
  const std::string last = toml::node_view(layers->back())["type"].value_or("");
  const std::string format = root["data"]["format"].value_or("");
  if ((last == "sigmoid" || last == "tanh") && (format == "csv" || format == "tsv"))
    root["data"].as_table()->insert("standardize_label", false);
}

/// Whoever serves an ONNX file goes on giving it the table's own numbers, and takes its answers as they are.
void keep_units_of_onnx(toml::table& root) {
  const std::string format = root["data"]["format"].value_or("");
  if (!root["model"]["onnx"] || (format != "csv" && format != "tsv")) return;
  root["data"].as_table()->insert("standardize", false);
  if (root["model"]["loss"] == "mse") root["data"].as_table()->insert("standardize_label", false);
}

/// A member's weights say which values of a search they were trained with.
void drop_searched_keys(toml::table& root) {
  const toml::table* search = root["topology"]["search"].as_table();
  if (search == nullptr) return;
  for (const auto& [key, values] : *search) {
    const std::string_view name = key.str();
    if (name.starts_with("model")) root.erase("model");
    toml::table* data = root["data"].as_table();
    const std::string_view own = name.substr(name.find('.') + 1);
    if (data != nullptr && name.starts_with("data.") && std::ranges::count(path_keys, name) == 0) data->erase(own);
  }
}

Data read(const Data& own, const DataKeys::Split& split, const Notes& notes) {
  return own || !split ? own : split(notes);
}

void add_outputs(JobKeys keys, const fs::path& out, Job& job) {
  job.listeners.push_back(nan_stop(keys.nan_stop));
  if (keys.early_stopping) job.listeners.push_back(early_stopping(*keys.early_stopping));
  if (keys.progress) job.listeners.push_back(progress_bar());
  if (out.empty()) return;
  job.model_file = out / "model.safetensors";
  if (keys.checkpoints) {
    keys.checkpoints->folder = out / "checkpoints";
    job.listeners.push_back(checkpoints(*keys.checkpoints));
  }
  if (keys.metrics_log) {
    keys.metrics_log->file = out / "metrics.jsonl";
    if (keys.report) keys.metrics_log->report = out / "report.html";
    job.listeners.push_back(metrics_log(*keys.metrics_log));
  }
  if (keys.tensorboard) job.listeners.push_back(tensorboard(out));
}

}  // namespace

struct JobFile::Parsed {
  Parsed(toml::table root, const fs::path& folder, const std::vector<std::string>& overrides, OwnTopologies own)
      : topologies(std::move(own)) {
    join_setting_names(root);
    anchor_paths(root, folder);
    for (const std::string& assignment : overrides) apply_override(root, assignment);
    anchor_paths(root, fs::current_path());
    text = text_of(root);
    keep_bounded_labels(root);
    keep_units_of_onnx(root);
    keys = read_job_keys(section_of(root), topologies);
  }

  Parsed(const Parsed& job, const Notes& saved, Purpose purpose) : topologies(job.topologies), coding(job.coding) {
    toml::table root = toml::parse(job.text);
    const std::optional<ModelDescription> description = ModelDescription::in(saved);
    if (purpose == Purpose::serving && description && !description->architecture.empty()) drop_searched_keys(root);
    fill_data_keys(root, saved, purpose);
    text = text_of(root);
    if (description) fill_model_keys(root, *description);
    keep_bounded_labels(root);
    keep_units_of_onnx(root);
    keys = read_job_keys(section_of(root), topologies, true);
    if (keys.model || !description || description->architecture.empty()) return;
    keys.model = [architecture = description->architecture](const Schema& schema) {
      return network_from(architecture, schema);
    };
  }

  OwnTopologies topologies;
  JobKeys keys;
  std::string text;
  /// For weights from another program, which have none: what the job's training file gives.
  Notes coding;
};

JobFile::JobFile(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

JobFile JobFile::load(const fs::path& file, const std::vector<std::string>& overrides,
                      const OwnTopologies& topologies) {
  toml::table root = parse_toml(InputFile(file).read_at_most(most_toml_bytes + 1), file.string());
  return JobFile(
      std::make_shared<const Parsed>(std::move(root), fs::absolute(file).parent_path(), overrides, topologies));
}

JobFile JobFile::parse(std::string_view text, const std::vector<std::string>& overrides,
                       const OwnTopologies& topologies) {
  return JobFile(
      std::make_shared<const Parsed>(parse_toml(text, "the job"), fs::current_path(), overrides, topologies));
}

std::string JobFile::text() const { return parsed_->text; }

JobFile JobFile::with(OwnParts parts) const {
  JobFile file = *this;
  file.own_ = std::move(parts);
  return file;
}

JobFile JobFile::for_notes(const Notes& saved, bool trains) const {
  JobFile file = *this;
  file.parsed_ = std::make_shared<const Parsed>(*parsed_, saved, trains ? Purpose::training : Purpose::serving);
  return file;
}

JobFile JobFile::for_weights(const Weights& weights) const {
  require(own_.model || !rl::has_policies(weights.notes()),
          "the weights are a policy of ppo, which acts through a Player, or after `troupe export` as an ONNX file");
  JobFile file = for_notes(weights.notes(), false);
  const DataKeys& data = file.parsed_->keys.data;
  if (!weights.notes().empty() || !data.is_fitted || !data.train || !file.parsed_->coding.empty()) return file;
  Data train = data.train({});
  if (answers_in_label_units(file.model(train->schema()), weights, *train)) train = data.train(notes_of_plain_labels());
  const auto parsed = std::make_shared<Parsed>(*file.parsed_);
  parsed->coding = train->notes();
  file.parsed_ = parsed;
  return file;
}

bool JobFile::has_init() const { return parsed_->keys.init.has_value(); }

Job JobFile::job_from(const std::optional<Notes>& saved) const {
  const JobFile file = saved ? for_notes(*saved, true) : *this;
  const JobKeys& keys = file.parsed_->keys;
  require(own_.train || keys.data.train, "the job has no data.train");
  Job job = keys.job;
  job.starting_notes = saved;
  const bool reads_both = keys.data.train_and_validation && !own_.train && !own_.validation;
  if (reads_both) {
    std::tie(job.train, job.validation) = keys.data.train_and_validation(saved.value_or(Notes()));
  } else {
    job.train = read(own_.train, keys.data.train, saved.value_or(Notes()));
  }
  const Notes notes = notes_for_scoring(job.train, saved);
  if (!reads_both) job.validation = read(own_.validation, keys.data.validation, notes);
  job.test = read(own_.test, keys.data.test, notes);
  job.model = file.model(job.train->schema());
  if (auto* population = std::get_if<Population>(&job.topology))
    population->vary = variation(population->search, has_init() ? saved : std::nullopt);
  return job;
}

std::function<void(Job&, const Hyperparameters&)> JobFile::variation(SearchSpace search,
                                                                     std::optional<Notes> saved) const {
  // Members whose keys of [data] agree share one copy.
  struct ReadData {
    std::mutex mutex;
    std::map<Hyperparameters, std::array<std::weak_ptr<const DataSource>, 3>> splits;
  };
  return [file = *this, search = std::move(search), saved = std::move(saved), read = std::make_shared<ReadData>()](
             Job& job, const Hyperparameters& settings) {
    const auto names_under = [&](std::string_view table) {
      return std::ranges::any_of(settings, [&](const auto& setting) { return setting.first.starts_with(table); });
    };
    Hyperparameters of_data = settings;
    std::erase_if(of_data,
                  [](const auto& each) { return !each.first.starts_with("data") && each.first != "model.loss"; });
    JobFile own = parse(file.text(), overrides_for(search, settings), file.parsed_->topologies).with(file.own_);
    require(!file.own_.model || !names_under("model"), "the host supplies the model, so its keys do nothing");
    const std::scoped_lock lock(read->mutex);
    auto& splits = read->splits[of_data];
    if (of_data.empty()) splits = {job.train, job.validation, job.test};
    if (Data train = splits[0].lock())
      own.own_ = {file.own_.model, std::move(train), splits[1].lock(), splits[2].lock()};
    const Job made = own.job_from(saved);
    splits = {made.train, made.validation, made.test};
    // The host may have changed other parts of the job since it was read.
    job.starting_notes = saved;
    if (!of_data.empty())
      std::tie(job.train, job.validation, job.test, job.shuffle) =
          std::tie(made.train, made.validation, made.test, made.shuffle);
    if (!of_data.empty() || names_under("model")) job.model = made.model;
    if (names_under("optimizer"))
      std::tie(job.optimizer, job.groups, job.clip) = std::tie(made.optimizer, made.groups, made.clip);
    if (names_under("schedule")) std::tie(job.schedule, job.warmup) = std::tie(made.schedule, made.warmup);
    if (names_under("precision")) job.precision = made.precision;
  };
}

Job JobFile::job_for_joining(std::optional<Notes> starting_notes, const fs::path& out, const fs::path& rows) const {
  const JobKeys& keys = parsed_->keys;
  if (!starting_notes && keys.init && fs::exists(*keys.init))
    starting_notes = notes_with_fresh_tensors(load_weights(*keys.init), keys.fresh);
  Job job = job_from(starting_notes);
  add_outputs(keys, out, job);
  if (!rows.empty()) job.listeners.push_back(rows_in(rows));
  if (keys.init) job.listeners.push_back(first_rows_beside(*keys.init));
  return job;
}

Job JobFile::job(const fs::path& out, std::optional<Checkpoint> resume) const {
  const JobKeys& keys = parsed_->keys;
  // On a resume, first weights that are still there are only compared with those that the run began with.
  const Weights init = keys.init && (!resume || fs::exists(*keys.init)) ? load_weights(*keys.init) : Weights();
  std::optional<Notes> saved = starting_notes_of({.resume = resume});
  if (!saved && !init.empty()) saved = notes_with_fresh_tensors(init, keys.fresh);
  Job job = job_from(saved);
  job.resume = std::move(resume);
  job.init = init.empty() || keys.fresh.empty() ? init : with_fresh_tensors(init, job.model, keys.fresh, job.seed);
  add_outputs(keys, out, job);
  return job;
}

Job JobFile::job_for_evaluating(Weights weights) const {
  const JobFile file = for_weights(weights);
  const JobKeys& keys = file.parsed_->keys;
  Job job = keys.job;
  job.epochs.reset();
  job.steps = 0;
  job.validation =
      read(own_.validation, keys.data.validation, weights.notes().empty() ? file.parsed_->coding : weights.notes());
  require(job.validation != nullptr,
          "the job has no data.validation to evaluate on, nor a data.train of which it holds some samples out");
  job.model = file.model(job.validation->schema());
  if (weights.tables() && std::holds_alternative<Sync>(job.topology))
    job.topology = parse("topology.type = 'parameter_server'").parsed_->keys.job.topology;
  // One model is scored, whatever was searched.
  if (auto* population = std::get_if<Population>(&job.topology)) job.topology = Sync{population->portions};
  job.init = std::move(weights);
  return job;
}

std::string JobFile::text_of_replay(const Job& replayed, const std::vector<Stretch>& lineage) const {
  toml::table root = toml::parse(parsed_->text);
  Hyperparameters keys = lineage.empty() ? Hyperparameters() : lineage[0].settings;
  std::map<std::uint64_t, Hyperparameters> schedule = replayed.changes;
  // The first rate and decay read best as the optimizer's keys. Other names that can change may be no keys of the file.
  std::erase_if(keys, [&](const auto& key) {
    return schedule[0].contains(key.first) && key.first != lr_name && key.first != weight_decay_name;
  });
  std::erase_if(schedule[0], [&](const auto& change) { return keys.contains(change.first); });
  if (schedule[0].empty()) schedule.erase(0);
  const auto* population = std::get_if<Population>(&parsed_->keys.job.topology);
  for (const std::string& assignment : overrides_for(population != nullptr ? population->search : SearchSpace(), keys))
    apply_override(root, assignment);
  const auto whole = [](std::uint64_t number) { return static_cast<std::int64_t>(number); };
  root.erase("epochs");
  root.insert_or_assign("seed", whole(replayed.seed));
  root.insert_or_assign("steps", whole(replayed.steps.value()));
  root.insert_or_assign("topology", toml::table{{"portions", whole(std::get<Sync>(replayed.topology).portions)}});
  if (const auto* cosine = std::get_if<Cosine>(&replayed.schedule))
    root["schedule"].as_table()->insert_or_assign("steps", whole(cosine->steps));
  // It would choose a model of its own.
  if (toml::table* listeners = root["listeners"].as_table()) listeners->erase("early_stopping");
  toml::table changes;
  for (const auto& [step, values] : schedule) {
    toml::table& own = *changes.emplace<toml::table>(fmt::to_string(step)).first->second.as_table();
    for (const auto& [name, value] : values) own.insert(name, value);
  }
  if (!changes.empty()) root.insert_or_assign("changes", std::move(changes));
  return text_of(root) + '\n';
}

Data JobFile::read_inputs(const fs::path& file, const Notes& notes) const {
  const JobFile filled = for_notes(notes, false);
  const DataKeys& data = filled.parsed_->keys.data;
  require(data.inputs != nullptr, "neither the saved model nor a job's data.format says how to read {}", file.string());
  return data.inputs(file, notes.empty() ? parsed_->coding : notes);
}

ModelFactory JobFile::model(const Schema& schema) const {
  const JobKeys& keys = parsed_->keys;
  if (own_.model) return own_.model;
  require(keys.model != nullptr,
          "there is no model: no job has [model] with layers, a preset or an ONNX file, and no saved weights describe "
          "a built-in one");
  return keys.frozen.empty() ? keys.model(schema) : frozen(keys.model(schema), keys.frozen);
}

}  // namespace troupe
