// Times Troupe's own float32 products and convolutions beside oneDNN's, forward and backward, on one thread.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "models/cpu/backend.hpp"

namespace {

using namespace troupe;

/// The best time of each, in turn, on numbers of which none is zero.
void compare(const std::string& name, std::size_t samples, const Shape& input, const Shape& weights,
             const graph::Operation& operation) {
  graph::Graph graph;
  const graph::ValueId x =
      graph.input("x", {.shape = input,
                        .layout = input.size() == 3 ? Layout::channels_last : Layout::channels_first,
                        .wants_gradient = true});
  const graph::ValueId y = graph.add(operation, {x, graph.parameter(weights, 0)})[0];
  graph.add(op::Seed{}, {graph.input("grad", {.shape = graph.values[y].shape, .layout = graph.values[x].layout}), y});
  graph.results = {y};
  const graph::Graph lowered = graph::lower(graph, {.differentiates = true, .results = graph.values[x].layout});

  Random random(1);
  std::vector<float> numbers(
      std::max({samples * graph.values[x].size(), samples * graph.values[y].size(), graph.weights}));
  std::ranges::generate(numbers, [&] { return random.normal(); });
  std::vector<float> gradient(graph.weights);
  const std::array executables = {cpu::compile(lowered), cpu::compile(lowered, cpu::FloatProducts::onednn)};
  std::array best = {1e9, 1e9};
  const Batch no_batch;
  const Range all{0, samples};
  for (std::size_t turn = 0; turn < 20; ++turn) {
    const auto began = std::chrono::steady_clock::now();
    executables.at(turn % 2)->run({{.weights = {}, .batch = no_batch},
                                   {&all, 1},
                                   &random,
                                   std::array<const void*, 2>{numbers.data(), numbers.data()},
                                   numbers.data(),
                                   gradient.data()});
    best.at(turn % 2) = std::min(
        best.at(turn % 2), std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count());
  }
  fmt::print("| {} | {:.2f} / {:.2f} ms | {:.2f} |\n", name, best[0], best[1], best[1] / best[0]);
}

}  // namespace

int main() {
  fmt::print("| Operation | Own / oneDNN | Ratio |\n|---|---|---|\n");
  for (const auto& [rows, in, out] : {std::array<std::size_t, 3>{32, 1024, 1024}, {256, 768, 3072}, {2048, 128, 128}})
    compare(fmt::format("linear {} to {}, {} rows", in, out, rows), rows, {in}, {out, in}, op::Product{});
  for (const auto& [channels, side, out, kernel, stride] : {std::array<std::size_t, 5>{3, 128, 64, 7, 2},
                                                            {64, 32, 64, 3, 1},
                                                            {512, 7, 512, 3, 1},
                                                            {128, 28, 256, 3, 2},
                                                            {256, 14, 1024, 1, 1},
                                                            {64, 27, 192, 5, 1}}) {
    const op::Filters filters{{channels, side, side, kernel, stride, kernel / 2}, out};
    compare(fmt::format("{0} x {0} convolution {1} to {2}, side {3}, stride {4}", kernel, channels, out, side, stride),
            16, filters.window.input(), filters.shape(), op::Convolution{filters});
  }
}
