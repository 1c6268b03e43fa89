#include <algorithm>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "models/cpu/kernels.hpp"
#include "troupe/layers.hpp"

namespace troupe {
namespace {

/// Moves the channels to the other end, between layers that want different layouts.
class Relayout final : public Layer {
 public:
  explicit Relayout(Layout to) : to_(to) {}

  LayerSpec build(const Shape& input) override {
    rows_ = input[0];
    columns_ = element_count(input) / rows_;
    if (to_ == Layout::channels_first) std::swap(rows_, columns_);
    return {.output = input};
  }
  void forward(const LayerPass& pass) override {
    transpose(pass.samples, rows_, columns_, pass.input.data(), pass.output.data());
  }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    transpose(pass.samples, columns_, rows_, gradients.output.data(), gradients.input.data());
  }

 private:
  Layout to_;
  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
};

/// A part of a flat vector.
struct Extent {
  std::size_t offset = 0;
  std::size_t size = 0;

  template <class Number>
  [[nodiscard]] std::span<Number> of(std::span<Number> whole) const {
    return whole.empty() ? whole : whole.subspan(offset, size);
  }
};

/// Grows but never shrinks, so that portions of different sizes do not clear it again.
std::span<float> room_in(std::vector<float>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(size);
  return std::span(buffer).first(size);
}

class Sequential final : public Model {
 public:
  Sequential(const Shape& input, const std::vector<LayerFactory>& layers, std::shared_ptr<const Loss> loss)
      : input_(input), output_(input), loss_(std::move(loss)) {
    require(loss_ != nullptr, "sequential: there is no loss");
    require(element_count(input) > 0, "sequential: the input shape {} is empty", to_text(input));
    spec_.metrics = loss_->metrics();
    spec_.overwrites_gradient = true;
    spec_.settings["loss"] = loss_->name();
    for (std::size_t position = 0; position < layers.size(); ++position) {
      try {
        add_layer(layers[position] ? layers[position]() : nullptr, position);
      } catch (const InputError& error) {
        reject("model.layers[{}]: {}", position, error.what());
      }
    }
    change_layout(Layout::channels_first);
  }

  [[nodiscard]] ModelSpec spec() const override { return spec_; }

  void check(const Schema& schema) const override {
    check_input(Batch(schema));
    loss_->check(output_, schema);
  }

  void initialize(std::span<float> weights, Random& random) const override {
    for (const Stage& stage : stages_) stage.layer->initialize(stage.weights.of(weights), random);
  }

  void update_state(std::span<float> weights, std::span<const double> statistics) const override {
    for (const Stage& stage : stages_)
      stage.layer->update_state(stage.weights.of(weights), stage.statistics.of(statistics));
  }

  void predict(Pass& pass) override {
    const std::span<const float> outputs = forward(pass);
    pass.outputs.assign(outputs.begin(), outputs.end());
  }

  double score(Pass& pass) override {
    predict(pass);
    return apply_loss(pass.outputs, pass.batch);
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    const double loss = apply_loss(forward(pass), pass.batch);
    for (std::size_t i = stages_.size(); i-- > 0;) {
      const Stage& stage = stages_[i];
      // Layers before the first weights have nobody to pass a gradient to.
      const bool is_first = stage.weights.offset == 0;
      if (is_first && stage.weights.size == 0) break;
      throw_if_stopped(pass);
      stage.layer->backward(stage.pass, {.output = room_in(output_gradient_, stage.pass.output.size()),
                                         .input = room_in(input_gradient_, is_first ? 0 : stage.pass.input.size()),
                                         .weights = stage.weights.of(gradient)});
      std::swap(output_gradient_, input_gradient_);
    }
    return loss;
  }

 private:
  struct Stage {
    std::unique_ptr<Layer> layer;
    Extent weights;
    Extent statistics;
    std::size_t output_size;
    std::vector<float> output{};
    LayerPass pass{};
  };

  static void throw_if_stopped(const Pass& pass) {
    if (pass.stop.stop_requested()) throw Error("the run is ending");
  }

  void add_layer(std::unique_ptr<Layer> layer, std::size_t position) {
    require(layer != nullptr, "there is no layer");
    const LayerSpec built = layer->build(output_);
    require(element_count(built.output) > 0, "its output shape {} is empty", to_text(built.output));
    change_layout(built.layout);
    add_stage(std::move(layer), built);
    for (const Tensor& tensor : built.tensors) {
      spec_.tensors.push_back({fmt::format("{}.{}", position, tensor.name), tensor.shape, tensor.trained});
    }
    spec_.settings[fmt::format("layers[{}]", position)] = fmt::format("{} -> {}", built.description, to_text(output_));
  }

  void add_stage(std::unique_ptr<Layer> layer, const LayerSpec& built) {
    stages_.push_back({.layer = std::move(layer),
                       .weights = {total_size(spec_.tensors), total_size(built.tensors)},
                       .statistics = {spec_.statistics, built.statistics},
                       .output_size = element_count(built.output)});
    spec_.statistics += built.statistics;
    output_ = built.output;
  }

  void change_layout(Layout wanted) {
    if (wanted == Layout::any || wanted == std::exchange(layout_, wanted)) return;
    const bool layouts_coincide = output_.empty() || output_[0] == 1 || output_[0] == element_count(output_);
    if (layouts_coincide) return;
    auto relayout = std::make_unique<Relayout>(wanted);
    const LayerSpec built = relayout->build(output_);
    add_stage(std::move(relayout), built);
  }

  void check_input(const Batch& batch) const {
    const Column* column = batch.find("input");
    const bool is_one_number = column != nullptr && element_count(column->shape) == 1 && element_count(input_) == 1;
    if (column == nullptr || column->type != ColumnType::dense || (column->shape != input_ && !is_one_number)) {
      reject("the model needs a dense column \"input\" of shape {}, but the data has {}", to_text(input_),
             to_text(batch.schema()));
    }
  }

  std::span<const float> forward(const Pass& pass) {
    check_input(pass.batch);
    std::span<const float> values = pass.batch.dense("input");
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      throw_if_stopped(pass);
      Stage& stage = stages_[i];
      stage.pass = {.samples = pass.batch.size(),
                    .training = pass.training,
                    .weights = stage.weights.of(pass.weights),
                    .input = values,
                    .output = room_in(stage.output, pass.batch.size() * stage.output_size),
                    .random = pass.random.fork(i),
                    .statistics = stage.statistics.of(pass.statistics)};
      stage.layer->forward(stage.pass);
      values = stage.pass.output;
    }
    return values;
  }

  /// Returns the weighted sum of the losses, and leaves its derivative in `output_gradient_`.
  double apply_loss(std::span<const float> outputs, const Batch& batch) {
    const std::span<float> losses = room_in(losses_, batch.size());
    const std::span<float> gradient = room_in(output_gradient_, outputs.size());
    std::ranges::fill(gradient, 0.0F);
    loss_->compute(outputs, batch, losses, gradient);
    const std::span<const float> weights = batch.weights();
    const std::size_t width = element_count(output_);
    double sum = 0;
    for (std::size_t sample = 0; sample < losses.size(); ++sample) {
      const float weight = weights.empty() ? 1 : weights[sample];
      sum += double{weight} * losses[sample];
      for (float& value : gradient.subspan(sample * width, width)) value *= weight;
    }
    return sum;
  }

  Shape input_;
  Shape output_;
  Layout layout_ = Layout::channels_first;
  std::shared_ptr<const Loss> loss_;
  ModelSpec spec_;
  std::vector<Stage> stages_;
  std::vector<float> losses_;
  std::vector<float> output_gradient_;
  std::vector<float> input_gradient_;
};

}  // namespace

ModelFactory sequential(Shape input, std::vector<LayerFactory> layers, std::shared_ptr<const Loss> loss) {
  return [input = std::move(input), layers = std::move(layers), loss = std::move(loss)] {
    return std::make_unique<Sequential>(input, layers, loss);
  };
}

}  // namespace troupe
