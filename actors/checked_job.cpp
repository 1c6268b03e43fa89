#include "actors/checked_job.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "actors/server/checks.hpp"
#include "actors/server/live_tables.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "core/vector_math.hpp"
#include "models/schedules.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

constexpr std::uint64_t largest_batch = std::uint64_t{1} << 30U;

void check_model(CheckedJob& checked) {
  require(checked.job.model != nullptr, "the job has no model");
  checked.model = checked.job.model();
  require(checked.model != nullptr, "the job's model factory returned nothing");
  checked.spec = checked.model->spec();
  checked.tensors = std::make_shared<const std::vector<Tensor>>(checked.spec.tensors);
  checked.size = total_size(*checked.tensors);
  require(checked.size > 0 || !checked.spec.tables.empty(), "the model has no weights");

  std::set<std::string> names;
  for (const Tensor& tensor : *checked.tensors) {
    require(names.insert(tensor.name).second, "the model has two tensors named \"{}\"", tensor.name);
    checked.shared_settings["model.tensors." + tensor.name] =
        to_text(tensor.shape) + (tensor.trained ? "" : ", untrained");
  }
  add_under(checked.shared_settings, "model", checked.spec.settings);

  checked.metrics = checked.spec.metrics;
  checked.metrics.insert(checked.metrics.end(), checked.job.metrics.begin(), checked.job.metrics.end());
  names = {"loss", "train_loss", "samples", "step", "epoch", "event"};
  for (const auto& metric : checked.metrics) {
    require(metric != nullptr, "the job has a null metric");
    require(names.insert(metric->name()).second, "the metric name \"{}\" is already in use", metric->name());
    checked.shared_settings["metrics"] += metric->name() + " ";
  }
}

void check_data(CheckedJob& checked, Split split, const std::string& key) {
  const Data& data = checked.data(split);
  if (!data) return;
  const auto index = static_cast<std::size_t>(split);
  const Schema& schema = checked.schemas.at(index) = Batch(data->schema()).schema();
  checked.local.at(index) = data->is_local();
  try {
    checked.model->check(schema);
  } catch (const InputError& error) {
    reject("{}: {}", key, error.what());
  }
  if (auto queue = std::dynamic_pointer_cast<const SampleQueue>(data)) {
    require(split == Split::train, "{}: only training data can be a stream", key);
    checked.stream = std::const_pointer_cast<SampleQueue>(std::move(queue));
    checked.shared_settings[key] = fmt::format("a stream ({})", to_text(schema));
    return;
  }
  const Holding& holding = checked.holdings.at(index) = {.key = data->fingerprint(), .samples = {0, data->size()}};
  require(data->is_local() || holding.samples.size() > 0, "{} has no samples", key);
  checked.shared_settings[key] = data->is_local()
                                     ? fmt::format("local data ({})", to_text(schema))
                                     : fmt::format("{} ({}) with fingerprint {:016x}", counted(data->size(), "sample"),
                                                   to_text(schema), holding.key);
}

void check_optimizer(CheckedJob& checked) {
  const Job& job = checked.job;
  Settings& settings = checked.shared_settings;
  checked.rule = make_rule(job.optimizer);
  checked.blocks = blocks_of(*checked.tensors, checked.rule->needs_whole_tensors() ? checked.size : largest_block);
  add_under(settings, "optimizer", checked.rule->settings());
  add_under(settings, "schedule", schedule_settings(job.schedule, job.warmup));
  for (const auto& [name, value] : job.hyperparameters) {
    require(!name.starts_with("optimizer."), "hyperparameters: the name \"{}\" is reserved", name);
  }
  const Hyperparameters hyperparameters = checked.hyperparameters();
  for (const auto& [name, value] : hyperparameters) {
    check_change(hyperparameters, name, value);
    settings[job.hyperparameters.contains(name) ? "hyperparameters." + name : name] = fmt::to_string(value);
  }
  for (const auto& [key, value] :
       {std::pair{"optimizer.clip_norm", job.clip.norm}, {"optimizer.clip_value", job.clip.value}}) {
    require_at_least_zero(key, value);
    settings[key] = fmt::to_string(value);
  }
  const auto* cosine = std::get_if<Cosine>(&job.schedule);
  require(cosine == nullptr || cosine->steps > 0 || job.steps || job.epochs,
          "schedule: a cosine needs steps of its own in a job that has no limit");
}

void check_groups(CheckedJob& checked) {
  const std::vector<ParameterGroup>& groups = checked.job.groups;
  const auto matches = [](const ParameterGroup& group, const Tensor& tensor) {
    return fnmatch(group.match.c_str(), tensor.name.c_str(), 0) == 0;
  };
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const ParameterGroup& group = groups[i];
    const std::string key = fmt::format("optimizer.groups[{}]", i);
    require(std::ranges::any_of(*checked.tensors, [&](const Tensor& tensor) { return matches(group, tensor); }),
            "{}: \"{}\" matches no tensor; they have names like \"{}\"", key, group.match,
            checked.tensors->empty() ? "" : checked.tensors->front().name);
    require_at_least_zero(key + ".lr_scale", group.lr_scale);
    require_at_least_zero(key + ".weight_decay", group.weight_decay.value_or(0));
    checked.shared_settings[key] = fmt::format("{} with lr_scale {}", group.match, group.lr_scale) +
                                   (group.weight_decay ? fmt::format(" and weight_decay {}", *group.weight_decay) : "");
  }
  for (const Tensor& tensor : *checked.tensors) {
    const auto found =
        std::ranges::find_if(groups, [&](const ParameterGroup& group) { return matches(group, tensor); });
    checked.group_of.push_back(found - groups.begin());
  }
  checked.groups = groups;
  checked.groups.emplace_back();
}

void check_steps(CheckedJob& checked) {
  const Job& job = checked.job;
  require(job.batch > 0 && job.batch <= largest_batch, "batch must be from 1 to {}", largest_batch);
  require(!job.epochs || (job.train && !checked.stream), "epochs needs training data that is not a stream; use steps");
  const std::uint64_t asked = std::visit([](const auto& topology) { return topology.portions; }, job.topology);
  require(asked <= job.batch, "topology.portions is {}, more than the batch of {}", asked, job.batch);
  checked.portions = asked > 0 ? asked : std::clamp<std::uint64_t>(std::bit_floor(job.batch / 32), 1, 16);
  if (!job.train && job.steps != 0) checked.model->check({});
  checked.shared_settings.insert({{"seed", fmt::to_string(job.seed)},
                                  {"batch", fmt::to_string(job.batch)},
                                  {"data.shuffle", fmt::to_string(job.shuffle)},
                                  {"validation.every_steps", fmt::to_string(job.validate_every)},
                                  {"topology.type", "sync"},
                                  {"topology.portions", fmt::to_string(checked.portions)}});
}

void check_listeners(CheckedJob& checked) {
  std::map<std::string, int> uses;
  for (const auto& listener : checked.job.listeners) {
    require(listener != nullptr, "the job has a null listener");
    ListenerSpec& spec = checked.listeners.emplace_back(listener->spec());
    if (const int use = ++uses[spec.name]; use > 1) spec.name += fmt::format(" #{}", use);
  }
}

void check_starting_point(CheckedJob& checked) {
  Job& job = checked.job;
  checked.saved_settings = checked.shared_settings;
  std::erase_if(checked.saved_settings, [](const auto& setting) {
    const std::string& key = setting.first;
    return key == "data.test" || key == "topology.in_flight" ||
           (key.starts_with("tables.") && key.ends_with(".max_rows"));
  });
  if (!job.init.empty()) {
    require_same_tables(job.init, checked.spec.tables);
    if (job.init.tables()) job.init = job.init.with_tables(as_stored(job.init.tables()));
    job.init = arranged(job.init, *checked.tensors);
    require(all_finite(job.init.values()), "the first weights hold a non-finite value");
    checked.saved_settings["model.init"] =
        fmt::format("weights with fingerprint {:016x}", Hash().add(job.init.values()).value());
  }
  if (!job.resume) return;
  const Checkpoint::Contents& saved = job.resume->contents();
  Settings expected = saved.settings;
  // Validation data may be put right for as long as no score depends on it.
  if (saved.progress.evaluations.empty() && job.validation)
    expected["data.validation"] = checked.saved_settings["data.validation"];
  const auto differs = difference(checked.saved_settings, "this job", expected, "the checkpoint");
  require(!differs, "cannot resume from a checkpoint of another job: {}", differs.value_or(""));
  require(saved.tensors == *checked.tensors && saved.state.slots.size() == checked.rule->slot_count(),
          "cannot resume: the checkpoint has the model's tensors in another order");
  require(saved.tables.tables == checked.spec.tables,
          "cannot resume: the checkpoint has the model's tables in another order");
}

}  // namespace

void require_at_least_zero(std::string_view key, double value) {
  require(value >= 0 && std::isfinite(value), "{} must be finite and at least 0, not {}", key, value);
}

void add_under(Settings& settings, std::string_view prefix, const Settings& added) {
  for (const auto& [key, value] : added) settings[fmt::format("{}.{}", prefix, key)] = value;
}

CheckedJob::CheckedJob(Job unchecked) : job(std::move(unchecked)) {
  check_model(*this);
  check_data(*this, Split::train, "data.train");
  check_data(*this, Split::validation, "data.validation");
  check_data(*this, Split::test, "data.test");
  check_optimizer(*this);
  check_groups(*this);
  check_steps(*this);
  check_parameter_server(*this);
  check_listeners(*this);
  check_starting_point(*this);
  // A run may go on in another precision, as it may on another device.
  constexpr std::array precisions = {"float32", "tf32", "bf16"};
  shared_settings["precision"] = precisions.at(static_cast<std::size_t>(job.precision));
}

const Data& CheckedJob::data(Split split) const {
  if (split == Split::train) return job.train;
  return split == Split::validation ? job.validation : job.test;
}

bool CheckedJob::has_listener(const std::string& name) const {
  return std::ranges::count(listeners, name, &ListenerSpec::name) > 0;
}

Weights CheckedJob::as_weights(const Floats& values, std::uint64_t step, bool best) const {
  return weights_of(tensors, values, step).with_tables(live_tables ? view_of(live_tables, best) : nullptr);
}

Hyperparameters CheckedJob::hyperparameters() const {
  Hyperparameters all = job.hyperparameters;
  std::visit(
      [&](const auto& optimizer) {
        all[lr_name] = optimizer.lr;
        all[weight_decay_name] = optimizer.weight_decay;
      },
      job.optimizer);
  return all;
}

void check_change(const Hyperparameters& known, const std::string& name, double value) {
  require(known.contains(name), "\"{}\" is not {}, {} or one of the job's hyperparameters", name, lr_name,
          weight_decay_name);
  require(std::isfinite(value), "{} must be finite", name);
  if (name.starts_with("optimizer.")) require_at_least_zero(name, value);
}

Settings describe(const Job& job) { return CheckedJob(job).saved_settings; }

}  // namespace troupe
