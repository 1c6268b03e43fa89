#pragma once

#include <functional>

#include "storage/csv/values.hpp"
#include "troupe/data.hpp"

namespace troupe::csv {

/// What samples tell a run about themselves.
struct Origin {
  Notes notes{};
  std::vector<std::string> remarks{};
  /// Answers `DataSource::prepared_for`, if it is set.
  std::function<Data(const Notes&)> prepare{};
};

/// Those rows of the table, coded. They take about one float for each column until they are read. Their remarks also
/// name the categories that the training rows did not have.
Data samples_of(const Table& table, std::span<const std::size_t> rows, const Coding& coding, Origin origin);

}  // namespace troupe::csv
