// Models that begin by summing rows: sparse_linear and the click model.

#include <algorithm>

#include "models/layer_graph.hpp"
#include "models/layers/common.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

/// Where a column goes in the layers' input.
struct Place {
  Column column;
  std::size_t offset = 0;
};

class BagNetwork final : public LayerGraph {
 public:
  BagNetwork(Table table, std::vector<Place> places, std::size_t size, std::shared_ptr<const Loss> loss)
      : LayerGraph({size}, std::move(loss)), table_(std::move(table)), places_(std::move(places)), size_(size) {
    want_input_gradient();
  }

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec = LayerGraph::spec();
    spec.tables = {table_};
    return spec;
  }

  void name_keys(const Batch& batch, std::span<std::vector<std::uint64_t>> keys) const override {
    for (const Place& place : places_) {
      if (place.column.type != ColumnType::keys) continue;
      const std::vector<std::uint64_t>& own = batch.keys(place.column.name).keys;
      keys[0].insert(keys[0].end(), own.begin(), own.end());
    }
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    const double loss = LayerGraph::gradient(pass, gradient);
    const Rows& rows = pass.rows[0];
    const float* by_input = input_gradient().data();
    for_each_key(pass.batch, [&](std::size_t key, std::size_t offset, float value) {
      add_scaled(by_input + offset, value, rows.gradient(key));
    });
    return loss;
  }

 private:
  static void add_scaled(const float* __restrict values, float scale, std::span<float> sum) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += scale * values[i];
  }

  /// Calls `visit` with each key's number among those named, its sum's place in the input, and its value.
  template <class Visit>
  void for_each_key(const Batch& batch, Visit visit) const {
    std::size_t first = 0;
    for (const Place& place : places_) {
      if (place.column.type != ColumnType::keys) continue;
      const KeyColumn& column = batch.keys(place.column.name);
      for (std::size_t sample = 0, i = 0; sample < batch.size(); ++sample) {
        for (const std::size_t end = column.end_of(sample); i < end; ++i)
          visit(first + i, (sample * size_) + place.offset, column.value(i));
      }
      first += column.keys.size();
    }
  }

  void check_input(const Batch& batch) const override {
    for (const Place& place : places_) {
      const Column* found = batch.find(place.column.name);
      if (found == nullptr || *found != place.column)
        reject("the model needs the column {}, but the data has {}", to_text(Schema{place.column}),
               to_text(batch.schema()));
    }
  }

  std::span<const float> input_of(const Pass& pass) override {
    const Rows& rows = pass.rows[0];
    input_.assign(pass.batch.size() * size_, 0);
    for_each_key(pass.batch, [&](std::size_t key, std::size_t offset, float value) {
      add_scaled(rows[key].data(), value, {input_.data() + offset, rows.width});
    });
    for (const auto& [column, offset] : places_) {
      if (column.type != ColumnType::dense) continue;
      const std::size_t width = element_count(column.shape);
      const float* values = pass.batch.dense(column.name).data();
      for (std::size_t sample = 0; sample < pass.batch.size(); ++sample)
        std::copy_n(values + (sample * width), width, input_.data() + (sample * size_) + offset);
    }
    return input_;
  }

  Table table_;
  std::vector<Place> places_;
  std::size_t size_;
  std::vector<float> input_;
};

class Bias final : public Layer {
 public:
  LayerSpec build(const Shape& input) override {
    return {.output = input, .tensors = {{"bias", input}}, .description = "bias"};
  }

  void forward(const LayerPass& pass) override {
    std::ranges::copy(pass.input, pass.output.begin());
    add_to_rows(pass.samples, pass.weights.size(), pass.weights.data(), pass.output.data());
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    std::ranges::copy(gradients.output, gradients.input.begin());
    sum_columns(pass.samples, pass.weights.size(), gradients.output.data(), gradients.weights.data());
  }
};

std::vector<Place> key_places(std::string_view model, const Schema& schema, std::size_t spacing) {
  std::vector<Place> places;
  for (const Column& column : schema) {
    if (column.type == ColumnType::keys) places.push_back({column, places.size() * spacing});
  }
  require(!places.empty(), "{}: it needs a column of keys, but the data has {}", model, to_text(schema));
  return places;
}

}  // namespace

ModelFactory sparse_linear(const Schema& schema, std::shared_ptr<const Loss> loss, std::size_t outputs,
                           SparseLinearOptions /*options*/) {
  return [places = key_places("sparse_linear", schema, 0), loss = std::move(loss), outputs] {
    auto network = std::make_unique<BagNetwork>(Table{"weight", outputs}, places, outputs, loss);
    network->finish(network->add("output", factory_of<Bias>(), network->input()));
    return network;
  };
}

ModelFactory click_model(Schema schema, ClickModelOptions options) {
  // So that saved weights mean the same, whatever order the slots are declared in.
  std::ranges::sort(schema, {}, &Column::name);
  require(options.width > 0, "the click model's width must be above 0");
  std::vector<Place> places = key_places("the click model", schema, options.width);
  std::size_t size = element_count({places.size(), options.width});
  for (const Column& column : schema) {
    if (column.type != ColumnType::dense || column.name == "target" || column.name == "weight") continue;
    places.push_back({column, std::exchange(size, size + element_count(column.shape))});
  }
  return [places = std::move(places), size, options = std::move(options)] {
    auto network = std::make_unique<BagNetwork>(Table{"embedding", options.width, options.initial_range}, places, size,
                                                options.loss);
    LayerGraph::Value value = network->input();
    for (std::size_t i = 0; i < options.layers.size(); ++i)
      value = network->add(fmt::to_string(i), options.layers[i], value);
    network->finish(value);
    return network;
  };
}

}  // namespace troupe
