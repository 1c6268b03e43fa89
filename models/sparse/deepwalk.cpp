// All nodes of a walk share its noise, which turns word2vec's many dot products into three small matrix products.
// Where word2vec draws a window's size at random, each pair here counts for its chance of being in the window.

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "core/vector_math.hpp"
#include "models/cpu/products.hpp"
#include "models/sparse/sizes.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

class DeepWalk final : public Model {
 public:
  explicit DeepWalk(const DeepWalkOptions& options) : options_(options) {
    require_size("deepwalk: the width", options.width, largest_width);
    require(options.window > 0, "deepwalk: the window must be above 0");
    require(options.negatives > 0 && std::isfinite(options.negatives), "deepwalk: negatives must be above 0");
  }

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec{
        .settings = {{"window", fmt::to_string(options_.window)}, {"negatives", fmt::to_string(options_.negatives)}},
        .tables = {{"embedding", options_.width, 1 / static_cast<float>(options_.width)}}};
    if (!options_.shared) spec.tables.push_back({"context", options_.width});
    spec.architecture = to_line({{"preset", "deepwalk"},
                                 {"width", options_.width},
                                 {"window", options_.window},
                                 {"negatives", options_.negatives},
                                 {"shared", options_.shared}});
    return spec;
  }

  void check(const Schema& schema) const override {
    for (const char* name : {"walk", "noise"}) {
      require(std::ranges::count(schema, Column{name, ColumnType::keys}) == 1,
              "deepwalk: it needs the key columns \"walk\" and \"noise\", but the data has {}", to_text(schema));
    }
  }

  // The last table gets the walks and then the noise, and the first begins with the walks.
  void name_keys(const Batch& batch, std::span<std::vector<std::uint64_t>> keys) const override {
    for (std::vector<std::uint64_t>& table : keys)
      std::ranges::copy(batch.keys("walk").keys, std::back_inserter(table));
    std::ranges::copy(batch.keys("noise").keys, std::back_inserter(keys.back()));
  }

  double gradient(Pass& pass, std::span<float> /*gradient*/) override {
    const KeyColumn& walks = pass.batch.keys("walk");
    const KeyColumn& noise = pass.batch.keys("noise");
    const std::span<const float> weights = pass.batch.sample_weights();
    double loss = 0;
    for (std::size_t sample = 0; sample < pass.batch.size(); ++sample) {
      keys_.clear();
      for (std::size_t i = walks.begin_of(sample); i < walks.end_of(sample); ++i) keys_.push_back(i);
      const std::size_t length = keys_.size();
      for (std::size_t i = noise.begin_of(sample); i < noise.end_of(sample); ++i)
        keys_.push_back(walks.keys.size() + i);
      if (length > 1) loss += train_walk(pass.rows, length, weights.empty() ? 1 : weights[sample]);
    }
    return loss;
  }

 private:
  /// What each score of a node with a context counts for: above 0 for a true pair, and below for noise.
  void weigh_pairs(std::size_t length, std::size_t contexts) {
    if (std::exchange(weighed_, {length, contexts}) == std::pair(length, contexts)) return;
    shares_.assign(length * contexts, 0);
    double total = 0;
    for (std::size_t node = 0; node < length; ++node) {
      float* row = shares_.data() + (node * contexts);
      double pairs = 0;
      for (std::size_t other = 0; other < length; ++other) {
        const std::size_t distance = std::max(node, other) - std::min(node, other);
        if (distance > 0 && distance <= options_.window)
          pairs += row[other] = static_cast<float>(options_.window - distance + 1);
      }
      std::fill(row + length, row + contexts,
                static_cast<float>(-pairs * options_.negatives /
                                   static_cast<double>(std::max<std::size_t>(contexts - length, 1))));
      total += pairs;
    }
    for (float& share : shares_) share /= static_cast<float>(total);
  }

  void gather(const Rows& rows, std::size_t count, std::vector<float>& matrix) const {
    matrix.resize(count * rows.width);
    for (std::size_t i = 0; i < count; ++i) std::ranges::copy(rows[keys_[i]], matrix.data() + (i * rows.width));
  }

  void scatter(const Rows& rows, std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) {
      const std::span<float> gradient = rows.gradient(keys_[i]);
      add(gradient.data(), change_.data() + (i * rows.width), gradient);
    }
  }

  double train_walk(std::span<const Rows> tables, std::size_t length, float weight) {
    const std::size_t contexts = keys_.size();
    const std::size_t width = options_.width;
    weigh_pairs(length, contexts);
    gather(tables.front(), length, nodes_);
    gather(tables.back(), contexts, contexts_);
    scores_.resize(shares_.size());
    cpu::multiply({length,
                   contexts,
                   width,
                   {{nodes_.data(), width}},
                   {{contexts_.data(), width}, true},
                   {scores_.data(), contexts}});

    const double loss = cpu::vector_code().logistic_pairs(scores_.size(), shares_.data(), weight, scores_.data());

    change_.resize(contexts * width);
    cpu::multiply(
        {length, width, contexts, {{scores_.data(), contexts}}, {{contexts_.data(), width}}, {change_.data(), width}});
    scatter(tables.front(), length);
    cpu::multiply({contexts,
                   width,
                   length,
                   {{scores_.data(), contexts}, true},
                   {{nodes_.data(), width}},
                   {change_.data(), width}});
    scatter(tables.back(), contexts);
    return weight * loss;
  }

  DeepWalkOptions options_;
  /// The walk's nodes and then its noise, by their numbers among the named keys.
  std::vector<std::size_t> keys_;
  std::vector<float> nodes_;
  std::vector<float> contexts_;
  std::vector<float> change_;
  std::pair<std::size_t, std::size_t> weighed_;
  std::vector<float> shares_;
  std::vector<float> scores_;
};

}  // namespace

ModelFactory deepwalk(DeepWalkOptions options) {
  return [options] { return std::make_unique<DeepWalk>(options); };
}

}  // namespace troupe
