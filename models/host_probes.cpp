// A host's layer or loss may have settings that Troupe cannot see. What it computes gives them away.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "models/layer_graph.hpp"
#include "models/layers/built_in.hpp"

namespace troupe {
namespace {

/// Small and large numbers each get a sum of their own, since a threshold shows at only some sizes.
constexpr std::array scales = {0.03F, 1.0F, 30.0F, 1000.0F};

std::vector<float> random_numbers(std::size_t count, float scale) {
  Random random(count);
  std::vector<float> numbers(count);
  std::ranges::generate(numbers, [&] { return random.uniform(-scale, scale); });
  return numbers;
}

/// No one number swamps the others, and those outside a function's domain are left out.
double size_of(std::span<const float> numbers) {
  double sum = 0;
  for (const float number : numbers) {
    if (std::isfinite(number)) sum += std::log1p(std::abs(double{number})) * (number < 0 ? 0.5 : 1);
  }
  return sum;
}

/// A scale that the part refuses gives 0.
std::vector<double> at_each_scale(const std::function<double(float)>& probe) {
  std::vector<double> sums;
  for (const float scale : scales) {
    try {
      sums.push_back(probe(scale));
    } catch (const std::exception&) {
      sums.push_back(0);
    }
  }
  return sums;
}

bool is_hosts(const Layer* layer) { return layer != nullptr && dynamic_cast<const BuiltInLayer*>(layer) == nullptr; }
bool is_hosts(const Head& head) { return head.built_in() == nullptr; }

}  // namespace

bool LayerGraph::has_host_layers() const {
  return std::ranges::any_of(stages_, [](const Stage& stage) { return is_hosts(stage.layer.get()); });
}

bool LayerGraph::has_host_parts() const {
  return has_host_layers() || std::ranges::any_of(heads_, [](const Head& head) { return is_hosts(head); });
}

void LayerGraph::require_built_in_parts() const {
  for (const Stage& stage : stages_)
    require(!is_hosts(stage.layer.get()), "model.layers[{}] runs only on the CPU; for a GPU, write a CudaModel",
            stage.name);
  for (const Head& head : heads_)
    require(!is_hosts(head), "the loss \"{}\" runs only on the CPU; for a GPU, write a CudaModel",
            head.options().loss->name());
}

std::map<std::string, std::vector<double>> LayerGraph::probe_host_parts(const Batch& batch) {
  constexpr std::size_t samples = 4;
  std::map<std::string, std::vector<double>> probes;
  for (const Stage& stage : stages_) {
    if (!is_hosts(stage.layer.get())) continue;
    probes[fmt::format("layers[{}]", stage.name)] = at_each_scale([&](float scale) {
      const std::vector<float> weights = random_numbers(stage.weights.size(), 1);
      const std::vector<float> input = random_numbers(samples * stage.input_size, scale);
      std::vector<float> output(samples * element_count(stage.output));
      std::vector<double> statistics(stage.statistics.size());
      stage.layer->forward({samples, true, weights, input, output, Random(0), statistics});
      return size_of(output);
    });
  }
  for (const Head& head : heads_) {
    if (batch.size() == 0 || !is_hosts(head)) continue;
    const std::vector<double> sums = at_each_scale([&](float scale) {
      std::vector<float> gradient(batch.size() * head.width());
      const auto loss = static_cast<float>(head.summed_loss(random_numbers(gradient.size(), scale), batch, gradient));
      return size_of({&loss, 1}) + size_of(gradient);
    });
    std::ranges::copy(sums, std::back_inserter(probes["loss"]));
  }
  return probes;
}

}  // namespace troupe
