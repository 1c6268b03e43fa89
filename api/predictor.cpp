#include "troupe/predictor.hpp"

#include <charconv>
#include <mutex>
#include <ranges>

#include "api/described_model.hpp"
#include "api/served_model.hpp"
#include "core/check.hpp"
#include "troupe/job_file.hpp"

namespace troupe {
namespace {

/// Signed numbers, and a sign alone, are not.
bool is_formula(std::string_view cell) {
  if (cell.starts_with('=') || cell.starts_with('@')) return true;
  if (!cell.starts_with('+') && !cell.starts_with('-')) return false;
  for (const auto part : std::views::split(cell, ' ')) {
    std::string_view word(part.begin(), part.end());
    if (word.starts_with('+') || word.starts_with('-')) word.remove_prefix(1);
    double number = 0;
    if (std::from_chars(word.begin(), word.end(), number).ptr != word.end()) return true;
  }
  return false;
}

}  // namespace

/// Calls read the current version without a lock. One that has been replaced is freed by a later swap, once no call
/// reads it.
class Predictor::Shared {
 public:
  struct Version {
    std::atomic<std::size_t> readers = 0;
    std::unique_ptr<const ServedModel> model;
  };
  using Reading = std::unique_ptr<Version, void (*)(Version*)>;

  Shared(ModelFactory factory, PredictorOptions options) : factory_(std::move(factory)), options_(options) {
    require(factory_ != nullptr, "predictor: there is no model");
    require(options.threads >= 1 && options.threads <= 4096, "predictor: threads must be from 1 to 4096");
  }

  void serve(const Weights& weights) {
    require(!weights.values().empty() || weights.tables() != nullptr || !weights.notes().empty(),
            "predictor: the weights are empty");
    const std::scoped_lock lock(mutex_);
    const Version* last = current_;
    const bool is_known = last != nullptr && last->model->models()->notes() == weights.notes();
    auto next = std::make_unique<const ServedModel>(
        is_known ? last->model->models() : std::make_shared<ModelPool>(factory_, weights.notes()), weights,
        is_known ? 0 : options_.threads);
    const auto is_idle = [&](const Version& each) { return &each != current_ && each.readers == 0; };
    Version* idle = versions_.find(is_idle);
    Version& own = idle != nullptr ? *idle : versions_.add();
    own.model = std::move(next);
    current_ = &own;
    while (Version* old = versions_.find([&](const Version& each) { return is_idle(each) && each.model; }))
      old->model.reset();
  }

  [[nodiscard]] Reading read() const {
    for (;;) {
      Reading reading(current_, [](Version* own) { --own->readers; });
      ++reading->readers;
      // A swap may have freed it just before it was counted.
      if (reading.get() == current_) return reading;
    }
  }

 private:
  ModelFactory factory_;
  PredictorOptions options_;
  /// Only between swaps.
  std::mutex mutex_;
  AppendOnly<Version> versions_;
  std::atomic<Version*> current_ = nullptr;
};

Predictor::Predictor(const Weights& weights, PredictorOptions options)
    : Predictor(described_model(weights, "predictor"), weights, options) {}

Predictor::Predictor(ModelFactory model, const Weights& weights, PredictorOptions options)
    : shared_(std::make_shared<Shared>(std::move(model), options)) {
  swap_in(weights);
}

Data Predictor::read(const std::filesystem::path& inputs) const {
  return JobFile::parse("").read_inputs(inputs, weights().notes());
}

void Predictor::swap_in(const Weights& weights) { shared_->serve(weights); }

Weights Predictor::weights() const { return shared_->read()->model->weights(); }

Schema Predictor::columns() const { return shared_->read()->model->models()->columns(); }

std::vector<float> Predictor::outputs(const Batch& batch) const { return shared_->read()->model->outputs(batch); }

void Predictor::outputs(const Batch& batch, std::span<float> into) const {
  shared_->read()->model->outputs(batch, into);
}

std::vector<std::string> Predictor::answers(const Batch& batch) const { return shared_->read()->model->answers(batch); }

std::vector<std::string> Predictor::answers(std::string_view rows, const CsvLayout& layout) const {
  const Shared::Reading version = shared_->read();
  return version->model->answers(parse_csv_inputs(rows, version->model->weights().notes(), layout));
}

std::string without_formulas(std::string_view answer) {
  std::string text;
  // Commas and semicolons begin a new cell, and a reader of CSV takes quotes and spaces away.
  for (bool begins_cell = true; !answer.empty(); answer.remove_prefix(1)) {
    const char letter = answer.front();
    if (begins_cell && is_formula(answer.substr(0, answer.find_first_of(",;")))) text += '\'';
    text += letter;
    begins_cell = letter == ',' || letter == ';' || (begins_cell && (letter == '"' || letter == ' '));
  }
  return text;
}

}  // namespace troupe
