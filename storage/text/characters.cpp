#include "storage/text/characters.hpp"

#include <uninorm.h>
#include <unistr.h>

#include <algorithm>
#include <cstdlib>

#include "core/characters.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"
#include "core/labels.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"
#include "core/text.hpp"
#include "storage/input_file.hpp"

namespace troupe {
namespace {

constexpr std::size_t code_points = 0x110000;
using Alphabet = std::vector<std::string>;

std::string text_in(const std::filesystem::path& path) {
  InputFile file(path);
  std::string text;
  for (std::string more; !(more = file.read_at_most(1U << 24U)).empty(); text += more)
    require_memory(path.string(), 5 * static_cast<double>(text.size() + more.size()));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.find('\0') != std::string::npos)
    file.refuse("it is UTF-16, or no text; save it as UTF-8");
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return composed(std::move(text));
}

/// Calls `visit(code point, its bytes)`.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (std::size_t at = 0; at < text.size();) {
    try {
      ucs4_t letter = 0;
      const int size = u8_mbtoucr(&letter, reinterpret_cast<const std::uint8_t*>(&text[at]), text.size() - at);
      require(size > 0, "it is not UTF-8");
      visit(letter, text.substr(at, static_cast<std::size_t>(size)));
      at += static_cast<std::size_t>(size);
    } catch (const InputError& error) {
      reject("line {}: {}", 1 + std::ranges::count(text.substr(0, at), '\n'), error.what());
    }
  }
}

template <class Read>
auto naming_the_file(const std::filesystem::path& file, const Read& read) {
  const std::string text = text_in(file);
  try {
    return read(text);
  } catch (const InputError& error) {
    reject("{}: {}", file.string(), error.what());
  }
}

Alphabet alphabet_of(const std::vector<std::filesystem::path>& files) {
  std::vector<bool> is_seen(code_points);
  Alphabet alphabet;
  for (const std::filesystem::path& file : files) {
    naming_the_file(file, [&](std::string_view text) {
      for_each_character(text, [&](ucs4_t letter, std::string_view bytes) {
        if (!is_seen[letter]) alphabet.emplace_back(bytes);
        is_seen[letter] = true;
      });
    });
  }
  // UTF-8 sorts as its code points do.
  std::ranges::sort(alphabet);
  return alphabet;
}

class Windows final : public DataSource {
 public:
  struct Text {
    std::filesystem::path file;
    TextOptions options;
    Alphabet alphabet;
    std::vector<std::uint32_t> numbers;
  };

  Windows(std::shared_ptr<const Text> text, Range own, bool has_targets)
      : text_(std::move(text)),
        is_held_out_(own.begin > 0),
        numbers_(own.of(std::span(text_->numbers))),
        context_(text_->options.context),
        reach_(context_ + (has_targets ? 1 : 0)) {
    require(numbers_.size() >= reach_, "{}: {} has {}, but a sample needs {}", text_->file.string(),
            is_held_out_ ? "its share for validation" : "it", counted(numbers_.size(), "character"), reach_);
  }

  [[nodiscard]] Schema schema() const override {
    Schema schema = {{"input", ColumnType::integer, {context_}, text_->alphabet.size()}};
    if (reach_ > context_) schema.push_back({"target", ColumnType::integer, {context_}, text_->alphabet.size()});
    return schema;
  }
  [[nodiscard]] std::uint64_t size() const override { return ((numbers_.size() - reach_) / context_) + 1; }

  void read(const Selection& selection, Batch& batch) const override {
    for (std::size_t row = 0; row < selection.indices.size(); ++row) {
      require(selection.indices[row] < size(), "text: there is no sample {}", selection.indices[row]);
      std::size_t first = selection.indices[row] * context_;
      // So a model meets each character at every place of its context.
      if (selection.training)
        first += selection.random(row).below(std::min(context_, numbers_.size() - reach_ - first + 1));
      std::copy_n(&numbers_[first], context_, &batch.integers("input")[row * context_]);
      if (reach_ > context_) std::copy_n(&numbers_[first + 1], context_, &batch.integers("target")[row * context_]);
    }
  }

  [[nodiscard]] std::uint64_t fingerprint() const override { return Hash().add(numbers_).value(); }
  [[nodiscard]] Notes notes() const override {
    Notes notes = note_of_classes(text_->alphabet);
    notes[data_note] = to_line({{"format", "text"}, {"context", context_}});
    return notes;
  }
  [[nodiscard]] std::vector<std::string> remarks() const override {
    return {fmt::format("the text has {}, of {} kinds", counted(numbers_.size(), "character"), text_->alphabet.size())};
  }

  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    const Alphabet wanted = Labels(model).classes;
    if (wanted.empty() || wanted == text_->alphabet || model.contains(new_labels_note)) return nullptr;
    TextOptions options = text_->options;
    options.like = model;
    const TextData data = read_text(text_->file, options);
    return is_held_out_ ? data.held_out : data.samples;
  }

 private:
  std::shared_ptr<const Text> text_;
  bool is_held_out_;
  std::span<const std::uint32_t> numbers_;
  std::size_t context_;
  /// The characters that a sample covers.
  std::size_t reach_;
};

Windows::Text numbered(const std::filesystem::path& file, const TextOptions& options) {
  require(options.context > 0 && options.context <= 1U << 24U, "text: context must be from 1 to 16777216");
  Alphabet alphabet = options.like.contains(new_labels_note) ? Alphabet() : Labels(options.like).classes;
  std::vector files = options.other_files;
  files.push_back(file);
  if (alphabet.empty()) alphabet = alphabet_of(files);
  return {file, options, alphabet,
          naming_the_file(file, [&](std::string_view text) { return number_characters(text, alphabet); })};
}

}  // namespace

std::string composed(std::string text) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  if (std::ranges::all_of(text, is_ascii) || u8_check(bytes, text.size()) != nullptr) return text;
  std::size_t size = 0;
  const std::unique_ptr<std::uint8_t, decltype(&std::free)> result(
      u8_normalize(UNINORM_NFC, bytes, text.size(), nullptr, &size), &std::free);
  if (!result) throw std::bad_alloc();
  return {reinterpret_cast<const char*>(result.get()), size};
}

std::vector<std::uint32_t> number_characters(std::string_view text, const Alphabet& alphabet) {
  constexpr std::uint32_t unknown = UINT32_MAX;
  std::vector<std::uint32_t> numbers_of(code_points, unknown);
  for (std::uint32_t i = 0; i < alphabet.size(); ++i) {
    for_each_character(alphabet[i], [&](ucs4_t letter, std::string_view bytes) {
      require(bytes == alphabet[i], "the model was not trained on text");
      numbers_of[letter] = i;
    });
  }
  std::vector<std::uint32_t> numbers;
  numbers.reserve(text.size());
  for_each_character(text, [&](ucs4_t letter, std::string_view bytes) {
    if (numbers_of[letter] == unknown)
      reject("the model's alphabet lacks the character {} (U+{:04X})", to_line(bytes), letter);
    numbers.push_back(numbers_of[letter]);
  });
  return numbers;
}

TextData read_text(const std::filesystem::path& file, const TextOptions& options) {
  require(options.validation_share >= 0 && options.validation_share < 1,
          "text: validation_share must be at least 0 and below 1");
  const auto text = std::make_shared<const Windows::Text>(numbered(file, options));
  const std::size_t all = text->numbers.size();
  const auto cut = static_cast<std::size_t>((1 - options.validation_share) * static_cast<double>(all));
  const Data samples = std::make_shared<Windows>(text, Range{0, cut}, true);
  return {samples, options.validation_share > 0 ? std::make_shared<Windows>(text, Range{cut, all}, true) : nullptr,
          text->alphabet.size()};
}

Data read_text_inputs(const std::filesystem::path& file, std::size_t context, const Notes& model) {
  Windows::Text text = numbered(file, {.context = context, .like = model});
  const Range all{0, text.numbers.size()};
  text.options.context = std::clamp<std::size_t>(all.size(), 1, context);
  return std::make_shared<Windows>(std::make_shared<const Windows::Text>(std::move(text)), all, false);
}

}  // namespace troupe
