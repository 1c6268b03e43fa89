#pragma once

#include "troupe/data.hpp"
#include "troupe/model.hpp"

namespace troupe::csv {

/// Labels such as "q" and "Q" are read as one class, unless the model has an output for each spelling. Then this
/// returns the data with a class for each, and otherwise null. Throws InputError if the outputs fit neither.
Data with_a_class_for_each_output(const DataSource& train, const Model& model);

}  // namespace troupe::csv
