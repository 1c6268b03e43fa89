#pragma once

#include "listeners/report/digest.hpp"

namespace troupe::report {

/// The page is named for its folder. It reloads itself until the run has ended.
void write_page(const Digest& digest, const std::filesystem::path& page);

/// Whether the file begins as such a page does, or is empty.
bool is_page(const std::filesystem::path& file);

}  // namespace troupe::report
