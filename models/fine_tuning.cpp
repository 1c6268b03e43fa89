#include <fnmatch.h>

#include <algorithm>

#include "core/check.hpp"
#include "core/seeds.hpp"
#include "core/tensors.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

bool matches(const std::string& pattern, const Tensor& tensor) {
  return fnmatch(pattern.c_str(), tensor.name.c_str(), 0) == 0;
}

/// Throws InputError if a pattern matches none of the tensors.
std::function<bool(const Tensor&)> matcher(std::string_view key, const std::vector<std::string>& patterns,
                                           const std::vector<Tensor>& tensors) {
  for (const std::string& pattern : patterns) {
    require(std::ranges::any_of(tensors, [&](const Tensor& tensor) { return matches(pattern, tensor); }),
            "{}: \"{}\" matches no tensor; they have names like \"{}\"", key, pattern,
            tensors.empty() ? "" : tensors.back().name);
  }
  return [&patterns](const Tensor& tensor) {
    return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, tensor); });
  };
}

}  // namespace

ModelFactory frozen(ModelFactory model, std::vector<std::string> patterns) {
  return [model = std::move(model), patterns = std::move(patterns)] {
    std::unique_ptr<Model> made = model();
    auto* graph = dynamic_cast<LayerGraph*>(made.get());
    require(graph != nullptr, "model.frozen: it is only for built-in networks");
    graph->freeze(matcher("model.frozen", patterns, graph->spec().tensors));
    require(std::ranges::any_of(graph->spec().tensors, &Tensor::trained), "model.frozen: it leaves nothing to train");
    return made;
  };
}

Weights with_fresh_tensors(const Weights& given, const ModelFactory& model, const std::vector<std::string>& patterns,
                           std::uint64_t seed) {
  const std::unique_ptr<Model> made = model();
  const std::vector<Tensor> own = made->spec().tensors;
  std::vector<float> first(total_size(own));
  Random random = random_for(seed, Draw::first_weights);
  made->initialize(first, random);
  const Weights fresh(own, std::move(first));
  std::vector<Tensor> all = given.tensors();
  all.insert(all.end(), own.begin(), own.end());
  const auto is_fresh = matcher("model.fresh", patterns, all);

  std::vector<Tensor> tensors;
  std::vector<float> values;
  for (const Weights* source : {&given, &fresh}) {
    for (const Tensor& tensor : source->tensors()) {
      if (is_fresh(tensor) != (source == &fresh)) continue;
      tensors.push_back(tensor);
      std::ranges::copy((*source)[tensor.name], std::back_inserter(values));
    }
  }
  return arranged(Weights(std::move(tensors), std::move(values)).with_tables(given.tables()), own);
}

}  // namespace troupe
