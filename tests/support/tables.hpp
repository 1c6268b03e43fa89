#pragma once

#include "tests/support/jobs.hpp"

namespace troupe::test {

struct KeyedSample {
  std::vector<std::uint64_t> keys{};
  std::vector<float> values{};
};

/// Samples with the key column "input".
Data keyed(std::vector<KeyedSample> samples);
/// Sample n has the one key n * spacing, with the value -1.
Data one_key_each(std::size_t count, std::uint64_t spacing = 1);

/// Its loss is the sum of each key's value times (1, 2, ...) times its row of "t". So its gradients are the values.
ModelFactory table_model(std::size_t width = 1, float initial_range = 0);

/// One sample in each step, in order, for one epoch, under SGD with a rate of 1.
Job table_job(Data train, std::size_t width = 1);

/// The click model, on noisy data that it can learn.
Job click_job();

/// All rows of a table.
std::map<std::uint64_t, std::vector<float>> rows_of(const Weights& weights, std::string_view table = "t");

}  // namespace troupe::test
