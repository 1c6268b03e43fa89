#include "troupe/job_file.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <sstream>

#include "api/job_keys.hpp"
#include "core/check.hpp"
#include "storage/input_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_bytes = 1U << 20U;

// toml++ limits the nesting of values, but not of dotted keys, and recurses over both.
void require_shallow_keys(std::string_view text, std::string_view name) {
  constexpr std::ptrdiff_t most_dots = 256;
  std::ptrdiff_t dots = 0;
  for (const char letter : text) {
    if (letter == '\n' || letter == ',') dots = 0;
    if (letter == '.' && ++dots > most_dots) reject("{}: a key has more than {} parts", name, most_dots);
  }
}

toml::table parse_toml(std::string_view text, const std::string& name) {
  require(text.size() <= most_bytes, "{}: a job file can have at most 1 MiB", name);
  require_shallow_keys(text, name);
  try {
    return toml::parse(text, name);
  } catch (const toml::parse_error& error) {
    reject("{}:{}:{}: {}", name, error.source().begin.line, error.source().begin.column, error.description());
  }
}

/// A table whose key "value" holds the text as TOML or, if it is not valid TOML, as a string.
toml::table parse_value(const std::string& text) {
  try {
    toml::table parsed = toml::parse("value = " + text);
    if (parsed.size() == 1) return parsed;
  } catch (const toml::parse_error&) {  // NOLINT(bugprone-empty-catch): it is a string
  }
  return toml::table{{"value", text}};
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

void apply_override(toml::table& root, std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  require(equals != std::string_view::npos, "the override \"{}\" is not of the form KEY=VALUE", assignment);
  require_shallow_keys(assignment, "an override");
  const std::string_view key = trimmed(assignment.substr(0, equals));
  const toml::path path(key);
  require(!path.empty() && path[path.size() - 1].type() == toml::path_component_type::key,
          "the override's key \"{}\" is not valid", key);
  toml::node* parent = &root;
  for (std::size_t i = 0; i + 1 < path.size() && parent != nullptr; ++i) {
    if (path[i].type() == toml::path_component_type::array_index) {
      parent = parent->is_array() ? parent->as_array()->get(path[i].index()) : nullptr;
    } else if (toml::table* table = parent->as_table()) {
      // Setting an option of a listener that was just `true` or `false` turns it on.
      if ((*table)[path[i].key()].is_boolean()) table->erase(path[i].key());
      parent = &table->emplace<toml::table>(path[i].key()).first->second;
    } else {
      parent = nullptr;
    }
  }
  require(parent != nullptr && parent->is_table(), "cannot set {}: the job has no table {}", key, path.parent().str());
  parent->as_table()->insert_or_assign(path[path.size() - 1].key(),
                                       *parse_value(std::string(trimmed(assignment.substr(equals + 1)))).get("value"));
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
