#pragma once

#include "troupe/data.hpp"

namespace troupe {

/// At most so many samples, at even distances, as for validation.
Batch some_samples(const DataSource& data, std::uint64_t most);

/// A dense or integer column's numbers, one sample after another.
std::vector<double> numbers_in(const Batch& batch, const std::string& column);

/// What the default `DataSource::fingerprint` was in Troupe 0.1, whose checkpoints hold it.
std::uint64_t fingerprint_of_0_1(const DataSource& data);

}  // namespace troupe
