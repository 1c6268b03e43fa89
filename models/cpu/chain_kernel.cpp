// Each tile takes some samples through all of a chain's nodes, a few at a time. What the nodes sum over samples, it
// adds up in their order, and then the tiles' sums are added in theirs.

#include <array>
#include <utility>

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {
namespace {

class ChainKernel {
 public:
  ChainKernel(const graph::Graph& graph, std::span<const graph::Node> nodes, std::vector<Kernel> kernels)
      : passed_size_(graph.values[nodes[0].outputs[0]].size()) {
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      Link& link = links_.emplace_back(Link{std::move(kernels[i])});
      for (const graph::ValueId id : std::span(nodes[i].inputs).subspan(i == 0 ? 0 : 1))
        link.in.push_back(graph.values[id].per_sample);
      for (const graph::ValueId id : std::span(nodes[i].outputs).subspan(i == 0 ? 1 : 0)) {
        const graph::Value& value = graph.values[id];
        link.out.push_back(value.per_sample);
        sums_size_ += value.per_sample ? 0 : value.size();
      }
    }
  }

  void operator()(const Call& call) const {
    constexpr std::size_t cached_floats = 1U << 16U;
    const Tiling runs(call.samples, cached_floats / passed_size_);
    const Tiling tiles(runs.count(), divide_up(runs.count(), enough_tiles));
    const std::span totals(call.workspace.filters.floats(sums_size_), sums_size_);
    const PartialSums sums(totals, tiles.count(), call.workspace.partial_sums);
    for_each_tile(tiles.count(), [&](std::size_t tile) {
      float* of_a_run = Scratch::own().chain.sums.floats(sums_size_);
      for (std::size_t run = tiles[tile].begin; run < tiles[tile].end; ++run) {
        const bool is_first = run == tiles[tile].begin;
        run_links(call, runs[run], is_first ? sums[tile] : of_a_run);
        if (!is_first) vector_code().add(sums_size_, sums[tile], of_a_run, sums[tile]);
      }
    });
    sums.add_up();
    const float* total = totals.data();
    for (const Operand* out = call.out.data(); const Link& link : links_) {
      for (const bool per_sample : link.out) {
        if (!per_sample) std::copy_n(std::exchange(total, total + out->size), out->size, out->as());
        ++out;
      }
    }
  }

 private:
  /// A node's kernel, and for each of its operands but the passed one, whether there is one for each sample.
  struct Link {
    Kernel kernel;
    std::vector<bool> in{};
    std::vector<bool> out{};
  };

  void run_links(const Call& call, Range samples, float* sums) const {
    auto& scratch = Scratch::own().chain;
    const auto own_part = [&](const Operand& all) {
      const std::size_t each = all.size / call.samples;
      return Operand{all.data + (samples.begin * each * graph::bytes_of(all.type)), samples.size() * each, all.type};
    };
    const std::size_t size = samples.size() * passed_size_;
    const Operand passed{scratch.passed.bytes(size * sizeof(float)), size};
    const Operand* next_in = call.in.data();
    const Operand* next_out = call.out.data();
    const Range all{0, samples.size()};
    for (const Link& link : links_) {
      const bool is_first = &link == links_.data();
      std::array<Operand, 3> in = {passed};
      std::array<Operand, 3> out = {passed};
      std::size_t inputs = is_first ? 0 : 1;
      std::size_t outputs = is_first ? 1 : 0;
      for (const bool per_sample : link.in) in.at(inputs++) = per_sample ? own_part(*next_in++) : *next_in++;
      for (const bool per_sample : link.out) {
        const Operand& whole = *next_out++;
        out.at(outputs++) =
            per_sample ? own_part(whole)
                       : Operand{reinterpret_cast<std::byte*>(std::exchange(sums, sums + whole.size)), whole.size};
      }
      link.kernel.run({call.pass,
                       samples.size(),
                       {&all, 1},
                       call.random,
                       std::span(in).first(inputs),
                       std::span(out).first(outputs),
                       scratch.workspace,
                       is_first ? call.fixed : nullptr});
    }
  }

  std::vector<Link> links_;
  /// For one sample.
  std::size_t passed_size_;
  std::size_t sums_size_ = 0;
};

}  // namespace

Kernel chain_kernel(const graph::Graph& graph, std::span<const graph::Node> nodes, std::vector<Kernel> kernels) {
  return {ChainKernel(graph, nodes, std::move(kernels))};
}

}  // namespace troupe::cpu
