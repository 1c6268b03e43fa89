#pragma once

#include "storage/csv/coding.hpp"

namespace troupe::csv {

/// A few lines that say how each column is taken. Of a very wide table, they name the first columns of each kind.
std::vector<std::string> remarks_on(const Coding& coding);

}  // namespace troupe::csv
