#include "troupe/predictor.hpp"

#include <charconv>
#include <mutex>
#include <numeric>
#include <ranges>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/labels.hpp"
#include "core/tensors.hpp"
#include "models/description.hpp"
#include "models/population/ensemble.hpp"
#include "troupe/job_file.hpp"

namespace troupe {
namespace {

/// Instances of one model, each lent to one call at a time.
class ModelPool {
 public:
  ModelPool(ModelFactory factory, Notes notes) : factory_(std::move(factory)), notes_(std::move(notes)) {
    spec_ = idle_.emplace_back(make())->spec();
  }

  [[nodiscard]] const ModelSpec& spec() const { return spec_; }
  [[nodiscard]] const Notes& notes() const { return notes_; }

  [[nodiscard]] std::unique_ptr<Model> make() const {
    std::unique_ptr<Model> model = factory_();
    require(model != nullptr, "predictor: the model's factory returned null");
    model->prepare_for(notes_);
    return model;
  }

  std::unique_ptr<Model> borrow() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return make();
    }
    std::unique_ptr<Model> model = std::move(idle_.back());
    idle_.pop_back();
    return model;
  }

  void give_back(std::unique_ptr<Model> model) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(model));
  }

 private:
  ModelFactory factory_;
  Notes notes_;
  ModelSpec spec_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Model>> idle_;
};

struct Served {
  /// In the model's order, so that no call has to arrange them.
  Weights weights;
  /// 0 for a single model.
  std::size_t members = 0;
  Labels labels;
  /// Prepared for those weights' notes.
  std::shared_ptr<ModelPool> models;
};

std::vector<float> outputs_of(Model& model, const std::vector<Table>& tables, const Weights& weights,
                              const Batch& batch) {
  std::vector<std::vector<std::uint64_t>> keys(tables.size());
  if (!keys.empty()) model.name_keys(batch, keys);
  std::vector<std::vector<std::uint32_t>> numbers(keys.size());
  std::vector<std::vector<float>> values(keys.size());
  std::vector<Rows> rows;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    numbers[i].resize(keys[i].size());
    std::iota(numbers[i].begin(), numbers[i].end(), 0);
    values[i] = weights.tables()->look_up(tables[i].name, keys[i]);
    rows.push_back({tables[i].width, numbers[i], values[i].data()});
  }
  Pass pass{.weights = weights.values(), .batch = batch, .step = weights.step(), .rows = rows};
  if (batch.size() > 0) model.predict(pass);
  return std::move(pass.outputs);
}

/// A model that throws is not used again.
std::vector<float> outputs_of(const Served& served, const Batch& batch) {
  std::unique_ptr<Model> model = served.models->borrow();
  const std::unique_ptr<Model> ensemble =
      served.members > 0 ? ensemble_of({std::shared_ptr<Model>(), model.get()}, served.members) : nullptr;
  std::vector<float> result =
      outputs_of(ensemble ? *ensemble : *model, served.models->spec().tables, served.weights, batch);
  served.models->give_back(std::move(model));
  return result;
}

std::vector<std::string> answers_of(const Served& served, const Batch& batch) {
  const std::vector<float> all = outputs_of(served, batch);
  const Settings& settings = served.models->spec().settings;
  const std::string loss = settings.contains("loss") ? settings.at("loss") : "";
  std::vector<std::string> lines;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    const std::size_t width = all.size() / batch.size();
    lines.push_back(served.labels.answer(std::span(all).subspan(row * width, width), loss));
  }
  return lines;
}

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

ModelFactory described_model(const Weights& weights) {
  const std::optional<ModelDescription> description = ModelDescription::in(weights.notes());
  require(description && !description->architecture.empty(),
          "predictor: the weights describe no built-in model, so it needs to be given theirs");
  return JobFile::parse("").for_weights(weights).model(description->columns);
}

}  // namespace

class Predictor::Shared {
 public:
  explicit Shared(ModelFactory factory) : factory_(std::move(factory)) {
    require(factory_ != nullptr, "predictor: there is no model");
  }

  void serve(const Weights& weights) {
    require(!weights.values().empty() || weights.tables() != nullptr, "predictor: the weights are empty");
    const Notes& notes = weights.notes();
    const std::shared_ptr<const Served> last = served();
    const bool is_known = last && last->models->notes() == notes;
    const auto models = is_known ? last->models : std::make_shared<ModelPool>(factory_, notes);
    const ModelSpec& spec = models->spec();
    const std::size_t members = ensemble_size(weights);
    const Weights in_order =
        arranged(weights, members > 0 ? ensemble_of(models->make(), members)->spec().tensors : spec.tensors);
    require_same_tables(weights, spec.tables);
    if (!is_known) require_saved_model(spec, notes, Purpose::serving);
    auto next = std::make_shared<const Served>(Served{in_order, members, Labels(notes), models});
    const std::scoped_lock lock(mutex_);
    served_.swap(next);
  }

  [[nodiscard]] std::shared_ptr<const Served> served() const {
    const std::scoped_lock lock(mutex_);
    return served_;
  }

 private:
  ModelFactory factory_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Served> served_;
};

Predictor::Predictor(const Weights& weights) : Predictor(described_model(weights), weights) {}

Predictor::Predictor(ModelFactory model, const Weights& weights) : shared_(std::make_shared<Shared>(std::move(model))) {
  swap_in(weights);
}

Data Predictor::read(const std::filesystem::path& inputs) const {
  return JobFile::parse("").read_inputs(inputs, weights().notes());
}

void Predictor::swap_in(const Weights& weights) { shared_->serve(weights); }

Weights Predictor::weights() const { return shared_->served()->weights; }

std::vector<float> Predictor::outputs(const Batch& batch) const { return outputs_of(*shared_->served(), batch); }

std::vector<std::string> Predictor::answers(const Batch& batch) const { return answers_of(*shared_->served(), batch); }

std::vector<std::string> Predictor::answers(std::string_view rows, const CsvLayout& layout) const {
  const std::shared_ptr<const Served> served = shared_->served();
  return answers_of(*served, parse_csv_inputs(rows, served->weights.notes(), layout));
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
