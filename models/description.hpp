#pragma once

// The note in which a saved model says what model it is, and the check of a job's model against it.

#include <functional>
#include <optional>
#include <string>

#include "troupe/model.hpp"

namespace troupe {

/// The text of the note. `columns` are those of the data that the model is trained on.
std::string describe_model(const ModelSpec& spec, const Schema& columns);

struct ModelDescription {
  /// Nothing if the notes have none. Throws InputError if it is damaged, or from a later Troupe.
  static std::optional<ModelDescription> in(const Notes& notes);

  /// Empty for a host's own model.
  std::string architecture;
  /// Of a model with an architecture, only "loss".
  Settings settings;
  Schema columns;
};

enum class Purpose : std::uint8_t { serving, training };

// These throw InputError, naming the key, if the model would compute something else with the weights that have those
// notes. What matters only in training, such as dropout, may differ. Weights without a description pass.

void require_saved_model(const ModelSpec& spec, const Notes& saved, Purpose purpose);
void require_saved_loss(const ModelSpec& spec, const ModelDescription& saved);
/// Only the layers that keep their weights, and what leads to them, must be the same.
void require_saved_layers(const ModelSpec& spec, const Notes& saved,
                          const std::function<bool(const std::string& layer)>& keeps_weights);

/// The notes that still hold for `given` once the tensors that match the patterns are fresh. It is in fine_tuning.cpp.
Notes notes_with_fresh_tensors(const Weights& given, const std::vector<std::string>& patterns);

}  // namespace troupe
