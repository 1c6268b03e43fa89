#include "storage/csv/split.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <unordered_map>

#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"
#include "core/range.hpp"
#include "core/threads.hpp"
#include "storage/csv/cells.hpp"
#include "troupe/random.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t remembered_rows = 256;
constexpr std::size_t remembered_files = 8;
constexpr double hash_range = 0x1p32;

/// For each row, a number that another spelling of its value does not change.
class Keys {
 public:
  Keys(const Values& values, const Feature& feature, char decimal_mark) : values_(values), kind_(feature.kind) {
    for (const std::string_view text : values.texts)
      of_text_.push_back(Hash().add(loose_key(category_of(text, decimal_mark))).value());
  }

  std::uint64_t operator[](std::size_t row) const {
    if (!of_text_.empty()) return of_text_[values_.text_of_row[row]];
    const double number = values_.numbers[row];
    // Programs save different numbers of digits, but seldom fewer than a float has.
    const double rounded = kind_ == Kind::number ? static_cast<float>(number) : std::floor(number);
    return std::isnan(number) ? 1 : std::bit_cast<std::uint64_t>(rounded + 0.0);
  }

 private:
  const Values& values_;
  Kind kind_;
  std::vector<std::uint64_t> of_text_;
};

std::uint64_t mixed(std::uint64_t hash, std::uint64_t key) { return Random(hash).fork(key)(); }

/// Whether the columns allow so few rows that most must recur, or one row is a large part of the table.
bool has_few_possible_rows(const Table& table, const std::vector<std::uint64_t>& hashes) {
  constexpr std::size_t few_numbers = 20;
  const auto rows = static_cast<double>(hashes.size());
  double possible = 1;
  for (const Values& values : table.features) {
    std::set<double> numbers;
    for (std::size_t row = 0; row < values.numbers.size() && numbers.size() <= few_numbers; ++row)
      numbers.insert(std::isnan(values.numbers[row]) ? INFINITY : values.numbers[row]);
    possible *= numbers.size() > few_numbers
                    ? rows
                    : static_cast<double>(std::max<std::size_t>(1, numbers.size() + values.texts.size()));
  }
  if (2 * possible <= rows) return true;
  const std::size_t many = std::max<std::size_t>(20, hashes.size() / 20);
  // Only a hash whose low bits are common can be common itself.
  std::vector<std::size_t> counts(1024);
  for (const std::uint64_t hash : hashes) ++counts[hash % counts.size()];
  std::vector<std::uint64_t> sorted;
  std::ranges::copy_if(hashes, std::back_inserter(sorted),
                       [&](std::uint64_t hash) { return counts[hash % counts.size()] > many; });
  std::ranges::sort(sorted);
  for (std::size_t i = many; i < sorted.size(); ++i) {
    if (sorted[i] == sorted[i - many]) return true;
  }
  return false;
}

std::vector<std::uint32_t> hashes_of(const Table& table, const Coding& coding, Split& split, bool is_new) {
  std::vector<std::uint64_t> hashes(table.rows.size(), split.seed);
  std::vector<Keys> columns;
  for (std::size_t i = 0; i < table.features.size(); ++i) {
    if (coding.features[i].kind != Kind::constant)
      columns.emplace_back(table.features[i], coding.features[i], coding.decimal_mark);
  }
  const std::size_t parts = (hashes.size() / 4096) + 1;
  for_each_on_all_cores(parts, table.sheet.size(), [&](std::size_t part) {
    const Range rows = Range{0, hashes.size()}.part(part, parts);
    for (const Keys& keys : columns) {
      for (std::size_t row = rows.begin; row < rows.end; ++row) hashes[row] = mixed(hashes[row], keys[row]);
    }
  });
  if (is_new) split.spreads_copies = has_few_possible_rows(table, hashes);
  if (split.spreads_copies) {
    // Copies are counted for each label, so that the order of the rows does not matter.
    const Keys labels(*table.label, coding.label, coding.decimal_mark);
    std::unordered_map<std::uint64_t, std::uint64_t> copies;
    for (std::size_t row = 0; row < hashes.size(); ++row) {
      const std::uint64_t labelled = mixed(hashes[row], labels[row]);
      hashes[row] = mixed(labelled, copies[labelled]++);
    }
  }
  std::vector<std::uint32_t> shortened(hashes.size());
  std::ranges::transform(hashes, shortened.begin(),
                         [](std::uint64_t hash) { return static_cast<std::uint32_t>(hash >> 32U); });
  return shortened;
}

std::vector<std::uint32_t> sorted_distinct(const std::vector<std::uint32_t>& hashes) {
  // Hashes are spread evenly, so their top bits cut them into parts that can be sorted apart.
  std::vector<std::vector<std::uint32_t>> parts(256);
  for (const std::uint32_t hash : hashes) parts[hash >> 24U].push_back(hash);
  for_each_on_all_cores(parts.size(), 8 * hashes.size(), [&](std::size_t part) { std::ranges::sort(parts[part]); });
  std::vector<std::uint32_t> distinct;
  distinct.reserve(hashes.size());
  for (const std::vector<std::uint32_t>& part : parts) std::ranges::unique_copy(part, std::back_inserter(distinct));
  return distinct;
}

[[noreturn]] void refuse_too_few(const Sheet& sheet, double share) {
  sheet.refuse(fmt::format("its {} rows are too few for a validation_share of {}", sheet.rows(), share));
}

/// `distinct` is sorted. In a small file, chance may leave a side empty, and the cut then moves.
double usable_cut(const Sheet& sheet, const std::vector<std::uint32_t>& distinct, double share, double cut) {
  if (share == 0 || (distinct.front() < cut * hash_range && distinct.back() >= cut * hash_range)) return cut;
  const auto count = static_cast<std::size_t>(std::llround(share * static_cast<double>(distinct.size())));
  if (count == 0 || count == distinct.size()) refuse_too_few(sheet, share);
  return distinct[count] / hash_range;
}

/// Both are sorted. A few equal rows may turn up in any two files.
bool overlaps(std::span<const std::uint32_t> held_out, std::span<const std::uint32_t> trained) {
  if (held_out.empty() || trained.empty()) return false;
  const std::uint32_t last = std::min(held_out.back(), trained.back());
  const auto up_to_last = [&](std::span<const std::uint32_t> all) {
    return std::ranges::upper_bound(all, last) - all.begin();
  };
  const auto common =
      std::ranges::count_if(trained, [&](std::uint32_t hash) { return std::ranges::binary_search(held_out, hash); });
  const auto from_first = held_out.end() - std::ranges::lower_bound(held_out, trained.front());
  const auto held_out_in_range = up_to_last(held_out) + from_first - std::ssize(held_out);
  return common > 0 && 4 * common >= std::min(held_out_in_range, up_to_last(trained));
}

}  // namespace

std::optional<Split> Split::from(const Notes& notes) {
  if (!notes.contains(split_note)) return std::nullopt;
  try {
    const Json json = parse_json(notes.at(split_note));
    require(json.at("version") == 1, "the weights' CSV split is from a later version of Troupe");
    Split split{.seed = json.at("seed"),
                .share = json.at("share"),
                .cut = json.at("cut"),
                .spreads_copies = json.at("spreads_copies")};
    json.at("trained").get_to(split.trained);
    require(split.share >= 0 && split.share < 1 && std::ranges::all_of(split.trained, std::ranges::is_sorted),
            "the weights' CSV split is damaged");
    return split;
  } catch (const Json::exception& error) {
    reject("the weights' CSV split is damaged: {}", error.what());
  }
}

std::string Split::note() const {
  return to_line({{"version", 1},
                  {"seed", seed},
                  {"share", share},
                  {"cut", cut},
                  {"spreads_copies", spreads_copies},
                  {"trained", trained}});
}

Sides split_by_contents(const Table& table, const Coding& coding, double share, Split& split, bool is_new,
                        bool is_trained_on) {
  const std::vector<std::uint32_t> hashes = hashes_of(table, coding, split, is_new);
  const std::vector<std::uint32_t> distinct = sorted_distinct(hashes);
  const double cut = usable_cut(table.sheet, distinct, share, share == split.share && !is_new ? split.cut : share);
  const auto is_held_out = [&](std::uint32_t hash) { return hash < cut * hash_range; };
  const auto first_trained = std::ranges::partition_point(distinct, is_held_out);
  for (const std::vector<std::uint32_t>& trained : split.trained) {
    if (!overlaps({distinct.begin(), first_trained}, trained)) continue;
    table.sheet.refuse(
        fmt::format("a validation_share of {} would score rows that the model was trained on, since it held out {}",
                    share, split.share > 0 ? fmt::format("a share of {}", split.share) : "none"));
  }
  split.share = share;
  split.cut = cut;
  const std::vector lowest(first_trained,
                           first_trained + std::min<std::ptrdiff_t>(remembered_rows, distinct.end() - first_trained));
  if (is_trained_on && std::ranges::count(split.trained, lowest) == 0) split.trained.push_back(lowest);
  if (split.trained.size() > remembered_files) split.trained.erase(split.trained.begin());

  Sides sides;
  sides.training.reserve(hashes.size());
  for (std::size_t row = 0; row < hashes.size(); ++row)
    (is_held_out(hashes[row]) ? sides.held_out : sides.training).push_back(row);
  return sides;
}

Sides split_by_position(const Sheet& sheet, double share, std::uint64_t seed) {
  const auto count = static_cast<std::size_t>(std::llround(share * static_cast<double>(sheet.rows())));
  if (share > 0 && (count == 0 || count == sheet.rows())) refuse_too_few(sheet, share);
  Sides sides;
  Random random(seed);
  for (std::size_t row = 0; row < sheet.rows(); ++row)
    (random.below(sheet.rows() - row) < count - sides.held_out.size() ? sides.held_out : sides.training).push_back(row);
  return sides;
}

}  // namespace troupe::csv
