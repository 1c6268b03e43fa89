#include "troupe/predictor.hpp"

#include <mutex>
#include <numeric>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/labels.hpp"
#include "core/tensors.hpp"
#include "models/population/ensemble.hpp"

namespace troupe {
namespace {

struct Served {
  /// In the model's order, so that no call has to arrange them.
  Weights weights;
  /// 0 for a single model.
  std::size_t members = 0;
  Labels labels;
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

}  // namespace

class Predictor::Shared {
 public:
  explicit Shared(ModelFactory factory) : factory_(std::move(factory)) {
    require(factory_ != nullptr, "predictor: there is no model");
    spec_ = idle_.emplace_back(make_model())->spec();
  }

  void serve(const Weights& weights) {
    require(!weights.values().empty() || weights.tables() != nullptr, "predictor: the weights are empty");
    const std::size_t members = ensemble_size(weights);
    const Weights in_order =
        arranged(weights, members > 0 ? ensemble_of(make_model(), members)->spec().tensors : spec_.tensors);
    require_same_tables(weights, spec_.tables);
    auto next = std::make_shared<const Served>(Served{in_order, members, Labels(weights.notes())});
    const std::scoped_lock lock(mutex_);
    served_.swap(next);
  }

  [[nodiscard]] std::shared_ptr<const Served> served() const {
    const std::scoped_lock lock(mutex_);
    return served_;
  }

  /// A model that throws is not used again.
  std::vector<float> outputs(const Served& served, const Batch& batch) {
    std::unique_ptr<Model> model = borrow();
    const std::unique_ptr<Model> ensemble =
        served.members > 0 ? ensemble_of({std::shared_ptr<Model>(), model.get()}, served.members) : nullptr;
    std::vector<float> result = outputs_of(ensemble ? *ensemble : *model, spec_.tables, served.weights, batch);
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(model));
    return result;
  }

  std::vector<std::string> answers(const Served& served, const Batch& batch) {
    const std::vector<float> all = outputs(served, batch);
    const std::string loss = spec_.settings.contains("loss") ? spec_.settings.at("loss") : "";
    std::vector<std::string> lines;
    for (std::size_t row = 0; row < batch.size(); ++row) {
      const std::size_t width = all.size() / batch.size();
      lines.push_back(served.labels.answer(std::span(all).subspan(row * width, width), loss));
    }
    return lines;
  }

 private:
  [[nodiscard]] std::unique_ptr<Model> make_model() const {
    std::unique_ptr<Model> model = factory_();
    require(model != nullptr, "predictor: the model's factory returned null");
    return model;
  }

  std::unique_ptr<Model> borrow() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return make_model();
    }
    std::unique_ptr<Model> model = std::move(idle_.back());
    idle_.pop_back();
    return model;
  }

  ModelFactory factory_;
  ModelSpec spec_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Model>> idle_;
  std::shared_ptr<const Served> served_;
};

Predictor::Predictor(ModelFactory model, const Weights& weights) {
  require(model != nullptr, "predictor: there is no model");
  shared_ = std::make_shared<Shared>([make = std::move(model), notes = notes_of(weights)] {
    std::unique_ptr<Model> made = make();
    if (made) made->prepare_for(notes);
    return made;
  });
  swap_in(weights);
}

void Predictor::swap_in(const Weights& weights) { shared_->serve(weights); }

Weights Predictor::weights() const { return shared_->served()->weights; }

std::vector<float> Predictor::outputs(const Batch& batch) const { return shared_->outputs(*shared_->served(), batch); }

std::vector<std::string> Predictor::answers(const Batch& batch) const {
  return shared_->answers(*shared_->served(), batch);
}

std::vector<std::string> Predictor::answers(std::string_view rows, const CsvLayout& layout) const {
  const std::shared_ptr<const Served> served = shared_->served();
  return shared_->answers(*served, parse_csv_inputs(rows, served->weights.notes(), layout));
}

}  // namespace troupe
