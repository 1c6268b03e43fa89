#pragma once

// Settles the units in which a model under mse learns its labels.

#include "actors/job/checked_job.hpp"

namespace troupe {

/// Standardizes labels that their reader has left too large to learn, or scales them as the saved model had them.
void settle_label_units(CheckedJob& checked);
/// Gives validation or test data the scale in those notes, unless its reader has seen to that.
void scale_labels_as(const Notes& notes, Data& data);

/// For weights without notes, which may have learnt either: whether their outputs lie nearer to the labels as they were
/// than to the standardized ones of `data`.
bool answers_in_label_units(const ModelFactory& model, const Weights& weights, const DataSource& data);
/// The notes of such weights.
Notes notes_of_plain_labels();

}  // namespace troupe
