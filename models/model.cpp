#include "troupe/model.hpp"

#include <numeric>

#include "core/tensors.hpp"
#include "models/population/ensemble.hpp"
#include "troupe/cuda.hpp"
#include "troupe/error.hpp"

namespace troupe {

double Model::score(Pass& pass) {
  std::vector<float> unused_gradient(pass.weights.size());
  return gradient(pass, unused_gradient);
}

void Model::name_keys(const Batch& /*batch*/, std::span<std::vector<std::uint64_t>> /*keys*/) const {
  throw InputError("name_keys: the model has tables, but does not implement it");
}

void Model::predict(Pass& /*pass*/) { throw InputError("predict: the model does not implement it"); }

double CudaModel::gradient(Pass& /*pass*/, std::span<float> /*gradient*/) {
  throw InputError("the model runs only on a GPU: set the runtime's device to \"cuda\"");
}

void CudaModel::update_state(std::span<float> /*weights*/, std::span<const double> /*statistics*/) const {
  throw InputError("the model updates its untrained state only on a GPU, so every node needs a trainer on one");
}

std::vector<float> predict(Model& model, const Weights& weights, const Batch& batch) {
  const ModelSpec spec = model.spec();
  if (const std::size_t size = ensemble_size(weights);
      size > 0 && !spec.tensors.empty() && !spec.tensors[0].name.starts_with("ensemble."))
    return predict(*ensemble_of({std::shared_ptr<Model>(), &model}, size), weights, batch);
  const Weights in_order = arranged(weights, spec.tensors);
  require_same_tables(weights, spec.tables);
  std::vector<std::vector<std::uint64_t>> keys(spec.tables.size());
  if (!keys.empty()) model.name_keys(batch, keys);
  std::vector<std::vector<std::uint32_t>> numbers(keys.size());
  std::vector<std::vector<float>> values(keys.size());
  std::vector<Rows> rows;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    numbers[i].resize(keys[i].size());
    std::iota(numbers[i].begin(), numbers[i].end(), 0);
    values[i] = weights.tables()->look_up(spec.tables[i].name, keys[i]);
    rows.push_back({spec.tables[i].width, numbers[i], values[i].data()});
  }
  Pass pass{.weights = in_order.values(), .batch = batch, .step = weights.step(), .rows = rows};
  if (batch.size() > 0) model.predict(pass);
  return std::move(pass.outputs);
}

}  // namespace troupe
