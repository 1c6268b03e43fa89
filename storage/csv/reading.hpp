#pragma once

// Reads a table with labels: for training, or as a saved model's training data was read.

#include "troupe/csv.hpp"

namespace troupe::csv {

/// What a job file knows beyond `CsvOptions`.
struct Seeds {
  /// The job's own, by which Troupe 0.1 held out rows.
  std::uint64_t of_job = 0;
  /// The job names `CsvOptions::seed`, so a saved model's must not differ.
  bool is_split_seed_given = false;
};

CsvData read_labelled(const std::filesystem::path& file, const CsvOptions& options, const Seeds& seeds);

}  // namespace troupe::csv
