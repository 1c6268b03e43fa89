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

constexpr std::size_t most_bytes = 1U << 20U;

toml::table parse_toml(std::string_view text, const std::string& name) {
  require(text.size() <= most_bytes, "{}: a job file can have at most 1 MiB", name);
  require_shallow_keys(text, name);
  try {
    return toml::parse(text, name);
  } catch (const toml::parse_error& error) {
    reject("{}:{}:{}: {}", name, error.source().begin.line, error.source().begin.column, error.description());
  }
}

void anchor_paths(toml::table& root, const fs::path& folder) {
  for (const char* key : path_keys) {
    if (auto* path = root.at_path(key).as_string()) path->get() = (folder / path->get()).string();
  }
}

Data read(const std::function<Data()>& split) { return split ? split() : nullptr; }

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
  toml::table root = parse_toml(InputFile(file).read_at_most(most_bytes + 1), file.string());
  return JobFile(std::make_shared<const Parsed>(std::move(root), fs::absolute(file).parent_path(), overrides));
}

JobFile JobFile::parse(std::string_view text, const std::vector<std::string>& overrides) {
  return JobFile(std::make_shared<const Parsed>(parse_toml(text, "the job"), fs::current_path(), overrides));
}

std::string JobFile::text() const { return parsed_->text; }

Job JobFile::job_for_joining() const {
  const JobKeys& keys = parsed_->keys;
  Job job = keys.job;
  job.train = read(keys.data.train);
  job.validation = read(keys.data.validation);
  job.test = read(keys.data.test);
  job.model = model(job.train->schema());
  return job;
}

Job JobFile::job(const fs::path& out) const {
  JobKeys keys = parsed_->keys;
  Job job = job_for_joining();
  job.model_file = out / "model.safetensors";
  if (keys.init) job.init = load_weights(*keys.init);
  if (!keys.fresh.empty()) job.init = with_fresh_tensors(job.init, *job.model(), keys.fresh, job.seed);
  if (keys.nan_stop) job.listeners.push_back(nan_stop(*keys.nan_stop));
  if (keys.early_stopping) job.listeners.push_back(early_stopping(*keys.early_stopping));
  if (keys.checkpoints) {
    keys.checkpoints->folder = out / "checkpoints";
    job.listeners.push_back(checkpoints(*keys.checkpoints));
  }
  if (keys.metrics_log) {
    keys.metrics_log->file = out / "metrics.jsonl";
    job.listeners.push_back(metrics_log(*keys.metrics_log));
  }
  if (keys.progress) job.listeners.push_back(progress_bar());
  return job;
}

Job JobFile::job_for_evaluating(Weights weights) const {
  const JobKeys& keys = parsed_->keys;
  Job job = keys.job;
  job.epochs.reset();
  job.steps = 0;
  job.validation = read(keys.data.validation);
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

Data JobFile::read_inputs(const fs::path& file) const { return parsed_->keys.data.inputs(file); }

ModelFactory JobFile::model(const Schema& schema) const { return parsed_->keys.model(schema); }

}  // namespace troupe
