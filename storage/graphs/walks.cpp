#include <array>
#include <cmath>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/hash.hpp"
#include "storage/graphs/adjacency.hpp"

namespace troupe {
namespace {

class Walks final : public DataSource {
 public:
  Walks(std::shared_ptr<const Adjacency> graph, const Graph::WalkOptions& options)
      : graph_(std::move(graph)), options_(options), noise_totals_(graph_->degrees()) {
    constexpr std::size_t most = most_nodes_in_a_walk;
    require(options.walks > 0 && options.walks <= most_walks, "walks: there must be from 1 to {} for each node, not {}",
            most_walks, options.walks);
    require(options.length > 1 && options.length <= most, "walks: the length must be from 2 to {}, not {}", most,
            options.length);
    require(options.noise > 0 && options.noise <= most, "walks: the noise must be from 1 to {} nodes, not {}", most,
            options.noise);
    double total = 0;
    // Square roots give the same bits everywhere.
    for (double& degree : noise_totals_) degree = total += std::sqrt(degree * std::sqrt(degree));
  }

  [[nodiscard]] Schema schema() const override { return {{"walk", ColumnType::keys}, {"noise", ColumnType::keys}}; }
  [[nodiscard]] std::uint64_t size() const override { return options_.walks * graph_->keys().size(); }
  [[nodiscard]] std::uint64_t fingerprint() const override {
    return Hash().add(std::array{graph_->fingerprint(), options_.length, options_.noise}).value();
  }
  [[nodiscard]] Notes notes() const override {
    return {{data_note, fmt::format(R"({{"format":"walks","directed":{}}})", graph_->is_directed())}};
  }

  void read(const Selection& selection, Batch& batch) const override {
    const std::span<const std::uint64_t> keys = graph_->keys();
    struct Walk {
      Random random;
      std::vector<std::uint32_t> nodes;
    };
    std::vector<Walk> walks;
    for (std::size_t row = 0; row < selection.indices.size(); ++row) {
      walks.push_back({selection.random(row), {static_cast<std::uint32_t>(selection.indices[row] % keys.size())}});
      walks.back().nodes.reserve(options_.length);
    }
    // The walks move in turn, so that their cache misses overlap.
    for (std::size_t length = 1; length < options_.length; ++length) {
      for (auto& [random, nodes] : walks) {
        if (!graph_->neighbours(nodes.back()).empty()) nodes.push_back(graph_->draw_neighbour(nodes.back(), random));
      }
    }
    std::vector<std::uint64_t> drawn;
    for (std::size_t row = 0; row < walks.size(); ++row) {
      auto& [random, nodes] = walks[row];
      drawn.clear();
      for (const std::uint32_t node : nodes) drawn.push_back(keys[node]);
      batch.set_keys("walk", row, drawn);
      drawn.resize(options_.noise);
      for (std::uint64_t& key : drawn) key = keys[draw_from(noise_totals_, random)];
      batch.set_keys("noise", row, drawn);
    }
  }

 private:
  std::shared_ptr<const Adjacency> graph_;
  Graph::WalkOptions options_;
  std::vector<double> noise_totals_;
};

}  // namespace

Data walks_on(std::shared_ptr<const Adjacency> graph, const Graph::WalkOptions& options) {
  return std::make_shared<Walks>(std::move(graph), options);
}

Data Graph::walks(const WalkOptions& options) const { return walks_on(adjacency_, options); }

}  // namespace troupe
