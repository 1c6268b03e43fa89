#include "troupe/predictor.hpp"

#include <mutex>

#include "core/check.hpp"
#include "core/labels.hpp"
#include "core/tensors.hpp"
#include "models/population/ensemble.hpp"

namespace troupe {
namespace {

struct Served {
  /// In the model's order, so that no call has to arrange them.
  Weights weights;
  Labels labels;
};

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
    auto next = std::make_shared<const Served>(Served{in_order, Labels(weights.notes())});
    const std::scoped_lock lock(mutex_);
    served_.swap(next);
  }

  [[nodiscard]] std::shared_ptr<const Served> served() const {
    const std::scoped_lock lock(mutex_);
    return served_;
  }

  /// A model that throws is not used again.
  std::vector<float> outputs(const Weights& weights, const Batch& batch) {
    std::unique_ptr<Model> model = borrow();
    std::vector<float> result = predict(*model, weights, batch);
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(model));
    return result;
  }

  std::vector<std::string> answers(const Served& served, const Batch& batch) {
    const std::vector<float> all = outputs(served.weights, batch);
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

Predictor::Predictor(ModelFactory model, const Weights& weights) : shared_(std::make_shared<Shared>(std::move(model))) {
  swap_in(weights);
}

void Predictor::swap_in(const Weights& weights) { shared_->serve(weights); }

Weights Predictor::weights() const { return shared_->served()->weights; }

std::vector<float> Predictor::outputs(const Batch& batch) const { return shared_->outputs(weights(), batch); }

std::vector<std::string> Predictor::answers(const Batch& batch) const {
  return shared_->answers(*shared_->served(), batch);
}

std::vector<std::string> Predictor::answers(std::string_view rows, const CsvLayout& layout) const {
  const std::shared_ptr<const Served> served = shared_->served();
  return shared_->answers(*served, parse_csv_inputs(rows, served->weights.notes(), layout));
}

}  // namespace troupe
