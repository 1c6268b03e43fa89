#pragma once

// What follows from the weights or the checkpoint that a run starts from.

#include "actors/job/checked_job.hpp"

namespace troupe {

/// What a job's data and model are prepared by: nothing for a run that starts afresh.
std::optional<Notes> starting_notes_of(const Job& job);
/// What validation and test data are prepared by.
Notes notes_for_scoring(const Data& train, const std::optional<Notes>& saved);

/// Comes first: has the data and the model prepare for the saved model.
void prepare_for_starting_point(CheckedJob& checked);
/// Once there is a model: settles the training data's classes, and prepares the other splits as that data is.
void prepare_for_model(CheckedJob& checked);
/// Comes last: describes the run's model, and refuses a job that contradicts what it starts from.
void check_starting_point(CheckedJob& checked);

/// The setting by which nodes and checkpoints compare data that is not local.
std::string describe_data(const DataSource& data, std::uint64_t fingerprint);

}  // namespace troupe
