// The keys are described in docs/job-file.md.

#include "api/job_keys.hpp"

#include <algorithm>

#include "actors/topologies/registry.hpp"
#include "core/characters.hpp"

namespace troupe {
namespace {

template <class Options>
Options read_rule(const JobSection& optimizer, JobSection::Names own_keys) {
  own_keys.insert(own_keys.begin(), {"type", "lr", "weight_decay"});
  optimizer.allow(own_keys);
  Options options;
  optimizer.read("lr", options.lr);
  optimizer.read("weight_decay", options.weight_decay);
  if constexpr (requires { options.eps; }) optimizer.read("eps", options.eps);
  if constexpr (requires { options.initial_sum; }) optimizer.read("initial_sum", options.initial_sum);
  if constexpr (requires { options.momentum; }) {
    optimizer.read("momentum", options.momentum);
    optimizer.read("nesterov", options.nesterov);
  }
  if constexpr (requires { options.beta1; }) {
    std::vector betas = {options.beta1, options.beta2};
    optimizer.read("betas", betas);
    if (betas.size() != 2) optimizer.refuse("betas", "must be two numbers");
    options.beta1 = betas[0];
    options.beta2 = betas[1];
  }
  return options;
}

template <class Choice>
Choice read_built_in(const JobSection& optimizer, std::string_view type, const JobSection::Names& other_keys) {
  const auto with = [&](JobSection::Names keys) {
    keys.insert(keys.end(), other_keys.begin(), other_keys.end());
    return keys;
  };
  if (type == "sgd") return read_rule<Sgd>(optimizer, with({"momentum", "nesterov"}));
  if (type == "adam") return read_rule<Adam>(optimizer, with({"betas", "eps"}));
  if (type == "adamw") return read_rule<AdamW>(optimizer, with({"betas", "eps"}));
  return read_rule<AdaGrad>(optimizer, with({"eps"}));
}

TableOptions read_table(const JobSection& table) {
  table.allow({"optimizer", "admit_after", "max_rows", "shrink"});
  TableOptions options;
  if (const JobSection own = table.section("optimizer"); own.is_present()) {
    const std::string_view type = own.choice("type", {"sgd", "adam", "adamw", "adagrad", "row_adagrad"});
    options.optimizer = type == "row_adagrad" ? read_rule<RowAdaGrad>(own, {"initial_sum"})
                                              : read_built_in<RowOptimizer>(own, type, {});
  }
  table.read("admit_after", options.admit_after);
  table.read("max_rows", options.max_rows);
  const JobSection shrink = table.section("shrink");
  shrink.allow({"every_steps", "decay", "min_count", "max_idle_steps"});
  if (shrink.is_present()) options.shrink.every_steps = shrink.required<std::uint64_t>("every_steps");
  shrink.read("decay", options.shrink.decay);
  shrink.read("min_count", options.shrink.min_count);
  shrink.read("max_idle_steps", options.shrink.max_idle_steps);
  return options;
}

void read_optimizer(const JobSection& optimizer, Job& job) {
  if (optimizer.has("type") && optimizer.required<std::string>("type") == "row_adagrad")
    optimizer.refuse("type", "can be row_adagrad only under [tables.NAME]");
  job.optimizer =
      read_built_in<Optimizer>(optimizer, optimizer.choice("type", {"sgd", "adam", "adamw", "adagrad"}, "adam"),
                               {"clip_norm", "clip_value", "groups"});
  optimizer.read("clip_norm", job.clip.norm);
  optimizer.read("clip_value", job.clip.value);
  for (const JobSection& each : optimizer.sections("groups")) {
    each.allow({"match", "lr_scale", "weight_decay"});
    ParameterGroup& group = job.groups.emplace_back(ParameterGroup{each.required<std::string>("match")});
    each.read("lr_scale", group.lr_scale);
    each.read("weight_decay", group.weight_decay);
  }
}

void read_schedule(const JobSection& schedule, Job& job) {
  const std::string_view type =
      schedule.choice("type", {"constant", "step", "cosine", "inverse_time", "noam"}, "constant");
  if (type == "constant") schedule.allow({"type", "warmup"});
  if (type == "step") {
    schedule.allow({"type", "warmup", "gamma", "every_steps", "at_epochs"});
    auto& decay = job.schedule.emplace<StepDecay>();
    schedule.read("gamma", decay.gamma);
    schedule.read("every_steps", decay.every_steps);
    schedule.read("at_epochs", decay.at_epochs);
  }
  if (type == "cosine") {
    schedule.allow({"type", "warmup", "steps", "final_scale"});
    auto& cosine = job.schedule.emplace<Cosine>();
    schedule.read("steps", cosine.steps);
    schedule.read("final_scale", cosine.final_scale);
  }
  if (type == "inverse_time") {
    schedule.allow({"type", "warmup", "gamma"});
    job.schedule = InverseTime{schedule.required<double>("gamma")};
  }
  if (type == "noam") {
    schedule.allow({"type", "warmup", "d_model", "warmup_steps"});
    job.schedule = Noam{schedule.required<std::uint64_t>("d_model"), schedule.required<std::uint64_t>("warmup_steps")};
  }
  const JobSection warmup = schedule.section("warmup");
  warmup.allow({"steps", "start_scale"});
  if (warmup.is_present()) job.warmup.steps = warmup.required<std::uint64_t>("steps");
  warmup.read("start_scale", job.warmup.start_scale);
}

/// A listener is a table of options, or `true` for the defaults, or `false`. Nothing means that it is off.
std::optional<JobSection> listener_section(const JobSection& listeners, std::string_view name, bool on_by_default) {
  if (const std::optional<bool> on = listeners.as_switch(name)) return *on ? std::optional(JobSection()) : std::nullopt;
  return listeners.has(name) || on_by_default ? std::optional(listeners.section(name)) : std::nullopt;
}

void read_listeners(const JobSection& listeners, JobKeys& keys) {
  listeners.allow({"nan_stop", "early_stopping", "checkpoint", "metrics_log", "report", "tensorboard", "progress"});
  listeners.read("report", keys.report);
  listeners.read("tensorboard", keys.tensorboard);
  listeners.read("progress", keys.progress);
  if (const auto section = listener_section(listeners, "nan_stop", true)) {
    section->allow({"skip"});
    section->read("skip", keys.nan_stop.skip);
  } else {
    keys.nan_stop.skip = NanStopOptions::all;
  }
  if (const auto section = listener_section(listeners, "early_stopping", false)) {
    section->allow({"metric", "patience", "min_delta", "target", "max_epochs", "max_seconds", "max_loss"});
    EarlyStoppingOptions& options = keys.early_stopping.emplace();
    section->read("metric", options.metric);
    section->read("patience", options.patience);
    section->read("min_delta", options.min_delta);
    section->read("target", options.target);
    section->read("max_epochs", options.max_epochs);
    section->read("max_seconds", options.max_seconds);
    section->read("max_loss", options.max_loss);
  }
  if (const auto section = listener_section(listeners, "checkpoint", true)) {
    section->allow({"every_steps", "every_seconds", "keep", "best", "whole_every"});
    CheckpointOptions& options = keys.checkpoints.emplace();
    const bool has_members =
        std::visit([]<class Options>(const Options&) { return requires { &Options::members; }; }, keys.job.topology);
    if (keys.early_stopping && keys.early_stopping->metric != "loss" && !has_members)
      options.best = keys.early_stopping->metric;
    section->read("every_steps", options.every_steps);
    section->read("every_seconds", options.every_seconds);
    section->read("keep", options.keep);
    section->read("best", options.best);
    section->read("whole_every", options.whole_every);
  }
  if (const auto section = listener_section(listeners, "metrics_log", true)) {
    section->allow({"gradient_norms"});
    section->read("gradient_norms", keys.metrics_log.emplace().gradient_norms);
  }
}

std::map<std::uint64_t, Hyperparameters> read_changes(const JobSection& changes) {
  std::map<std::uint64_t, Hyperparameters> read;
  for (const std::string_view word : changes.keys()) {
    const std::optional<std::uint64_t> step = parsed_as<std::uint64_t>(word);
    if (!step) changes.refuse(word, "must be a number of steps");
    const JobSection values = changes.section(word);
    for (const std::string_view name : values.keys()) read[*step][std::string(name)] = values.required<double>(name);
  }
  return read;
}

}  // namespace

JobKeys read_job_keys(const JobSection& root, const OwnTopologies& topologies, bool has_saved_model) {
  root.allow({"seed", "epochs", "steps", "batch", "precision", "learn", "changes", "data", "validation", "model",
              "optimizer", "schedule", "topology", "tables", "listeners"});
  JobKeys keys;
  Job& job = keys.job;
  root.read("seed", job.seed);
  root.read("epochs", job.epochs);
  root.read("steps", job.steps);
  root.read("batch", job.batch);
  root.read("learn", job.learn);
  const std::string_view precision = root.choice("precision", {"float32", "tf32", "bf16"}, "float32");
  if (precision == "tf32") job.precision = Precision::tf32;
  if (precision == "bf16") job.precision = Precision::bf16;

  const JobSection validation = root.section("validation");
  validation.allow({"every_steps", "top_k"});
  if (validation.has("top_k")) job.metrics.push_back(top_k_accuracy(validation.required<std::size_t>("top_k")));
  validation.read("every_steps", job.validate_every);

  job.topology = read_topology(root.section("topology"), topologies);
  job.changes = read_changes(root.section("changes"));
  const JobSection tables = root.section("tables");
  for (const std::string_view name : tables.keys()) job.tables[std::string(name)] = read_table(tables.section(name));

  const JobSection model = root.section("model");
  const JobSection data = root.section("data");
  // A host may bring the model, and so may saved weights.
  if ((has_saved_model || model.has("init")) && !model.has("layers") && !model.has("preset") && !model.has("onnx")) {
    model.allow({"layers", "preset", "onnx", "loss", "init", "fresh", "frozen"});
    model.read("frozen", keys.frozen);
  } else if (std::ranges::any_of(model.keys(), [](std::string_view key) { return key != "fresh"; })) {
    keys.model = read_model_keys(model, data);
  }
  model.read("init", keys.init);
  model.read("fresh", keys.fresh);
  if (model.has("fresh") && !keys.init) model.refuse("fresh", "is only for a model with an init");
  const std::string_view loss = model.choice("loss", {"cross_entropy", "logistic", "mse"}, "logistic");
  // The first weights may yet say what the format is.
  if (has_saved_model || !keys.init || data.has("format")) keys.data = read_data_keys(data, loss, job.seed);
  data.read("shuffle", job.shuffle);
  read_optimizer(root.section("optimizer"), job);
  read_schedule(root.section("schedule"), job);
  read_listeners(root.section("listeners"), keys);
  return keys;
}

}  // namespace troupe
