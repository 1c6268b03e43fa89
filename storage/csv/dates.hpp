#pragma once

// Dates and times: "2024-01-21T09:30:00Z", "Jan 21, 2024", "21/01/2024 9:30 PM", "2024-01", "Q1 2024", "09:30".

#include <optional>
#include <string_view>

namespace troupe::csv {

inline constexpr double seconds_in_a_day = 86400;

/// The seconds since 1970 began. Without a time zone it is taken to be UTC. `day_first` settles 01/02/2024.
std::optional<double> date_in(std::string_view cell, bool day_first);
/// The seconds of a time of day or of a duration.
std::optional<double> time_in(std::string_view cell);

/// In either order of day and month.
bool is_date(std::string_view cell);
/// Whether a short text has a month's name or a year among its parts, even if it cannot be read as a date.
bool resembles_date(std::string_view cell);

}  // namespace troupe::csv
