#include "storage/csv/splitter.hpp"

#include <csv.h>
#include <unistr.h>

#include <algorithm>

#include "core/check.hpp"
#include "core/threads.hpp"
#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t most_columns = 100'000;
constexpr std::size_t most_line_bytes = 16U << 20U;
constexpr std::size_t bytes_in_a_chunk = 1U << 19U;

/// Text that was pasted from a page has no-break spaces, which look like any other.
void append_tidied(std::string_view cell, std::string& text) {
  const auto is_visible_ascii = [](char byte) { return static_cast<signed char>(byte) > ' '; };
  if (std::ranges::all_of(cell, is_visible_ascii)) return void(text += cell);
  const std::size_t start = text.size();
  for (std::size_t at = 0; (at = cell.find("\u00a0")) != std::string_view::npos; cell.remove_prefix(at + 2))
    text.append(cell.substr(0, at)).push_back(' ');
  text += cell;
  text.erase(start, text.find_first_not_of(" \t", start) - start);
  while (text.size() > start && (text.back() == ' ' || text.back() == '\t')) text.pop_back();
}

/// Feeds libcsv line by line, to learn where each row begins.
class Splitter {
 public:
  Splitter(char separator, const std::string& source) : separator_(separator), source_(source) {
    csv_init(&parser_, CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser_, static_cast<unsigned char>(separator));
    csv_set_blk_size(&parser_, 1U << 16U);
  }
  Splitter(const Splitter&) = delete;
  Splitter& operator=(const Splitter&) = delete;
  ~Splitter() { csv_free(&parser_); }

  void add_lines(std::string_view text, std::size_t most = SIZE_MAX) {
    if (block_->text.empty() && most == SIZE_MAX) block_->text.reserve(text.size());
    for (; most > 0 && !text.empty(); --most) add(take_line(text));
  }

  /// Whether the last line left a quote open, or had no end.
  [[nodiscard]] bool is_inside_row() const { return row_bytes_ > 0; }
  [[nodiscard]] std::uint32_t last_line() const { return line_; }

  /// Says how many lines come before the first.
  void count_from(std::uint32_t lines_before) {
    line_ += lines_before;
    row_line_ += lines_before;
    for (std::uint32_t& line : cells_.lines) line += lines_before;
  }

  /// Returns false if a quote is still open.
  bool finish() {
    csv_set_opts(&parser_, CSV_STRICT | CSV_STRICT_FINI | CSV_EMPTY_IS_NULL);
    return csv_fini(&parser_, end_cell, end_row, this) == 0;
  }

  [[nodiscard]] std::size_t rows() const { return cells_.rows.size(); }

  void move_to(Cells& all) {
    for (const auto [next_row, is_blank_line] : cells_.empty_rows)
      all.empty_rows.push_back({static_cast<std::uint32_t>(all.rows.size() + next_row), is_blank_line});
    all.rows.insert(all.rows.end(), cells_.rows.begin(), cells_.rows.end());
    all.lines.insert(all.lines.end(), cells_.lines.begin(), cells_.lines.end());
    all.blocks.push_back(std::move(block_));
  }

  [[noreturn]] void refuse(std::string_view cause) const { reject("{}:{}: {}", source_, row_line_, cause); }

 private:
  void add(std::string_view line) {
    ++line_;
    if (row_bytes_ == 0 && line.find_first_not_of(" \r\n") == std::string_view::npos) return add_empty_row(true);
    if (row_bytes_ == 0) row_line_ = line_;
    row_bytes_ += line.size();
    if (row_bytes_ > most_line_bytes) refuse("a row can have at most 16 MiB; is a quote left open?");
    if (line.find('\0') != std::string_view::npos ||
        u8_check(reinterpret_cast<const std::uint8_t*>(line.data()), line.size()) != nullptr)
      refuse("this is not UTF-8 text; save the file as \"CSV UTF-8\"");
    if (csv_parse(&parser_, line.data(), line.size(), end_cell, end_row, this) != line.size()) throw std::bad_alloc();
    if (is_too_wide_) refuse("a row can have at most 100,000 columns");
  }

  void add_empty_row(bool is_blank_line) {
    cells_.empty_rows.push_back({static_cast<std::uint32_t>(cells_.rows.size()), is_blank_line});
  }

  static void end_cell(void* text, std::size_t size, void* splitter) {
    Splitter& self = *static_cast<Splitter*>(splitter);
    // Spaces may pad the columns.
    if (text == nullptr && self.separator_ == ' ') return;
    CellBlock& block = *self.block_;
    self.is_too_wide_ |= block.decimals.size() - self.first_cell_ >= most_columns;
    const std::string_view cell(static_cast<const char*>(text), size);
    const std::optional<std::size_t> decimals = decimals_of_plain(cell);
    decimals ? void(block.text += cell) : append_tidied(cell, block.text);
    block.decimals.push_back(static_cast<std::uint8_t>(decimals.value_or(CellBlock::not_plain)));
    block.bounds.push_back(static_cast<std::uint32_t>(block.text.size()));
  }

  static void end_row(int /*terminator*/, void* splitter) {
    Splitter& self = *static_cast<Splitter*>(splitter);
    CellBlock& block = *self.block_;
    self.row_bytes_ = 0;
    const auto width = static_cast<std::uint32_t>(block.decimals.size() - self.first_cell_);
    if (block.bounds[self.first_cell_] == block.text.size()) {
      if (width > 0) self.add_empty_row(false);
      block.bounds.resize(self.first_cell_ + 1);
      block.decimals.resize(self.first_cell_);
      return;
    }
    self.cells_.rows.push_back({&block, self.first_cell_, width});
    self.cells_.lines.push_back(self.row_line_);
    self.first_cell_ += width;
  }

  char separator_;
  const std::string& source_;
  csv_parser parser_{};
  std::unique_ptr<CellBlock> block_ = std::make_unique<CellBlock>();
  Cells cells_;
  /// Of the row that is being read.
  std::uint32_t first_cell_ = 0;
  std::uint32_t row_line_ = 0;
  std::size_t row_bytes_ = 0;
  std::uint32_t line_ = 0;
  bool is_too_wide_ = false;
};

/// Each ends with a line. There is at least one.
std::vector<std::string_view> chunks_of(std::string_view text) {
  std::vector<std::string_view> chunks;
  while (chunks.empty() || !text.empty()) {
    chunks.push_back(text.substr(0, std::min(text.find('\n', bytes_in_a_chunk), text.size()) + 1));
    text.remove_prefix(chunks.back().size());
  }
  return chunks;
}

}  // namespace

std::string_view take_line(std::string_view& text) {
  const auto* end = std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  const std::size_t size = end - text.begin();
  const std::string_view all = text;
  text.remove_prefix(size);
  take(text, {"\r\r\n", "\r\n", "\r", "\n"});
  return all.substr(0, all.size() - text.size());
}

// Each chunk is split as if a row began with it. Where that turns out wrong, the chunk before goes on into it.
Cells split_cells(std::string_view text, char separator, const std::string& source, std::uint32_t lines_before) {
  const std::vector<std::string_view> chunks = chunks_of(text);
  std::vector<std::unique_ptr<Splitter>> guesses(chunks.size());
  for_each_on_all_cores(chunks.size(), text.size(), [&](std::size_t chunk) {
    try {
      (guesses[chunk] = std::make_unique<Splitter>(separator, source))->add_lines(chunks[chunk]);
    } catch (const InputError&) {
      // If the error is real, it comes again below, with the right line.
      guesses[chunk].reset();
    }
  });
  Cells all;
  std::size_t rows = 1;
  for (const auto& guess : guesses) rows += guess ? guess->rows() : 0;
  all.rows.reserve(rows);
  all.lines.reserve(rows);
  std::unique_ptr<Splitter> current;
  for (std::size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    if (current && current->is_inside_row()) {
      guesses[chunk].reset();
      current->add_lines(chunks[chunk]);
      continue;
    }
    if (current) {
      lines_before = current->last_line();
      current->move_to(all);
    }
    const bool is_split = guesses[chunk] != nullptr;
    current = is_split ? std::move(guesses[chunk]) : std::make_unique<Splitter>(separator, source);
    current->count_from(lines_before);
    if (!is_split) current->add_lines(chunks[chunk]);
  }
  if (!current->finish()) current->refuse("a quote in this row is never closed");
  current->move_to(all);
  return all;
}

Cells split_first_lines(std::string_view text, char separator, const std::string& source, std::size_t lines) {
  Splitter splitter(separator, source);
  splitter.add_lines(text, lines);
  splitter.finish();
  Cells cells;
  splitter.move_to(cells);
  return cells;
}

}  // namespace troupe::csv
