// The keys are described in docs/job-file.md.

#include "api/job_keys.hpp"

namespace troupe {
namespace {

DataFiles read_files(const Section& split) {
  split.allow({"inputs", "labels"});
  return {split.required<std::string>("inputs"), split.required<std::string>("labels")};
}

void read_data(const Section& data, JobKeys& keys) {
  data.allow({"format", "train", "validation", "test", "shuffle"});
  keys.read_data = data.choice("format", {"idx", "npy"}) == "idx" ? read_idx : read_npy;
  keys.train = read_files(data.section("train"));
  if (data.has("validation")) keys.validation = read_files(data.section("validation"));
  if (data.has("test")) keys.test = read_files(data.section("test"));
  data.read("shuffle", keys.job.shuffle);
}

LayerFactory read_layer(const Section& layer) {
  if (!layer.has("type")) layer.allow({"type", "out", "bias", "kernel", "stride", "padding", "momentum", "eps", "p"});
  const std::string_view type = layer.choice("type", {"linear", "conv2d", "max_pool2d", "avg_pool2d", "batch_norm",
                                                      "dropout", "relu", "tanh", "sigmoid", "flatten"});
  if (type == "linear") {
    layer.allow({"type", "out", "bias"});
    bool bias = true;
    layer.read("bias", bias);
    return linear(layer.required<std::size_t>("out"), bias);
  }
  if (type == "conv2d") {
    layer.allow({"type", "out", "kernel", "stride", "padding", "bias"});
    Conv2dOptions options{layer.required<std::size_t>("out"), layer.required<std::size_t>("kernel")};
    layer.read("stride", options.stride);
    layer.read("padding", options.padding);
    layer.read("bias", options.bias);
    return conv2d(options);
  }
  if (type.ends_with("pool2d")) {
    layer.allow({"type", "kernel", "stride", "padding"});
    Pool2dOptions options{layer.required<std::size_t>("kernel")};
    layer.read("stride", options.stride);
    layer.read("padding", options.padding);
    return type == "max_pool2d" ? max_pool2d(options) : avg_pool2d(options);
  }
  if (type == "batch_norm") {
    layer.allow({"type", "momentum", "eps"});
    BatchNormOptions options;
    layer.read("momentum", options.momentum);
    layer.read("eps", options.eps);
    return batch_norm(options);
  }
  if (type == "dropout") {
    layer.allow({"type", "p"});
    double probability = 0.5;
    layer.read("p", probability);
    return dropout(probability);
  }
  layer.allow({"type"});
  if (type == "relu") return relu();
  if (type == "tanh") return tanh();
  return type == "sigmoid" ? sigmoid() : flatten();
}

void read_model(const Section& model, JobKeys& keys) {
  model.allow({"layers", "preset", "classes", "loss", "init"});
  if (model.has("preset")) {
    if (model.has("layers")) model.refuse("layers", "cannot stand beside a preset");
    keys.preset = model.choice("preset", {"resnet18", "resnet50", "resnet152"});
    model.read("classes", keys.classes);
    if (keys.classes == 0) model.refuse("classes", "must be above 0");
  } else {
    if (model.has("classes")) model.refuse("classes", "is only for a preset");
    for (const Section& layer : model.sections("layers")) keys.layers.push_back(read_layer(layer));
    if (keys.layers.empty()) model.refuse("layers", "must list at least one layer, unless there is a preset");
  }
  const std::string_view loss = model.choice("loss", {"cross_entropy", "logistic", "mse"});
  if (loss == "cross_entropy") keys.loss = cross_entropy();
  if (loss == "logistic") keys.loss = logistic();
  if (loss == "mse") keys.loss = mse();
  model.read("init", keys.init);
}

template <class Options>
Options read_rule(const Section& optimizer, Section::Names own_keys) {
  own_keys.insert(own_keys.begin(), {"type", "lr", "weight_decay", "clip_norm", "clip_value", "groups"});
  optimizer.allow(own_keys);
  Options options;
  optimizer.read("lr", options.lr);
  optimizer.read("weight_decay", options.weight_decay);
  if constexpr (requires { options.eps; }) optimizer.read("eps", options.eps);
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

void read_optimizer(const Section& optimizer, Job& job) {
  const std::string_view type = optimizer.choice("type", {"sgd", "adam", "adamw", "adagrad"}, "adam");
  if (type == "sgd") job.optimizer = read_rule<Sgd>(optimizer, {"momentum", "nesterov"});
  if (type == "adam") job.optimizer = read_rule<Adam>(optimizer, {"betas", "eps"});
  if (type == "adamw") job.optimizer = read_rule<AdamW>(optimizer, {"betas", "eps"});
  if (type == "adagrad") job.optimizer = read_rule<AdaGrad>(optimizer, {"eps"});
  optimizer.read("clip_norm", job.clip.norm);
  optimizer.read("clip_value", job.clip.value);
  for (const Section& each : optimizer.sections("groups")) {
    each.allow({"match", "lr_scale", "weight_decay"});
    ParameterGroup& group = job.groups.emplace_back(ParameterGroup{each.required<std::string>("match")});
    each.read("lr_scale", group.lr_scale);
    each.read("weight_decay", group.weight_decay);
  }
}

void read_schedule(const Section& schedule, Job& job) {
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
  const Section warmup = schedule.section("warmup");
  warmup.allow({"steps", "start_scale"});
  if (warmup.is_present()) job.warmup.steps = warmup.required<std::uint64_t>("steps");
  warmup.read("start_scale", job.warmup.start_scale);
}

/// A listener is a table of options, or `true` for the defaults, or `false`. Nothing means that it is off.
std::optional<Section> listener_section(const Section& listeners, std::string_view name, bool on_by_default) {
  if (const std::optional<bool> on = listeners.as_switch(name))
    return *on ? std::optional(Section(nullptr)) : std::nullopt;
  return listeners.has(name) || on_by_default ? std::optional(listeners.section(name)) : std::nullopt;
}

void read_listeners(const Section& listeners, JobKeys& keys) {
  listeners.allow({"nan_stop", "early_stopping", "checkpoint", "metrics_log", "progress"});
  listeners.read("progress", keys.progress);
  if (const auto section = listener_section(listeners, "nan_stop", true)) {
    section->allow({"skip"});
    section->read("skip", keys.nan_stop.emplace().skip);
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
    section->allow({"every_steps", "every_seconds", "keep", "best"});
    CheckpointOptions& options = keys.checkpoints.emplace();
    if (keys.early_stopping && keys.early_stopping->metric != "loss") options.best = keys.early_stopping->metric;
    section->read("every_steps", options.every_steps);
    section->read("every_seconds", options.every_seconds);
    section->read("keep", options.keep);
    section->read("best", options.best);
  }
  if (const auto section = listener_section(listeners, "metrics_log", true)) {
    section->allow({"gradient_norms"});
    section->read("gradient_norms", keys.metrics_log.emplace().gradient_norms);
  }
}

}  // namespace

JobKeys read_job_keys(const Section& root) {
  root.allow({"seed", "epochs", "steps", "batch", "precision", "data", "validation", "model", "optimizer", "schedule",
              "topology", "listeners"});
  JobKeys keys;
  Job& job = keys.job;
  job.listeners.clear();
  root.read("seed", job.seed);
  root.read("epochs", job.epochs);
  root.read("steps", job.steps);
  root.read("batch", job.batch);
  const std::string_view precision = root.choice("precision", {"float32", "tf32", "bf16"}, "float32");
  if (precision == "tf32") job.precision = Precision::tf32;
  if (precision == "bf16") job.precision = Precision::bf16;

  const Section validation = root.section("validation");
  validation.allow({"every_steps"});
  validation.read("every_steps", job.validate_every);

  const Section topology = root.section("topology");
  std::ignore = topology.choice("type", {"sync"}, "sync");
  topology.allow({"type", "portions"});
  topology.read("portions", job.topology.emplace<Sync>().portions);

  read_data(root.section("data"), keys);
  read_model(root.section("model"), keys);
  read_optimizer(root.section("optimizer"), job);
  read_schedule(root.section("schedule"), job);
  read_listeners(root.section("listeners"), keys);
  return keys;
}

}  // namespace troupe
