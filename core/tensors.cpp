#include "core/tensors.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {

std::size_t element_count(const Shape& shape) {
  constexpr std::size_t limit = std::size_t{1} << 40U;
  std::size_t count = 1;
  for (const std::size_t size : shape) {
    if (size != 0 && count > limit / size) reject("the shape {} holds more than 2^40 numbers", to_text(shape));
    count *= size;
  }
  return count;
}

std::size_t total_size(const std::vector<Tensor>& tensors) {
  std::size_t size = 0;
  for (const Tensor& tensor : tensors) size += element_count(tensor.shape);
  return size;
}

Weights weights_of(std::shared_ptr<const std::vector<Tensor>> tensors, const Floats& values, std::uint64_t step) {
  if (values.empty() && !tensors->empty()) return {};
  return {std::move(tensors), [values] { return values.on_host().data(); }, step};
}

bool matches_pattern(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::vector<Tensor> without_wrappers(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    std::string name = fmt::format(".{}", tensor.name);
    for (const std::string_view wrapper : {"._orig_mod.", "._fsdp_wrapped_module.", "._checkpoint_wrapped_module."}) {
      for (std::size_t at = 0; (at = name.find(wrapper)) != std::string::npos;) name.erase(at, wrapper.size() - 1);
    }
    tensor.name = name.substr(1);
  }
  // A layer may be called "module" too, but then it is not around all tensors.
  constexpr std::string_view parallel = "module.";
  const auto is_within = [&](const Tensor& tensor) { return tensor.name.starts_with(parallel); };
  while (!tensors.empty() && std::ranges::all_of(tensors, is_within)) {
    for (Tensor& tensor : tensors) tensor.name.erase(0, parallel.size());
  }
  return tensors;
}

Weights arranged(const Weights& weights, const std::vector<Tensor>& tensors) {
  if (weights.tensors() == tensors) return weights;
  const std::vector<Tensor> given = without_wrappers(weights.tensors());
  const std::vector<Tensor> wanted = without_wrappers(tensors);
  for (const Tensor& tensor : wanted) {
    // PyTorch also loads files without this counter, which no arithmetic uses.
    if (std::ranges::count(given, tensor.name, &Tensor::name) > 0 || tensor.name.ends_with("num_batches_tracked"))
      continue;
    const auto alike = std::ranges::find_if(
        given, [&](const Tensor& each) { return each.name.ends_with(fmt::format(".{}", tensor.name)); });
    reject(
        "the weights lack the model's tensor \"{}\"{}", tensor.name,
        alike == given.end() ? "" : fmt::format("; they have \"{}\", so save them without that prefix", alike->name));
  }
  std::vector<float> values;
  for (const Tensor& tensor : wanted) {
    const auto found = std::ranges::find(given, tensor.name, &Tensor::name);
    if (found == given.end()) {
      values.resize(values.size() + element_count(tensor.shape));
      continue;
    }
    require(found->shape == tensor.shape,
            "the tensor \"{}\" is {} in the weights but {} in the model; to train it anew, list it in model.fresh",
            tensor.name, to_text(found->shape), to_text(tensor.shape));
    const std::span<const float> part = weights[weights.tensors()[found - given.begin()].name];
    values.insert(values.end(), part.begin(), part.end());
  }
  for (const Tensor& tensor : given) {
    require(std::ranges::count(wanted, tensor.name, &Tensor::name) > 0,
            "the weights have a tensor \"{}\" that the model lacks", tensor.name);
    require(std::ranges::count(given, tensor.name, &Tensor::name) == 1, "the weights have the tensor \"{}\" twice",
            tensor.name);
  }
  return Weights(tensors, std::move(values), weights.step()).with_tables(weights.tables()).with_notes_of(weights);
}

std::size_t table_number(const std::vector<Table>& tables, std::string_view name) {
  const auto found = std::ranges::find(tables, name, &Table::name);
  require(found != tables.end(), "there is no table \"{}\"; the model has {}", name, to_text(tables));
  return static_cast<std::size_t>(found - tables.begin());
}

void require_same_tables(const Weights& weights, const std::vector<Table>& tables) {
  const std::string given = to_text(weights.tables() ? weights.tables()->list() : std::vector<Table>());
  require(given == to_text(tables), "the weights have {}, but the model has {}", given, to_text(tables));
}

}  // namespace troupe
