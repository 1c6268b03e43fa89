#include "actors/job/label_units.hpp"

#include <algorithm>
#include <cmath>

#include "core/description.hpp"
#include "core/labels.hpp"
#include "core/tensors.hpp"
#include "models/layer_graph.hpp"
#include "storage/data_source.hpp"
#include "storage/scaled_labels.hpp"

namespace troupe {
namespace {

/// Whether it has labels that are numbers, of whose scale its notes say nothing.
bool has_unscaled_labels(const Data& data) {
  if (!data || dynamic_cast<const SampleQueue*>(data.get()) != nullptr) return false;
  const Notes notes = data->notes();
  const Schema schema = data->schema();
  const auto target = std::ranges::find(schema, "target", &Column::name);
  return target != schema.end() && target->type != ColumnType::keys && !notes.contains("scale") &&
         !notes.contains("classes");
}

}  // namespace

Notes notes_of_plain_labels() {
  Notes notes = note_of_scale(0, 1);
  // They are not those of Troupe 0.1.
  notes[data_note] = "{}";
  return notes;
}

bool answers_in_label_units(const ModelFactory& model, const Weights& weights, const DataSource& data) {
  const Labels scale(data.notes());
  if ((scale.mean == 0 && scale.deviation == 1) || weights.tables()) return false;
  const std::unique_ptr<Model> made = model();
  const Batch batch = some_samples(data, 64);
  const Weights in_order = arranged(weights, made->spec().tensors);
  Pass pass{.weights = in_order.values(), .batch = batch};
  made->predict(pass);
  const std::vector<double> targets = numbers_in(batch, "target");
  if (pass.outputs.size() != targets.size()) return false;
  double as_plain = 0;
  double as_standardized = 0;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    as_plain += std::pow(((pass.outputs[i] - scale.mean) / scale.deviation) - targets[i], 2);
    as_standardized += std::pow(pass.outputs[i] - targets[i], 2);
  }
  return as_plain < as_standardized;
}

void scale_labels_as(const Notes& notes, Data& data) {
  // A host's own samples for a model of a table or of images are that model's inputs and targets as they are.
  if (notes.contains("csv") || notes.contains("images") || notes.contains(new_labels_note) ||
      !has_unscaled_labels(data))
    return;
  const Labels scale(notes);
  if (scale.mean != 0 || scale.deviation != 1) data = with_scaled_labels(data, scale.mean, scale.deviation);
}

void settle_label_units(CheckedJob& checked) {
  Job& job = checked.job;
  const auto loss = checked.spec.settings.find("loss");
  const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get());
  if (!job.train || network == nullptr || loss == checked.spec.settings.end() || loss->second != "mse") return;
  const Notes saved = job.starting_notes.value_or(Notes());
  scale_labels_as(saved, job.train);
  if (job.resume || !(saved.empty() || saved.contains(new_labels_note)) || job.train->is_local() ||
      network->ends_in_an_import())
    return;

  const Data given = job.train;
  // A last activation says what range the labels have.
  if (has_unscaled_labels(given) && bounded_outputs(checked.spec.architecture).empty())
    job.train = with_learnable_labels(given);
  if (job.init.empty() || !saved.empty() || !answers_in_label_units(job.model, job.init, *job.train)) return;
  job.starting_notes = notes_of_plain_labels();
  const Data plain = given->prepared_for(*job.starting_notes);
  job.train = plain ? plain : given;
}

}  // namespace troupe
