#pragma once

// Holds out rows for validation, so that no later run scores a row that the model was trained on.

#include "storage/csv/values.hpp"

namespace troupe::csv {

inline constexpr const char* split_note = "csv_split";

/// The numbers of a table's rows on each side, in the file's order.
struct Sides {
  std::vector<std::size_t> training;
  std::vector<std::size_t> held_out;
};

/// How rows are held out. A model keeps it in a note.
struct Split {
  /// Nothing if the notes have none. Throws InputError if it is damaged.
  static std::optional<Split> from(const Notes& notes);
  [[nodiscard]] std::string note() const;

  std::uint64_t seed = 0;
  double share = 0;
  /// A row is held out if its hash, from 0 to 1, is below this. It is `share`, unless that left a side empty.
  double cut = 0;
  /// In a table with few possible rows, equal rows are no duplicates: each copy gets a hash of its own.
  bool spreads_copies = false;
  /// For each of the last files that the model was trained on, the lowest hashes of its training rows. A larger
  /// share would hold those out first, so they tell such a file from a new one.
  std::vector<std::vector<std::uint32_t>> trained{};
};

/// Splits by the inputs' values, and updates `split` for this share. `is_new` says that no model has it yet, and
/// `is_trained_on` that the model will learn from these rows. Refuses to hold out rows that it has learnt from.
Sides split_by_contents(const Table& table, const Coding& coding, double share, Split& split, bool is_new,
                        bool is_trained_on);

/// As Troupe 0.1 did, for the models that it trained.
Sides split_by_position(const Sheet& sheet, double share, std::uint64_t seed);

}  // namespace troupe::csv
