#include <algorithm>
#include <array>
#include <numeric>

#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "storage/graphs/adjacency.hpp"

namespace troupe {
namespace {

/// The nodes' features without their zeros, which are most of them in a bag of words.
class Features {
 public:
  explicit Features(const DataSource& nodes) {
    constexpr std::uint64_t nodes_at_once = 256;
    Batch batch(nodes.schema());
    const Column* input = batch.find("input");
    require(input != nullptr && input->type == ColumnType::dense,
            "neighbourhoods: the nodes need a dense column \"input\", but have {}", to_text(batch.schema()));
    width_ = element_count(input->shape);
    for (std::uint64_t first = 0; first < nodes.size(); first += nodes_at_once) {
      std::vector<std::uint64_t> indices(std::min(nodes_at_once, nodes.size() - first));
      std::iota(indices.begin(), indices.end(), first);
      batch.reset(indices.size());
      nodes.read({.indices = indices}, batch);
      const std::span<const float> values = batch.dense("input");
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (values[i] != 0) entries_.emplace_back(static_cast<std::uint32_t>(i % width_), values[i]);
        if (i % width_ == width_ - 1) firsts_.push_back(entries_.size());
      }
    }
  }

  [[nodiscard]] std::size_t width() const { return width_; }
  void add(std::uint64_t node, float share, float* sum) const {
    for (std::size_t i = firsts_[node]; i < firsts_[node + 1]; ++i)
      sum[entries_[i].first] += share * entries_[i].second;
  }

 private:
  std::size_t width_ = 0;
  std::vector<std::size_t> firsts_ = {0};
  std::vector<std::pair<std::uint32_t, float>> entries_;
};

class Neighbourhoods final : public DataSource {
 public:
  Neighbourhoods(std::shared_ptr<const Adjacency> graph, const Data& nodes, std::vector<std::uint64_t> chosen,
                 Graph::FanOuts fan_outs)
      : graph_(std::move(graph)), nodes_(nodes), features_(*nodes), chosen_(std::move(chosen)), fan_outs_(fan_outs) {
    constexpr std::size_t most = 1024;
    require(std::min(fan_outs.first, fan_outs.second) > 0 && std::max(fan_outs.first, fan_outs.second) <= most,
            "neighbourhoods: fan-outs must be from 1 to {}", most);
    const std::uint64_t last = std::max(graph_->keys().back(), chosen_.empty() ? 0 : std::ranges::max(chosen_));
    require(last < nodes->size(), "neighbourhoods: there is a node {}, but features for only {}, counted from 0", last,
            counted(nodes->size(), "node"));
  }

  [[nodiscard]] Schema schema() const override {
    Schema schema = nodes_->schema();
    std::ranges::find(schema, "input", &Column::name)->shape = {1 + fan_outs_.first, 2 * features_.width()};
    return schema;
  }
  [[nodiscard]] std::uint64_t size() const override { return chosen_.size(); }
  [[nodiscard]] std::uint64_t fingerprint() const override {
    return Hash().add(std::array{graph_->fingerprint(), nodes_->fingerprint(), fan_outs_.second}).add(chosen_).value();
  }

  void read(const Selection& selection, Batch& batch) const override {
    std::vector<std::uint64_t> roots;
    for (const std::uint64_t index : selection.indices) roots.push_back(chosen_.at(index));
    copy_other_columns(roots, batch);
    const std::span<float> input = batch.dense("input");
    std::ranges::fill(input, 0.0F);
    const std::size_t pair = 2 * features_.width();
    for (std::size_t row = 0; row < roots.size(); ++row) {
      Random random = selection.random(row);
      float* place = input.data() + (row * (1 + fan_outs_.first) * pair);
      const std::vector<std::uint64_t> near = draw(roots[row], fan_outs_.first, random);
      write_pair(roots[row], near, place);
      for (const std::uint64_t node : near) write_pair(node, draw(node, fan_outs_.second, random), place += pair);
    }
  }

 private:
  /// With replacement. A node without neighbours stands in for them.
  std::vector<std::uint64_t> draw(std::uint64_t key, std::size_t count, Random& random) const {
    std::vector<std::uint64_t> drawn(count, key);
    const std::optional<std::uint32_t> node = graph_->number_of(key);
    if (!node || graph_->neighbours(*node).empty()) return drawn;
    for (std::uint64_t& each : drawn) each = graph_->keys()[graph_->draw_neighbour(*node, random)];
    return drawn;
  }

  void write_pair(std::uint64_t node, const std::vector<std::uint64_t>& near, float* pair) const {
    features_.add(node, 1, pair);
    for (const std::uint64_t each : near)
      features_.add(each, 1 / static_cast<float>(near.size()), pair + features_.width());
  }

  void copy_other_columns(std::span<const std::uint64_t> roots, Batch& batch) const {
    Batch own(nodes_->schema(), roots.size());
    nodes_->read({.indices = roots}, own);
    for (const Column& column : own.schema()) {
      const std::string& name = column.name;
      if (column.type == ColumnType::keys) batch.keys(name) = own.keys(name);
      if (column.type == ColumnType::integer) std::ranges::copy(own.integers(name), batch.integers(name).begin());
      if (column.type == ColumnType::dense && name != "input")
        std::ranges::copy(own.dense(name), batch.dense(name).begin());
    }
  }

  std::shared_ptr<const Adjacency> graph_;
  Data nodes_;
  Features features_;
  std::vector<std::uint64_t> chosen_;
  Graph::FanOuts fan_outs_;
};

}  // namespace

Data Graph::neighbourhoods(const Data& nodes, std::vector<std::uint64_t> chosen, FanOuts fan_outs) const {
  require(nodes != nullptr, "neighbourhoods: there is no data for the nodes");
  return std::make_shared<Neighbourhoods>(adjacency_, nodes, std::move(chosen), fan_outs);
}

}  // namespace troupe
