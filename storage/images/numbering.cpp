#include "storage/images/numbering.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/labels.hpp"
#include "storage/csv/cells.hpp"

namespace troupe {
namespace {

using Names = std::vector<std::string>;

bool is_numeric_label(const std::string& label) { return number_in_label(label).has_value(); }

bool is_class_number(double number) { return number >= 0 && number < 0x1p53 && number == std::floor(number); }

/// Notes hold only UTF-8, and a folder's name need not be.
Names as_noted(const Names& names) { return Labels(note_of_classes(names)).classes; }

Numbering standardized(const std::vector<double>& numbers) {
  Numbering numbering{.is_regression = true};
  const auto count = static_cast<double>(numbers.size());
  numbering.mean = std::accumulate(numbers.begin(), numbers.end(), 0.0) / count;
  double squares = 0;
  for (const double number : numbers) squares += (number - numbering.mean) * (number - numbering.mean);
  if (std::ranges::min(numbers) < std::ranges::max(numbers)) numbering.deviation = std::sqrt(squares / count);
  // A last sigmoid or tanh can reach small numbers, but could not once they are standardized.
  const bool are_small = std::ranges::all_of(numbers, [](double number) { return std::abs(number) <= 1; });
  return are_small && numbering.deviation > 0.01 ? Numbering{.is_regression = true} : numbering;
}

/// For a model that learnt numbered classes. Empty unless each folder is named by a number of its own.
Names classes_by_number(const Names& folders) {
  constexpr double most_classes = 1U << 20U;
  Names classes;
  std::set<double> seen;
  for (const std::string& name : folders) {
    const double number = number_in_label(name).value_or(-1);
    if (!is_class_number(number) || number >= most_classes || !seen.insert(number).second) return {};
    const auto index = static_cast<std::size_t>(number);
    while (classes.size() <= index) classes.push_back(fmt::to_string(classes.size()));
    classes[index] = name;
  }
  return classes;
}

/// The model's classes, spelt as the folders are.
Names in_models_order(const ImageListing& listing, const Names& known, bool is_of_a_model) {
  const Names& folders = listing.class_folders;
  const Names noted = as_noted(folders);
  if (noted == known) return folders;
  Names classes = known;
  for (std::size_t i = 0; i < folders.size(); ++i) {
    const auto found = std::ranges::find(known, noted[i]);
    const std::string path = listing.folder / folders[i];
    require(found != known.end() || is_of_a_model, "{}: the training data has no class of that name", path);
    require(found != known.end(),
            "{}: the model has no class of that name; to teach it more classes, put its last layer in model.fresh",
            path);
    classes[found - known.begin()] = folders[i];
  }
  return classes;
}

/// Whether the folders stand for a new task with as many classes. "Dog" for "dog" is a slip, and no new class.
bool are_other_classes(const Names& folders, const Names& known) {
  const auto is_alike = [](const std::string& one, const std::string& other) {
    return csv::folded(one) == csv::folded(other);
  };
  return folders.size() == known.size() && std::ranges::find_first_of(folders, known, is_alike) == folders.end();
}

void require_same_order(const Names& asked, const Names& known) {
  auto place = known.begin();
  for (const std::string& name : asked) {
    place = std::find(place, known.end(), name);
    require(place != known.end(), "classes: the model lacks \"{}\", or has it in another place", name);
  }
}

}  // namespace

Numbering Numbering::of(const ImageListing& listing, const ImageOptions& options, ImageUse use) {
  if (listing.labels == ImageListing::Labels::none) return {};
  const bool has_folders = listing.labels == ImageListing::Labels::folders;
  const Names& folders = options.classes.empty() ? listing.class_folders : options.classes;
  // Two names are the numbers 0 and 1, whichever comes first. More would get an order that means nothing.
  const bool is_pair = has_folders && folders.size() == 2 && std::ranges::none_of(folders, is_numeric_label);
  if (!options.regression || is_pair) return {.classes = has_folders ? folders : Names()};
  const Numbering plain{.is_regression = true};
  return use == ImageUse::training && options.standardize_label ? standardized(plain.targets(listing)) : plain;
}

Numbering Numbering::for_model(const ImageListing& listing, const ImageOptions& options, ImageUse use,
                               const Notes& model, const std::function<Numbering()>& own) {
  if (listing.labels == ImageListing::Labels::none || model.empty() || model.contains(new_labels_note)) return own();
  const bool has_folders = listing.labels == ImageListing::Labels::folders;
  const Labels known(model);
  const bool is_of_a_model = is_described(model) || is_from_0_1(model);
  if (model.contains(begun_by_0_1_note)) {
    if (has_folders && !known.classes.empty()) return {.classes = in_models_order(listing, known.classes, true)};
    return of(listing, {.classes = options.classes}, use);
  }
  if (model.contains("scale")) return {.is_regression = true, .mean = known.mean, .deviation = known.deviation};
  if (!has_folders || known.classes.empty() || use == ImageUse::training) {
    Numbering chosen = own();
    // The model's outputs have no scale, so its targets get none.
    if (chosen.is_regression) return {.is_regression = true};
    if (!has_folders) return chosen;
    if (known.classes.empty()) {
      const bool learnt_numbers = use == ImageUse::scoring && model.contains(data_note) && options.classes.empty();
      Names numbered = learnt_numbers ? classes_by_number(listing.class_folders) : Names();
      return numbered.empty() ? chosen : Numbering{.classes = std::move(numbered)};
    }
    if (are_other_classes(as_noted(listing.class_folders), known.classes)) return chosen;
  }
  Numbering numbering{.classes = in_models_order(listing, known.classes, is_of_a_model)};
  require_same_order(as_noted(options.classes), known.classes);
  return numbering;
}

std::vector<double> Numbering::targets(const ImageListing& listing) const {
  if (listing.labels == ImageListing::Labels::none) return {};
  std::map<std::string, double> of_folder;
  for (const std::string& name : listing.class_folders) {
    const auto found = std::ranges::find(classes, name);
    require(is_regression ? is_numeric_label(name) : found != classes.end(), "{}: {}", (listing.folder / name).string(),
            is_regression ? "in a regression, as under mse, a folder's name must be the number to learn"
                          : "the training data has no class of that name");
    of_folder[name] = is_regression ? number_in_label(name).value_or(0) : static_cast<double>(found - classes.begin());
  }
  std::vector<double> all;
  all.reserve(listing.entries.size());
  for (const auto& [name, label] : listing.entries) {
    const double number = of_folder.empty() ? number_in_label(label).value_or(0) : of_folder.at(label);
    if (!is_regression && !is_class_number(number))
      reject("{}: its label {} is not a class's number; to learn it as a number, use the loss mse or set regression",
             (listing.folder / name).string(), label);
    all.push_back((number - mean) / deviation);
  }
  return all;
}

Notes Numbering::notes() const {
  if (is_regression) return note_of_scale(mean, deviation);
  return classes.empty() ? Notes() : note_of_classes(classes);
}

}  // namespace troupe
