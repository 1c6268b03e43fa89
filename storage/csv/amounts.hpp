#pragma once

// Numbers with a unit or a currency: "$180,000", "USD 107", "-31 dB", "(12%)".

#include <optional>
#include <string>
#include <string_view>

namespace troupe::csv {

struct Amount {
  [[nodiscard]] std::optional<double> value(char decimal_mark) const;
  /// The same for "5 KG" and "5kg", and for "1 year" and "2 years". Empty for a plain number.
  [[nodiscard]] std::string unit() const;
  [[nodiscard]] bool is_money() const;
  /// Whether the currency is one whose users group thousands with commas.
  [[nodiscard]] bool groups_with_commas() const;

  std::string_view prefix{};
  /// The number without its sign.
  std::string_view digits{};
  std::string_view suffix{};
  bool is_negative = false;
};

/// Nothing for a code such as "P17" or "12-B". A word and a space before the number pass for a unit.
std::optional<Amount> amount_in(std::string_view cell);

}  // namespace troupe::csv
