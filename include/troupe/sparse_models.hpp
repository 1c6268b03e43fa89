#pragma once

// Models for keys and graphs. All but `graph_sage` and `ranking_perceptron` have tables, and so need the parameter
// server.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/layers.hpp"

namespace troupe {

/// The key of the row for `key` in a slot that is not shared: `key` XOR (the CRC-32 of the column's name << 32).
/// It is its own inverse, so it also gives the key of an exported row.
TROUPE_API std::uint64_t row_key(std::string_view slot, std::uint64_t key);

/// The key columns whose keys name rows as they are, so that equal keys in them are one feature. Each other column has
/// rows of its own, under `row_key`. Unset: as in the saved model, or else only a model's sole key column.
using SharedSlots = std::optional<std::vector<std::string>>;

struct SparseLinearOptions {
  SharedSlots shared_slots{};
  /// Whether dense columns count: number i of one is the value of its key i. Unset: as in the saved model, or else yes.
  std::optional<bool> dense{};
};

/// The sum of each key's row times its value, plus a bias, over all columns of `schema` but "target" and "weight". With
/// `logistic`, this is logistic regression. The table is "weight".
TROUPE_API ModelFactory sparse_linear(const Schema& schema, std::shared_ptr<const Loss> loss, std::size_t outputs = 1,
                                      SparseLinearOptions options = {});

/// For `read_rankings`. Where a rival scores at least as high as the candidate with the highest label, the gradient is
/// the best rival's features less that one's, so `Sgd` on batches of 1 is the perceptron. The loss counts those
/// queries, the score "accuracy" the others, and the output is the number of the best candidate, from 0. A query whose
/// labels are all equal has no right answer, and is left out of the scores.
TROUPE_API ModelFactory ranking_perceptron(std::size_t features);

struct ClickModelOptions {
  std::size_t width = 8;
  float initial_range = 0.01F;
  std::vector<LayerFactory> layers = {linear(128), relu(), linear(1)};
  std::shared_ptr<const Loss> loss = logistic();
  SharedSlots shared_slots{};
};

/// Sums the rows of each key column of `schema`, joins those sums and then the dense columns, apart from "target" and
/// "weight", each by name, and applies the layers. The table is "embedding".
TROUPE_API ModelFactory click_model(Schema schema, ClickModelOptions options = {});

struct DeepWalkOptions {
  std::size_t width = 128;
  std::size_t window = 10;
  /// What the noise counts for, beside each pair of nodes.
  double negatives = 5;
  /// One table for both roles of a node.
  bool shared = false;
};

/// Skip-gram with negative sampling, on `Graph::walks`. The tables are "embedding" and "context". A sample's loss is
/// the mean over its walk's pairs.
TROUPE_API ModelFactory deepwalk(DeepWalkOptions options = {});

struct GraphSageOptions {
  std::size_t classes = 2;
  std::size_t width = 32;
  double dropout = 0.5;
  std::shared_ptr<const Loss> loss = cross_entropy();
};

/// Two layers, each a linear map of a node and of its neighbours' mean. `input` is the shape of that column in
/// `Graph::neighbourhoods`.
TROUPE_API ModelFactory graph_sage(Shape input, const GraphSageOptions& options);

}  // namespace troupe
