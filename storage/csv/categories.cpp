#include "storage/csv/categories.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t most_inputs = 1000;

/// Numbers come in their order, before words in theirs.
void sort(std::vector<Category>& categories) {
  std::vector<std::pair<double, Category>> numbered;
  numbered.reserve(categories.size());
  for (Category& category : categories)
    numbered.emplace_back(number_in(category.key, '.').value_or(INFINITY), std::move(category));
  std::ranges::sort(numbered, {},
                    [](const auto& each) { return std::tie(each.first, each.second.key, each.second.spelling); });
  std::ranges::transform(numbered, categories.begin(), [](auto& each) { return std::move(each.second); });
}

/// Keeps those with at least so many rows, or the commonest if they are too many. Returns the others' rows.
std::uint64_t keep_common(std::vector<Category>& categories, std::uint64_t least_rows) {
  std::ranges::stable_sort(categories, std::greater(), &Category::rows);
  auto kept = static_cast<std::size_t>(
      std::ranges::count_if(categories, [&](const Category& each) { return each.rows >= least_rows; }));
  // One rare category has no other to share with.
  if (kept + 1 == categories.size()) ++kept;
  if (kept > most_inputs) kept = most_inputs - 1;
  std::uint64_t rest = 0;
  for (; categories.size() > kept; categories.pop_back()) rest += categories.back().rows;
  sort(categories);
  return rest;
}

/// The genotypes "Aa" and "AA" differ, as do versions 1.1 and 1.10, and North America's "NA" is no empty cell.
bool may_differ(std::string_view key, const std::vector<Category>& spellings) {
  const bool is_short = key.size() <= 2 && !is_number(key) && !is_word(key, {"no", "ok", "y", "n", "m", "f"});
  const bool is_version = key.find('.') != std::string_view::npos && is_number(key);
  return (is_short || is_version) &&
         std::ranges::count_if(spellings, [](const Category& each) { return each.rows >= 5; }) > 1;
}

}  // namespace

void fit_categories(Feature& feature, const Values& values, std::span<const std::size_t> rows, char decimal_mark,
                    bool keeps_rare) {
  std::vector<std::uint64_t> counts(values.texts.size());
  for (const std::size_t row : rows) ++counts[values.text_of_row[row]];
  std::map<std::string, std::vector<Category>> by_key;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0) continue;
    const std::string key = category_of(values.texts[i], decimal_mark);
    by_key[loose_key(key)].push_back({key, std::string(values.texts[i]), counts[i]});
  }
  for (auto& [key, spellings] : by_key) {
    if (may_differ(key, spellings)) {
      std::ranges::move(spellings, std::back_inserter(feature.categories));
      continue;
    }
    Category& category =
        feature.categories.emplace_back(Category{.key = std::ranges::max(spellings, {}, &Category::rows).key});
    for (const Category& spelling : spellings) category.rows += spelling.rows;
  }
  const bool is_small = rows.size() < 200 && feature.categories.size() <= 16;
  const std::uint64_t least_rows = keeps_rare || is_small ? 1 : std::clamp<std::uint64_t>(rows.size() / 150, 2, 5);
  feature.rare_rows = keep_common(feature.categories, least_rows);
}

void fit_words(Feature& feature, const Values& values, std::span<const std::size_t> rows) {
  std::map<std::string, std::uint64_t> counts;
  for (const std::size_t row : rows) {
    const std::vector<std::string> words = words_in(values.texts[values.text_of_row[row]]);
    for (const std::string& word : std::set(words.begin(), words.end())) ++counts[word];
  }
  for (const auto& [word, count] : counts) feature.categories.push_back({.key = word, .rows = count});
  feature.rare_rows = keep_common(feature.categories, 2);
}

void fit_classes(Coding& coding, std::span<const std::string_view> spellings, bool is_exact) {
  std::vector<Category>& categories = coding.label.categories;
  categories.clear();
  std::unordered_map<std::string, std::string_view> first_spellings;
  for (const std::string_view spelling : spellings) {
    // A class such as NA is not the empty cell.
    const std::string key = is_missing(spelling) ? folded(spelling) : category_of(spelling, coding.decimal_mark);
    if (!first_spellings.try_emplace(key, spelling).second && !is_exact) continue;
    categories.push_back({.key = key});
    if (is_exact) categories.back().spelling = spelling;
  }
  sort(categories);
  coding.classes.clear();
  for (const Category& category : categories)
    coding.classes.push_back(category.spelling.value_or(std::string(first_spellings[category.key])));
}

CategoryFinder::CategoryFinder(const Feature& feature, char decimal_mark, bool forgives) : decimal_mark_(decimal_mark) {
  for (std::size_t i = 0; i < feature.categories.size(); ++i) {
    const auto add = [&](Index& index, const std::string& text) {
      if (const auto [entry, is_new] = index.try_emplace(text, i); !is_new) entry->second.reset();
    };
    const Category& category = feature.categories[i];
    if (category.spelling) add(by_spelling_, *category.spelling);
    add(by_key_, category.key);
    if (forgives && !category.key.empty()) add(by_loose_key_, loose_key(category.key));
  }
}

std::optional<std::size_t> CategoryFinder::find(std::string_view cell) const {
  const auto in = [](const Index& index, const std::string& text) {
    const auto found = index.find(text);
    return found == index.end() ? std::nullopt : found->second;
  };
  if (const auto found = in(by_spelling_, std::string(cell))) return found;
  const std::string key = category_of(cell, decimal_mark_);
  if (const auto found = in(by_key_, key)) return found;
  return key.empty() ? in(by_key_, folded(cell)) : in(by_loose_key_, loose_key(key));
}

}  // namespace troupe::csv
