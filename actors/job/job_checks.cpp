// Checks a job, and works out what follows from it.

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>
#include <set>

#include "actors/job/checked_job.hpp"
#include "actors/job/feasibility.hpp"
#include "actors/job/starting_point.hpp"
#include "core/check.hpp"
#include "core/file_names.hpp"
#include "core/hash.hpp"
#include "core/labels.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "models/layer_graph.hpp"
#include "models/population/ensemble.hpp"
#include "storage/data_source.hpp"

namespace troupe {
namespace {

constexpr std::uint64_t largest_batch = std::uint64_t{1} << 30U;

void check_model(CheckedJob& checked) {
  require(checked.job.model != nullptr, "the job has no model");
  checked.model = checked.job.model();
  require(checked.model != nullptr, "the job's model factory returned nothing");
  const Weights& init = checked.job.init;
  if (const std::size_t size = ensemble_size(init); size > 0) {
    require(checked.job.steps == 0, "model.init is an ensemble, which can only be evaluated, with steps = 0");
    checked.job.model = [one = checked.job.model, size] { return ensemble_of(one(), size); };
    checked.model = checked.job.model();
  }
  checked.rollouts = dynamic_cast<const RolloutModel*>(checked.model.get());
  // Without data it has no epochs, so nothing else would bring a validation before the end.
  if (checked.rollouts != nullptr && !checked.job.train && checked.job.validate_every == 0)
    checked.job.validate_every = 10;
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
  names = {"loss", "train_loss", "samples", "step", "epoch", "event", "member", "records", "leaderboard"};
  for (const auto& [name, higher_is_better] : checked.spec.scores)
    require(names.insert(name).second, "the score name \"{}\" is already in use", name);
  for (const auto& metric : checked.metrics) {
    require(metric != nullptr, "the job has a null metric");
    require(names.insert(metric->name()).second, "the metric name \"{}\" is already in use", metric->name());
    checked.shared_settings["metrics"] += metric->name() + " ";
  }
}

void check_policies(CheckedJob& checked) {
  const std::vector<Tensor>& tensors = *checked.tensors;
  if (!checked.spec.policies.empty()) checked.policy_of.resize(tensors.size());
  for (const std::string& policy : checked.spec.policies) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!tensors[i].name.starts_with(policy + ".")) continue;
      require(std::exchange(checked.policy_of[i], policy).empty(), "the tensor \"{}\" is of two policies",
              tensors[i].name);
    }
    require(std::ranges::count(checked.policy_of, policy) > 0, "no tensor's name begins with the policy \"{}.\"",
            policy);
  }
}

void check_data(CheckedJob& checked, Split split, const std::string& key, const CheckedJob* like) {
  const Data& data = checked.data(split);
  if (!data) return;
  const auto index = static_cast<std::size_t>(split);
  const Schema& schema = checked.schemas.at(index) = Batch(data->schema()).schema();
  checked.local.at(index) = data->is_local();
  std::ranges::move(data->unreadable(), std::back_inserter(checked.unreadable));
  try {
    checked.model->check(schema);
  } catch (const InputError& error) {
    // A misspelt label is a class too many, which its name gives away.
    const std::vector<std::string> classes = Labels(data->notes()).classes;
    if (!classes.empty() && std::string_view(error.what()).find(" classes") != std::string_view::npos)
      reject("{}: {}; the classes begin: \"{}\"", key, error.what(),
             fmt::join(classes | std::views::take(20), "\", \""));
    reject("{}: {}", key, error.what());
  }
  if (auto queue = std::dynamic_pointer_cast<const SampleQueue>(data)) {
    require(split == Split::train, "{}: only training data can be a stream", key);
    checked.stream = std::const_pointer_cast<SampleQueue>(std::move(queue));
    checked.shared_settings[key] = fmt::format("a stream ({})", to_text(schema));
    return;
  }
  const bool is_known = like != nullptr && like->data(split) == data;
  DataShare& share = checked.data_shares.at(index) =
      is_known ? like->data_shares.at(index) : DataShare{data->fingerprint(), {0, data->size()}};
  require(data->is_local() || share.samples.size() > 0, "{} has no samples", key);
  if (!data->is_local()) {
    checked.shared_settings[key] = describe_data(*data, share.key);
    return;
  }
  // The checkpoint knows a node's position by this key.
  if (checked.begun_by_0_1 && share.key == data->DataSource::fingerprint()) share.key = fingerprint_of_0_1(*data);
  checked.shared_settings[key] = fmt::format("local data ({})", to_text(schema));
  // Each node would otherwise scale its columns and number its classes in its own way.
  Notes notes = data->notes();
  std::erase_if(notes, [&](const auto& note) {
    const std::set<std::string> of_0_1 = {"classes", "csv", "scale"};
    return note.first == "passed_over" || note.first == "csv_split" ||
           (checked.begun_by_0_1 && !of_0_1.contains(note.first));
  });
  if (notes.empty()) return;
  Hash hash;
  for (const auto& [name, note] : notes) hash.add(name).add(note);
  checked.shared_settings[key] += fmt::format(", whose classes and coding have the fingerprint {:016x}", hash.value());
}

void check_optimizer(CheckedJob& checked) {
  const Job& job = checked.job;
  Settings& settings = checked.shared_settings;
  checked.rule = make_rule(job.optimizer);
  checked.slots = checked.rule->slot_count();
  add_under(settings, "optimizer", checked.rule->settings());
  add_under(settings, "schedule", schedule_settings(job.schedule, job.warmup));
  check_tunables(checked);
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
    return matches_pattern(group.match, tensor.name);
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

/// A few sequences are as much work as many plain samples. A batch norm still needs many.
std::uint64_t usual_portions(const CheckedJob& checked) {
  if (checked.rollouts != nullptr) return checked.rollouts->layout().usual_portions;
  const std::uint64_t batch = checked.job.batch;
  const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get());
  const std::uint64_t length = network != nullptr && checked.spec.statistics == 0 ? network->positions() : 1;
  return std::clamp<std::uint64_t>(std::bit_floor(std::clamp(batch * length / 192, batch / 32, batch)), 1, 16);
}

void check_steps(CheckedJob& checked) {
  const Job& job = checked.job;
  require(job.batch > 0 && job.batch <= largest_batch, "batch must be from 1 to {}", largest_batch);
  require(!job.epochs || (job.train && !checked.stream), "epochs needs training data that is not a stream; use steps");
  const std::uint64_t asked = std::visit(
      [](const auto& topology) -> std::uint64_t {
        if constexpr (requires { topology.portions; }) return topology.portions;
        return 1;
      },
      job.topology);
  require(asked <= job.batch || checked.rollouts != nullptr, "topology.portions is {}, more than the batch of {}",
          asked, job.batch);
  checked.portions = asked > 0 ? asked : usual_portions(checked);
  checked.computes_gradients = job.learn;
  if (!job.learn) checked.shared_settings["learn"] = "false";
  if (!job.train && job.steps != 0) checked.model->check({});
  checked.shared_settings.insert({{"seed", fmt::to_string(job.seed)},
                                  {"batch", fmt::to_string(job.batch)},
                                  {"data.shuffle", fmt::to_string(job.shuffle)},
                                  {"validation.every_steps", fmt::to_string(job.validate_every)},
                                  {"topology.type", "sync"},
                                  {"topology.portions", fmt::to_string(checked.portions)}});
}

void check_rollouts(CheckedJob& checked) {
  const Job& job = checked.job;
  if (checked.rollouts == nullptr) return;
  require(std::holds_alternative<Sync>(job.topology) || std::holds_alternative<Population>(job.topology),
          "ppo needs the topology Sync or Population");
  require(!job.train || checked.stream, "ppo: data.train must be a stream of moves, or be left out");
  require(checked.compression == Compression::none, "topology.compression: ppo sends moves, and no gradients");
  if (!checked.plays_rollouts()) return;
  require(!checked.stream || checked.stream->options().capacity >= 2 * checked.samples_in_a_step(),
          "ppo: a step waits for a whole rollout, so the stream's capacity must be at least two of them, or {}",
          2 * checked.samples_in_a_step());
  const std::uint64_t most = checked.rollouts->layout().most_portions;
  require(checked.portions <= most, "topology.portions is {}, but ppo's environments and rollout allow {}",
          checked.portions, most);
  // Episodes may be of any length.
  checked.traits.largest_message += std::size_t{1} << 30U;
}

std::vector<Range> gradient_buckets(const CheckedJob& checked) {
  // Smaller buckets would cost more in messages than they hide.
  constexpr std::size_t least_in_a_bucket = std::size_t{1} << 18U;
  constexpr std::size_t most_buckets = 32;
  if (!checked.computes_gradients || checked.plays_rollouts()) return std::vector<Range>(1);
  return buckets_of(*checked.tensors, std::max(least_in_a_bucket, checked.size / most_buckets));
}

void check_table_names(const CheckedJob& checked) {
  const std::vector<Table>& tables = checked.spec.tables;
  for (const auto& [name, options] : checked.job.tables) {
    require(std::ranges::count(tables, name, &Table::name) > 0, "tables.{}: there is no such table; the model has {}",
            name, to_text(tables));
  }
}

void check_listeners(CheckedJob& checked) {
  std::map<std::string, int> uses;
  for (const auto& listener : checked.job.listeners) {
    require(listener != nullptr, "the job has a null listener");
    ListenerSpec& spec = checked.listeners.emplace_back(listener->spec());
    if (const int use = ++uses[spec.name]; use > 1) spec.name += fmt::format(" #{}", use);
  }
}

}  // namespace

void require_at_least_zero(std::string_view key, double value) {
  require(value >= 0 && std::isfinite(value), "{} must be finite and at least 0, not {}", key, value);
}

void add_under(Settings& settings, std::string_view prefix, const Settings& added) {
  for (const auto& [key, value] : added) settings[fmt::format("{}.{}", prefix, key)] = value;
}

CheckedJob::CheckedJob(Job unchecked, const std::function<void(CheckedJob&)>& check_topology, const CheckedJob* like)
    : job(std::move(unchecked)) {
  prepare_for_starting_point(*this);
  require_safetensors_name(job.model_file);
  check_model(*this);
  prepare_for_model(*this);
  check_policies(*this);
  check_data(*this, Split::train, "data.train", like);
  check_data(*this, Split::validation, "data.validation", like);
  check_data(*this, Split::test, "data.test", like);
  check_optimizer(*this);
  check_groups(*this);
  check_steps(*this);
  check_table_names(*this);
  check_topology(*this);
  check_rollouts(*this);
  require(spec.tables.empty() || traits.uses_shards,
          "the model has tables, which need the topology parameter_server; its mode sync takes one step at a time");
  check_scheduled_changes(*this);
  buckets = gradient_buckets(*this);
  check_listeners(*this);
  check_feasibility(*this);
  // Only now: the list grows with the model, which may be far too large.
  blocks = blocks_of(*tensors, rule->needs_whole_tensors() ? size : largest_block);
  check_starting_point(*this);
  // A run may go on in another precision, as it may on another device.
  constexpr std::array precisions = {"float32", "tf32", "bf16"};
  shared_settings["precision"] = precisions.at(static_cast<std::size_t>(job.precision));
}

}  // namespace troupe
