#include "troupe/model.hpp"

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

}  // namespace troupe
