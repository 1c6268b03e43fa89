#include "actors/job/feasibility.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/labels.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "models/layer_graph.hpp"
#include "models/saved_json.hpp"
#include "storage/csv/amounts.hpp"
#include "storage/data_source.hpp"

namespace troupe {
namespace {

double bytes_of(std::size_t floats) { return static_cast<double>(floats) * sizeof(float); }

/// These are the least that any placement needs, so a job that would fit is never refused.
void check_memory(const CheckedJob& checked) {
  const Job& job = checked.job;
  const bool trains = job.steps != 0 && checked.computes_gradients;
  // The least that a step takes is the state and a gradient. A custom optimizer writes a new state beside the old.
  const bool copies = trains && !checked.traits.uses_shards && std::holds_alternative<CustomOptimizer>(job.optimizer);
  const std::size_t vectors = ((1 + checked.slots) * (copies ? 2 : 1)) + (trains ? 1 : 0);
  const auto size_of = [](const Tensor& tensor) { return element_count(tensor.shape); };
  if (const auto largest = std::ranges::max_element(*checked.tensors, {}, size_of); largest != checked.tensors->end()) {
    require_memory(fmt::format("model: its {}, of which the tensor \"{}\" has {},", counted(checked.size, "weight"),
                               largest->name, to_text(largest->shape)),
                   static_cast<double>(vectors) * bytes_of(checked.size));
  }

  if (!job.train || checked.stream) return;
  const std::uint64_t samples = std::min(job.batch / checked.portions, job.train->size());
  const auto require_room = [&](std::string_view key, std::size_t each) {
    require_memory(fmt::format("batch: a portion of {}, with {} for each in {},", counted(samples, "sample"),
                               counted(each, "number"), key),
                   static_cast<double>(samples) * bytes_of(each));
  };
  std::size_t numbers = 0;
  for (const Column& column : checked.schemas[0]) numbers += element_count(column.shape);
  require_room("data.train", numbers);
  if (const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get())) {
    const auto [layer, outputs] = network->widest_layer();
    require_room(key_of_layer(layer), outputs);
  }
}

void check_portion_size(const CheckedJob& checked) {
  const std::uint64_t size = checked.job.batch / checked.portions;
  if (size >= checked.spec.smallest_portion || !checked.computes_gradients) return;
  reject(
      "{}: the model has a batch norm over one value for each channel, which needs {} samples in each portion, not {}",
      checked.job.batch < checked.spec.smallest_portion ? "batch" : "topology.portions", checked.spec.smallest_portion,
      size);
}

/// Whether much of the labels' variance lies where the activation cannot reach.
bool misses_labels(const CheckedJob& checked, const BoundedOutput& output) {
  constexpr double tolerated_share = 0.05;
  if (!checked.job.train || checked.stream) return false;
  const std::vector<double> labels = numbers_in(some_samples(*checked.job.train, 1024), output.target);
  const double lowest = output.activation == "tanh" ? -1 : 0;
  const double highest = output.activation == "relu" ? std::numeric_limits<double>::max() : 1;
  double mean = 0;
  for (const double label : labels) mean += label / static_cast<double>(labels.size());
  double variance = 0;
  double missed = 0;
  for (const double label : labels) {
    variance += std::pow(label - mean, 2);
    missed += std::pow(label - std::clamp(label, lowest, highest), 2);
  }
  return missed > tolerated_share * variance;
}

void check_last_activations(const CheckedJob& checked) {
  for (const BoundedOutput& output : bounded_outputs(checked.spec.architecture)) {
    require(output.loss != "logistic" || output.activation == "tanh",
            "{}: after a last {}, every answer would be the same class; remove it, since the loss "
            "logistic applies a sigmoid itself",
            key_of_layer(output.layer), output.activation);
    require(output.loss != "cross_entropy" || output.activation != "softmax",
            "{}: it ends in a softmax, which the loss cross_entropy applies itself; export it without",
            key_of_layer(output.layer));
    if (output.loss != "mse" || !misses_labels(checked, output)) continue;
    const bool is_standardized = Labels(checked.job.train->notes()).deviation != 1;
    reject("{}: a last {} cannot reach the labels{}; remove it", key_of_layer(output.layer), output.activation,
           is_standardized ? ", which are standardized unless data.standardize_label is false" : "");
  }
}

/// Under mse, the classes "5", "20" and "100" would be learnt as 0, 1 and 2.
void check_numbers_as_classes(const CheckedJob& checked) {
  const auto loss = checked.spec.settings.find("loss");
  if (!checked.job.train || loss == checked.spec.settings.end() || loss->second != "mse") return;
  const std::vector<std::string> classes = Labels(checked.job.train->notes()).classes;
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const std::optional<csv::Amount> amount = csv::amount_in(classes[i]);
    // "class 1" is a name.
    const bool is_number = amount && (amount->prefix.empty() || amount->is_money());
    require(!is_number || amount->value('.') == static_cast<double>(i),
            "data.train has classes, so mse would learn the label {} as {}; read it with `regression` set", classes[i],
            i);
  }
}

bool is_text(const Json& keys) { return keys.contains("format") && keys["format"] == "text"; }

/// In text, each position's label is the next one's input.
void check_causality(const CheckedJob& checked) {
  const Notes notes = checked.job.train ? checked.job.train->notes() : Notes();
  if (!notes.contains(data_note) || !is_text(parse_shallow(notes.at(data_note))) || !checked.spec.class_outputs ||
      !checked.spec.class_outputs->are_last)
    return;
  const std::unique_ptr<Model> model = checked.job.model();
  std::vector<float> weights(checked.size);
  Random random;
  model->initialize(weights, random);
  Batch batch = some_samples(*checked.job.train, 1);
  const auto first_scores = [&] {
    Pass pass{.weights = weights, .batch = batch};
    model->predict(pass);
    pass.outputs.resize(checked.spec.class_outputs->classes);
    return pass.outputs;
  };
  const std::vector<float> before = first_scores();
  if (Labels(notes).classes.size() < 2) return;
  for (std::int64_t& token : batch.integers("input").subspan(1)) token = token == 0 ? 1 : 0;
  const auto is_close = [](float one, float other) { return !(std::abs(one - other) > 1e-5F * (1 + std::abs(one))); };
  require(std::ranges::equal(before, first_scores(), is_close),
          "model: a position sees later characters, which are its labels; make attention causal, and recurrent layers "
          "not bidirectional");
}

}  // namespace

void check_feasibility(const CheckedJob& checked) {
  check_memory(checked);
  if (checked.job.steps == 0 || checked.begun_by_0_1) return;
  if (const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get())) {
    network->check_imports();
    check_causality(checked);
  }
  check_portion_size(checked);
  check_last_activations(checked);
  check_numbers_as_classes(checked);
}

}  // namespace troupe
