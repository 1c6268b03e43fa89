#include "troupe/job_file.hpp"

#include <algorithm>
#include <sstream>

#include "api/job_keys.hpp"
#include "api/overrides.hpp"
#include "core/check.hpp"
#include "storage/input_file.hpp"
#include "troupe/network.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

void anchor_paths(toml::table& root, const fs::path& folder) {
  for (const char* key : path_keys) {
    if (auto* path = root.at_path(key).as_string()) path->get() = (folder / path->get()).string();
  }
}

Data read(const Data& own, const DataKeys::Split& split, const Notes& notes) {
  return own || !split ? own : split(notes);
}

}  // namespace

struct JobFile::Parsed {
  Parsed(toml::table root, const fs::path& folder, const std::vector<std::string>& overrides) {
    anchor_paths(root, folder);
    join_setting_names(root);
    for (const std::string& assignment : overrides) apply_override(root, assignment);
    anchor_paths(root, fs::current_path());
    keys = read_job_keys(Section(&root));
    std::ostringstream written;
    written << root;
    text = written.str();
  }

  JobKeys keys;
  std::string text;
};

JobFile::JobFile(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

JobFile JobFile::load(const fs::path& file, const std::vector<std::string>& overrides) {
  toml::table root = parse_toml(InputFile(file).read_at_most(most_toml_bytes + 1), file.string());
  return JobFile(std::make_shared<const Parsed>(std::move(root), fs::absolute(file).parent_path(), overrides));
}

JobFile JobFile::parse(std::string_view text, const std::vector<std::string>& overrides) {
  return JobFile(std::make_shared<const Parsed>(parse_toml(text, "the job"), fs::current_path(), overrides));
}

std::string JobFile::text() const { return parsed_->text; }

JobFile JobFile::with(OwnParts parts) const {
  JobFile file = *this;
  file.own_ = std::move(parts);
  return file;
}

Job JobFile::job_for_joining(std::optional<Notes> /*starting_notes*/) const {
  const JobKeys& keys = parsed_->keys;
  require(own_.train || keys.data.train, "the job has no [data]");
  Job job = keys.job;
  // Weights that are trained further expect their inputs as they had them.
  const bool keeps_coding = keys.data.is_fitted && keys.init && keys.fresh.empty();
  job.train = read(own_.train, keys.data.train, keeps_coding ? load_weights(*keys.init).notes() : Notes());
  job.validation = read(own_.validation, keys.data.validation, job.train->notes());
  job.test = read(own_.test, keys.data.test, job.train->notes());
  job.model = model(job.train->schema());
  return job;
}

Job JobFile::job(const fs::path& out, std::optional<Checkpoint> resume) const {
  JobKeys keys = parsed_->keys;
  Job job = job_for_joining();
  job.resume = std::move(resume);
  if (keys.init) job.init = load_weights(*keys.init);
  if (!keys.fresh.empty()) job.init = with_fresh_tensors(job.init, job.model, keys.fresh, job.seed);
  job.listeners.push_back(nan_stop(keys.nan_stop));
  if (keys.early_stopping) job.listeners.push_back(early_stopping(*keys.early_stopping));
  if (keys.progress) job.listeners.push_back(progress_bar());
  if (out.empty()) return job;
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
  return job;
}

Job JobFile::job_for_evaluating(Weights weights) const {
  const JobKeys& keys = parsed_->keys;
  Job job = keys.job;
  job.epochs.reset();
  job.steps = 0;
  const bool must_fit = keys.data.is_fitted && weights.notes().empty();
  const Notes notes = must_fit ? keys.data.train({})->notes() : weights.notes();
  job.validation = read(own_.validation, keys.data.validation, notes);
  require(job.validation != nullptr, "the job has no data.validation to evaluate on");
  job.model = model(job.validation->schema());
  job.init = std::move(weights);
  return job;
}

std::string JobFile::text_of_replay(const Job& replayed) const {
  toml::table root = toml::parse(parsed_->text);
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
  for (const auto& [step, values] : replayed.changes) {
    toml::table& own = *changes.emplace<toml::table>(fmt::to_string(step)).first->second.as_table();
    for (const auto& [name, value] : values) own.insert(name, value);
  }
  root.insert_or_assign("changes", std::move(changes));
  std::ostringstream written;
  written << root << '\n';
  return written.str();
}

Data JobFile::read_inputs(const fs::path& file, const Notes& notes) const {
  require(parsed_->keys.data.inputs != nullptr, "the job has no [data] to tell the format of {}", file.string());
  return parsed_->keys.data.inputs(file, notes);
}

ModelFactory JobFile::model(const Schema& schema) const {
  require(own_.model || parsed_->keys.model, "the job has no [model] with layers or a preset");
  return own_.model ? own_.model : parsed_->keys.model(schema);
}

}  // namespace troupe
