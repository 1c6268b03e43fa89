#pragma once

// Chooses a column's categories, and finds a cell's among them.

#include <unordered_map>

#include "storage/csv/values.hpp"

namespace troupe::csv {

/// From those rows of the values. With `keeps_rare`, only the limit on inputs makes categories share one.
void fit_categories(Feature& feature, const Values& values, std::span<const std::size_t> rows, char decimal_mark,
                    bool keeps_rare);
/// The commonest words of free text.
void fit_words(Feature& feature, const Values& values, std::span<const std::size_t> rows);

/// Sets the label's categories and the classes. With `is_exact`, each spelling is a class.
void fit_classes(Coding& coding, std::span<const std::string_view> spellings, bool is_exact);

class CategoryFinder {
 public:
  /// With `forgives`, it is enough that the loose keys are equal.
  CategoryFinder(const Feature& feature, char decimal_mark, bool forgives);

  /// The number of its category, if it has one.
  [[nodiscard]] std::optional<std::size_t> find(std::string_view cell) const;

 private:
  /// Nothing for a text that fits several.
  using Index = std::unordered_map<std::string, std::optional<std::size_t>>;

  char decimal_mark_;
  Index by_spelling_;
  Index by_key_;
  Index by_loose_key_;
};

}  // namespace troupe::csv
