// Models that begin by summing rows: sparse_linear and the click model.

#include <zlib.h>

#include <algorithm>
#include <set>

#include "core/saved_keys.hpp"
#include "models/layer_graph.hpp"
#include "models/layers/common.hpp"
#include "models/sparse/sizes.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

/// A tensor of one zero, which a model has if it reads its table otherwise than Troupe 0.1 did. Weights and models that
/// disagree on that then do not fit each other, even where the notes have been lost.
constexpr const char* mark_tensor = "separate_slots";

/// Where a column goes in the layers' input.
struct Place {
  Column column;
  std::size_t offset = 0;
  /// Whether its rows are summed there. If not, its numbers are copied.
  bool has_rows = true;
  /// What its keys are XORed with.
  std::uint64_t tag = 0;
};

struct Bags {
  Table table;
  std::vector<Place> places;
  std::size_t size = 0;
  /// The job file's keys, apart from those below.
  Json architecture;
  SharedSlots shared_slots;
  /// For sparse_linear: the dense columns that have rows, unless `dense` is false.
  std::optional<Schema> dense_columns{};
  std::optional<bool> dense{};
};

class BagNetwork final : public LayerGraph {
 public:
  BagNetwork(Bags bags, std::shared_ptr<const Loss> loss)
      : LayerGraph({bags.size}, std::move(loss)), bags_(std::move(bags)), size_(bags_.size) {
    want_input_gradient();
    for (const std::string& name : bags_.shared_slots.value_or(std::vector<std::string>()))
      require(key_columns().contains(name), "model.shared_slots: \"{}\" is not a slot of keys", name);
    std::set<std::string> shared = key_columns().size() == 1 ? key_columns() : std::set<std::string>();
    if (bags_.shared_slots) shared = {bags_.shared_slots->begin(), bags_.shared_slots->end()};
    arrange(std::move(shared), bags_.dense.value_or(true));
  }

  void prepare_for(const Notes& saved) override {
    LayerGraph::prepare_for(saved);
    if (!is_described(saved) && !is_from_0_1(saved)) return;
    // Any other model stored its keys as they are.
    auto shared =
        saved_key<std::set<std::string>>(saved, model_note, "/architecture/shared_slots").value_or(key_columns());
    std::erase_if(shared, [&](const std::string& name) { return !key_columns().contains(name); });
    const bool dense = saved_key<bool>(saved, model_note, "/architecture/dense").value_or(false);
    require(!bags_.shared_slots || shared == shared_, "model.shared_slots is {}, but the model was trained with {}",
            to_line(shared_), to_line(shared));
    require(bags_.dense.value_or(dense) == dense, "model.dense is {}, but the model was trained with {}", !dense,
            dense);
    arrange(std::move(shared), dense);
  }

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec = LayerGraph::spec();
    spec.tables = {bags_.table};
    if (is_marked_) spec.tensors.push_back({mark_tensor, {1}});
    if (shared_ != key_columns()) spec.settings["shared_slots"] = to_line(shared_);
    Json architecture = bags_.architecture;
    architecture["shared_slots"] = shared_;
    if (bags_.dense_columns) {
      architecture["dense"] = uses_dense_;
    } else if (!spec.architecture.empty()) {
      architecture["network"] = parse_json(spec.architecture).at("network");
    }
    spec.architecture = to_line(architecture);
    return spec;
  }

  void name_keys(const Batch& batch, std::span<std::vector<std::uint64_t>> keys) const override {
    for (const Place& place : places_) {
      if (!place.has_rows) continue;
      if (place.column.type == ColumnType::keys) {
        const std::vector<std::uint64_t>& own = batch.keys(place.column.name).keys;
        keys[0].insert(keys[0].end(), own.begin(), own.end());
        for (std::uint64_t& key : std::span(keys[0]).last(own.size())) key ^= place.tag;
      } else {
        for_each_number(batch, place.column,
                        [&](std::size_t, std::uint64_t key, float) { keys[0].push_back(key ^ place.tag); });
      }
    }
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    const double loss = LayerGraph::gradient(pass, gradient);
    if (is_marked_) gradient.back() = 0;
    const Rows& rows = pass.rows[0];
    const float* by_input = input_gradient();
    for_each_key(pass.batch, [&](std::size_t key, std::size_t offset, float value) {
      add_scaled(by_input + offset, value, rows.gradient(key));
    });
    return loss;
  }

 private:
  [[nodiscard]] std::set<std::string> key_columns() const {
    std::set<std::string> names;
    for (const Place& place : bags_.places) {
      if (place.column.type == ColumnType::keys) names.insert(place.column.name);
    }
    return names;
  }

  void arrange(std::set<std::string> shared, bool dense) {
    shared_ = std::move(shared);
    uses_dense_ = dense;
    places_ = bags_.places;
    if (dense && bags_.dense_columns) {
      for (const Column& column : *bags_.dense_columns) places_.push_back({column});
    }
    is_marked_ = shared_.empty() || places_.size() > bags_.places.size();
    std::set<std::uint64_t> tags = {0};
    for (Place& place : places_) {
      if (!place.has_rows || shared_.contains(place.column.name)) continue;
      place.tag = row_key(place.column.name, 0);
      require(tags.insert(place.tag).second, "the slot \"{}\" has another's CRC-32; rename it", place.column.name);
    }
  }

  /// Calls `visit` with the sample, the place in it and the value of each number that is not 0.
  template <class Visit>
  static void for_each_number(const Batch& batch, const Column& column, Visit visit) {
    const std::span<const float> values = batch.dense(column.name);
    const std::size_t width = element_count(column.shape);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != 0) visit(i / width, i % width, values[i]);
    }
  }

  static void add_scaled(const float* __restrict values, float scale, std::span<float> sum) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += scale * values[i];
  }

  /// Calls `visit` with each key's number among those named, its sum's place in the input, and its value.
  template <class Visit>
  void for_each_key(const Batch& batch, Visit visit) const {
    std::size_t first = 0;
    for (const Place& place : places_) {
      if (!place.has_rows) continue;
      if (place.column.type == ColumnType::dense) {
        for_each_number(batch, place.column, [&](std::size_t sample, std::uint64_t, float value) {
          visit(first++, (sample * size_) + place.offset, value);
        });
        continue;
      }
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
    for (const auto& [column, offset, has_rows, tag] : places_) {
      if (has_rows) continue;
      const std::size_t width = element_count(column.shape);
      const float* values = pass.batch.dense(column.name).data();
      for (std::size_t sample = 0; sample < pass.batch.size(); ++sample)
        std::copy_n(values + (sample * width), width, input_.data() + (sample * size_) + offset);
    }
    return input_;
  }

  Bags bags_;
  std::size_t size_;
  std::set<std::string> shared_;
  bool uses_dense_ = false;
  bool is_marked_ = false;
  std::vector<Place> places_;
  std::vector<float> input_;
};

class Bias final : public Layer {
 public:
  LayerSpec build(const Shape& input) override {
    return {.output = input, .tensors = {{"bias", input}}, .description = "bias"};
  }

  void forward(const LayerPass& pass) override {
    for (std::size_t i = 0; i < pass.input.size(); ++i)
      pass.output[i] = pass.input[i] + pass.weights[i % pass.weights.size()];
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    std::ranges::copy(gradients.output, gradients.input.begin());
    std::ranges::fill(gradients.weights, 0.0F);
    for (std::size_t i = 0; i < pass.input.size(); ++i)
      gradients.weights[i % pass.weights.size()] += gradients.output[i];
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

Schema dense_inputs(Schema schema) {
  std::erase_if(schema, [](const Column& column) {
    return column.type != ColumnType::dense || column.name == "target" || column.name == "weight";
  });
  return schema;
}

}  // namespace

std::uint64_t row_key(std::string_view slot, std::uint64_t key) {
  return key ^ (std::uint64_t{crc32_z(0, reinterpret_cast<const Bytef*>(slot.data()), slot.size())} << 32U);
}

ModelFactory sparse_linear(const Schema& schema, std::shared_ptr<const Loss> loss, std::size_t outputs,
                           SparseLinearOptions options) {
  require(loss != nullptr, "the model has no loss");
  require_size("sparse_linear: the outputs", outputs, largest_width);
  const Table table{"weight", outputs};
  Bags bags{.table = table,
            .places = key_places("sparse_linear", schema, 0),
            .size = outputs,
            .architecture = {{"preset", "sparse_linear"}, {"classes", outputs}, {"loss", loss->name()}},
            .shared_slots = std::move(options.shared_slots),
            .dense_columns = dense_inputs(schema),
            .dense = options.dense};
  return [bags = std::move(bags), loss = std::move(loss)] {
    auto network = std::make_unique<BagNetwork>(bags, loss);
    network->finish(network->add("output", factory_of<Bias>(), network->input()));
    return network;
  };
}

ModelFactory click_model(Schema schema, ClickModelOptions options) {
  require(options.loss != nullptr, "the model has no loss");
  require_size("the click model's width", options.width, largest_width);
  // So that saved weights mean the same, whatever order the slots are declared in.
  std::ranges::sort(schema, {}, &Column::name);
  const Table table{"embedding", options.width, options.initial_range};
  Bags bags{.table = table,
            .places = key_places("the click model", schema, options.width),
            .architecture = {{"preset", "click"},
                             {"width", options.width},
                             // As it was written, and not as a float widens to a double.
                             {"initial_range", parse_json_or_discard(fmt::to_string(options.initial_range))},
                             {"loss", options.loss->name()}},
            .shared_slots = options.shared_slots};
  bags.size = element_count({bags.places.size(), options.width});
  for (const Column& column : dense_inputs(schema))
    bags.places.push_back({column, std::exchange(bags.size, bags.size + element_count(column.shape)), false});
  return [bags = std::move(bags), options = std::move(options)] {
    auto network = std::make_unique<BagNetwork>(bags, options.loss);
    LayerGraph::Value value = network->input();
    for (std::size_t i = 0; i < options.layers.size(); ++i)
      value = network->add(fmt::to_string(i), options.layers[i], value);
    network->finish(value);
    return network;
  };
}

}  // namespace troupe
