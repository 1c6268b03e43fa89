#pragma once

#include <fmt/format.h>

#include <functional>

#include "tests/support/checks.hpp"
#include "troupe/csv.hpp"

namespace troupe::test {

/// A header, and a line for each row's number.
inline std::string table_of(std::string_view header, int rows, const std::function<std::string(int)>& line) {
  std::string text = fmt::format("{}\n", header);
  for (int row = 0; row < rows; ++row) text += line(row) + "\n";
  return text;
}

inline std::vector<float> inputs_of(const Data& data) { return to_vector(all_of(data).dense("input")); }

class CsvTables : public testing::Test {
 protected:
  CsvData read(const std::string& text, const CsvOptions& options = {}) {
    return read_csv(scratch.write("t.csv", text), options);
  }
  std::string why_not(const std::string& text, const CsvOptions& options = {}) {
    return refusal([&] { read(text, options); });
  }

  Scratch scratch;
};

}  // namespace troupe::test
