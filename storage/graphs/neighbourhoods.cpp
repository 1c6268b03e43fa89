#include <algorithm>
#include <array>
#include <numeric>

#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/saved_keys.hpp"
#include "core/text.hpp"
#include "storage/graphs/adjacency.hpp"
#include "storage/text/records.hpp"

namespace troupe {
namespace {

/// The nodes' features without their zeros, which are most of them in a bag of words.
class Features {
 public:
  explicit Features(const DataSource& nodes) {
    Batch batch(nodes.schema());
    const Column* input = batch.find("input");
    require(input != nullptr && input->type == ColumnType::dense,
            "neighbourhoods: the nodes need a dense column \"input\", but have {}", to_text(batch.schema()));
    width_ = element_count(input->shape);
    const std::uint64_t nodes_at_once = std::clamp<std::uint64_t>((1U << 20U) / (width_ + 1), 1, 256);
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
    require(
        std::min(fan_outs.first, fan_outs.second) > 0 && std::max(fan_outs.first, fan_outs.second) <= largest_fan_out,
        "neighbourhoods: fan-outs must be from 1 to {}, not {} and {}", largest_fan_out, fan_outs.first,
        fan_outs.second);
    require(2 * features_.width() <= widest_dense_column / (1 + fan_outs.first),
            "neighbourhoods: with {} features and a fan-out of {}, a sample has more than {} numbers",
            features_.width(), fan_outs.first, widest_dense_column);
    const auto require_features = [&](std::uint64_t node, std::uint64_t first) {
      require(node - first < nodes->size(),
              "neighbourhoods: there is a node {}, but features for only {}, counted from {}", node,
              counted(nodes->size(), "node"), first);
    };
    require_features(graph_->keys().back(), graph_->first_node());
    if (!chosen_.empty()) require_features(std::ranges::max(chosen_), 0);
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

  [[nodiscard]] Notes notes() const override {
    Notes notes = nodes_->notes();
    notes[data_note] = to_line({{"format", "graph"},
                                {"features", features_.width()},
                                {"first_index", saved_key<std::uint64_t>(notes, data_note, "/first_index").value_or(1)},
                                {"directed", graph_->is_directed()},
                                {"fan_outs", std::array{fan_outs_.first, fan_outs_.second}}});
    return notes;
  }

  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    using Pair = std::array<std::size_t, 2>;
    if (saved_key<std::string>(model, data_note, "/format") != "graph") return nullptr;
    const bool directed = graph_->is_directed();
    require(saved_key<bool>(model, data_note, "/directed").value_or(directed) == directed,
            "data.directed is {}, but the model was trained with {}", directed, !directed);
    const Pair own = {fan_outs_.first, fan_outs_.second};
    const Pair wanted = own_or_saved("fan_outs", own, Pair{Graph::FanOuts().first, Graph::FanOuts().second},
                                     saved_key<Pair>(model, data_note, "/fan_outs"));
    const Data nodes = nodes_->prepared_for(model);
    if (!nodes && wanted == own) return nullptr;
    return neighbourhoods_in(graph_, nodes ? nodes : nodes_, chosen_, {wanted[0], wanted[1]});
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
    const std::optional<std::uint32_t> node = graph_->number_of(key + graph_->first_node());
    if (!node || graph_->neighbours(*node).empty()) return drawn;
    for (std::uint64_t& each : drawn)
      each = graph_->keys()[graph_->draw_neighbour(*node, random)] - graph_->first_node();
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

Data neighbourhoods_in(std::shared_ptr<const Adjacency> graph, const Data& nodes, std::vector<std::uint64_t> chosen,
                       Graph::FanOuts fan_outs) {
  require(nodes != nullptr, "neighbourhoods: there is no data for the nodes");
  return std::make_shared<Neighbourhoods>(std::move(graph), nodes, std::move(chosen), fan_outs);
}

Data Graph::neighbourhoods(const Data& nodes, std::vector<std::uint64_t> chosen, FanOuts fan_outs) const {
  return neighbourhoods_in(adjacency_, nodes, std::move(chosen), fan_outs);
}

}  // namespace troupe
