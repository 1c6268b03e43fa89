
#include <algorithm>
#include <set>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/seeds.hpp"
#include "core/tensors.hpp"
#include "models/description.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

bool matches(const std::string& pattern, const Tensor& tensor) { return matches_pattern(pattern, tensor.name); }

/// "fc" for "fc.weight".
std::string layer_name_of(const Tensor& tensor) { return tensor.name.substr(0, tensor.name.rfind('.')); }

/// Throws InputError if a pattern matches none of the tensors.
std::function<bool(const Tensor&)> matcher(std::string_view key, const std::vector<std::string>& patterns,
                                           const std::vector<Tensor>& tensors) {
  for (const std::string& pattern : patterns) {
    require(std::ranges::any_of(tensors, [&](const Tensor& tensor) { return matches(pattern, tensor); }),
            "{}: \"{}\" matches no tensor; they have names like \"{}\"", key, pattern,
            tensors.empty() ? "" : tensors.back().name);
  }
  return [&patterns](const Tensor& tensor) {
    return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, tensor); });
  };
}

}  // namespace

ModelFactory frozen(ModelFactory model, std::vector<std::string> patterns) {
  return [model = std::move(model), patterns = std::move(patterns)] {
    std::unique_ptr<Model> made = model();
    auto* graph = dynamic_cast<LayerGraph*>(made.get());
    require(graph != nullptr, "model.frozen: it is only for built-in networks");
    graph->freeze(matcher("model.frozen", patterns, graph->spec().tensors));
    require(std::ranges::any_of(graph->spec().tensors, &Tensor::trained), "model.frozen: it leaves nothing to train");
    return made;
  };
}

Notes notes_with_fresh_tensors(const Weights& given, const std::vector<std::string>& patterns) {
  Notes notes = given.notes();
  if (notes.empty() || patterns.empty()) return notes;
  // Only a matrix or a filter ties a layer to the order of its inputs and outputs.
  MixingLayers layers;
  for (const Tensor& tensor : without_wrappers(given.tensors())) {
    const bool is_fresh =
        std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, tensor); });
    if (tensor.shape.size() >= 2) layers.emplace_back(layer_name_of(tensor), is_fresh);
  }
  const auto description = ModelDescription::in(notes);
  const FreeEnds free = free_ends(description ? description->architecture : "", layers);
  // A table comes before any layer.
  if (free.inputs && !given.tables()) {
    const std::set<std::string> kept = {model_note, "classes", "scale", "csv", "csv_split"};
    std::erase_if(notes, [&](const auto& note) { return !kept.contains(note.first); });
    if (free.labels && !notes.contains("csv")) return {};
    notes[new_inputs_note] = "true";
  }
  if (free.labels) notes[new_labels_note] = "true";
  return notes;
}

Weights with_fresh_tensors(const Weights& given, const ModelFactory& model, const std::vector<std::string>& patterns,
                           std::uint64_t seed) {
  const Weights unwrapped(
      std::make_shared<const std::vector<Tensor>>(without_wrappers(given.tensors())),
      [&] { return given.values().data(); }, 0);
  const std::unique_ptr<Model> made = model();
  made->prepare_for(given.notes());
  const ModelSpec spec = made->spec();
  const std::vector<Tensor>& own = spec.tensors;
  std::vector<float> first(total_size(own));
  Random random = random_for(seed, Draw::first_weights);
  made->initialize(first, random);
  const Weights fresh(own, std::move(first));
  std::vector<Tensor> all = unwrapped.tensors();
  all.insert(all.end(), own.begin(), own.end());
  const auto is_fresh = matcher("model.fresh", patterns, all);

  require_saved_layers(spec, given.notes(), [&](const std::string& layer) {
    return std::ranges::any_of(
        own, [&](const Tensor& tensor) { return layer_name_of(tensor) == layer && !is_fresh(tensor); });
  });
  Notes notes = notes_with_fresh_tensors(given, patterns);
  if (const auto saved = ModelDescription::in(notes)) {
    if (!notes.contains(new_labels_note)) require_saved_loss(spec, *saved);
    notes[model_note] = describe_model(spec, saved->columns);
  }

  std::vector<Tensor> tensors;
  std::vector<float> values;
  for (const Weights* source : {&unwrapped, &fresh}) {
    for (const Tensor& tensor : source->tensors()) {
      if (is_fresh(tensor) != (source == &fresh)) continue;
      tensors.push_back(tensor);
      std::ranges::copy((*source)[tensor.name], std::back_inserter(values));
    }
  }
  return arranged(Weights(std::move(tensors), std::move(values)).with_tables(given.tables()), own)
      .with_notes(std::move(notes));
}

}  // namespace troupe
