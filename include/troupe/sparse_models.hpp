#pragma once

// Models for keys and graphs. All but `graph_sage` and `ranking_perceptron` have tables, and so need the parameter
// server.

#include <memory>
#include <vector>

#include "troupe/layers.hpp"

namespace troupe {

/// The sum of each key's row times its value, plus a bias, over all key columns of `schema`. With `logistic`, this is
/// logistic regression. The table is "weight".
TROUPE_API ModelFactory sparse_linear(const Schema& schema, std::shared_ptr<const Loss> loss, std::size_t outputs = 1);

/// For `read_rankings`. Where a rival scores at least as high as the candidate with the highest label, the gradient is
/// the best rival's features less that one's, so `Sgd` on batches of 1 is the perceptron. The loss counts those
/// queries, the score "accuracy" the others, and the output is the number of the best candidate, from 0.
TROUPE_API ModelFactory ranking_perceptron(std::size_t features);

struct ClickModelOptions {
  std::size_t width = 8;
  float initial_range = 0.01F;
  std::vector<LayerFactory> layers = {linear(128), relu(), linear(1)};
  std::shared_ptr<const Loss> loss = logistic();
};

/// Sums the rows of each key column of `schema`, joins those sums and then the dense columns, apart from "target" and
/// "weight", each by name, and applies the layers. All columns share the table "embedding", so equal keys are the same
/// feature.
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
