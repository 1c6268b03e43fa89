#include <algorithm>
#include <utility>

#include "core/vector_math.hpp"
#include "models/cpu/kernels.hpp"
#include "models/cpu/max_pooling.hpp"
#include "models/layer_graph.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

/// Grows but never shrinks, so that portions of different sizes do not clear it again.
std::span<float> room_in(AlignedFloats& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(size);
  return std::span(buffer).first(size);
}

void throw_if_stopped(const Pass& pass) {
  if (pass.stop.stop_requested()) throw Error("the run is ending");
}

}  // namespace

void LayerGraph::initialize(std::span<float> weights, Random& random) const {
  for (const Stage& stage : stages_) {
    if (stage.layer) stage.layer->initialize(stage.wiring.weights.of(weights), random);
  }
}

void LayerGraph::update_state(std::span<float> weights, std::span<const double> statistics) const {
  for (const Stage& stage : stages_) {
    if (stage.layer && !stage.is_frozen)
      stage.layer->update_state(stage.wiring.weights.of(weights), stage.wiring.statistics.of(statistics));
  }
}

void LayerGraph::predict(Pass& pass) {
  forward(pass);
  pass.outputs.resize(pass.batch.size() * output_width_);
  float* place = pass.outputs.data();
  for (const Head& head : heads_) {
    if (head.options().auxiliary) continue;
    copy_rows(pass.batch.size(), head.width(), {values_of(head.value()).data(), head.width()}, {place, output_width_});
    place += head.width();
  }
}

double LayerGraph::score(Pass& pass) {
  predict(pass);
  return loss_of(pass.outputs, pass.batch);
}

double LayerGraph::loss_of(std::span<const float> outputs, const Batch& batch) {
  double loss = 0;
  Range own;
  for (Head& head : heads_) {
    if (head.options().auxiliary) continue;
    own = {own.end, own.end + head.width()};
    std::vector<float> unused_gradient(batch.size() * head.width());
    loss += head.apply_loss(outputs_at(own, outputs, batch.size()), batch, unused_gradient);
  }
  return loss;
}

double LayerGraph::gradient(Pass& pass, std::span<float> gradient) {
  return gradient_in_stages(pass, gradient, [](std::size_t) {});
}

double LayerGraph::gradient_in_stages(Pass& pass, std::span<float> gradient,
                                      const std::function<void(std::size_t)>& complete) {
  forward(pass);
  if (!gradients_.empty() && !gradients_[0].empty()) spare_buffers_.push_back(std::move(gradients_[0]));
  gradients_.assign(stages_.size() + 1, {});
  double loss = 0;
  for (Head& head : heads_) {
    if (head.options().auxiliary && !pass.training) continue;
    const std::span<const float> outputs = values_of(head.value());
    AlignedFloats by_outputs = spare_buffer(outputs.size());
    loss += head.apply_loss(outputs, pass.batch, std::span(by_outputs).first(outputs.size()));
    add_to_gradient(head.value(), std::move(by_outputs), outputs.size());
  }
  for (std::size_t value = stages_.size(); value > 0; --value) {
    throw_if_stopped(pass);
    const Stage& stage = stages_[value - 1];
    if (gradients_[value].empty()) {
      std::ranges::fill(stage.wiring.weights.of(gradient), 0.0F);
    } else {
      backward(stage, std::move(gradients_[value]), gradient);
    }
    if (stage.wiring.weights.size() > 0) complete(stage.wiring.weights.begin);
  }
  return loss;
}

void LayerGraph::backward(const Stage& stage, AlignedFloats by_output, std::span<float> gradient) {
  const Wiring& wiring = stage.wiring;
  if (stage.is_absorbed) return add_to_gradient(wiring.input, std::move(by_output), stage.pass.input.size());
  for (const auto& [value, channels] : stage.parts) {
    const std::size_t size = values_of(value).size();
    AlignedFloats by_part = spare_buffer(size);
    copy_rows(size / channels.size(), channels.size(),
              {by_output.data() + channels.begin, stage.parts.back().channels.end}, {by_part.data(), channels.size()});
    add_to_gradient(value, std::move(by_part), size);
  }
  if (!stage.parts.empty()) return spare_buffers_.push_back(std::move(by_output));

  const std::size_t size = stage.pass.input.size();
  AlignedFloats by_input = spare_buffer(needs_gradient_[wiring.input] || !stage.layer ? size : 0);
  if (stage.layer) {
    stage.layer->backward(stage.pass, {.output = std::span(by_output).first(stage.pass.output.size()),
                                       .input = std::span(by_input).first(needs_gradient_[wiring.input] ? size : 0),
                                       .weights = wiring.weights.of(gradient)});
    spare_buffers_.push_back(std::move(by_output));
  } else {
    std::copy_n(by_output.begin(), size, by_input.begin());
    add_to_gradient(wiring.addend.value(), std::move(by_output), size);
  }
  add_to_gradient(wiring.input, std::move(by_input), size);
}

AlignedFloats LayerGraph::spare_buffer(std::size_t size) {
  if (spare_buffers_.empty()) spare_buffers_.emplace_back();
  AlignedFloats buffer = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  room_in(buffer, size);
  return buffer;
}

void LayerGraph::add_to_gradient(std::size_t value, AlignedFloats part, std::size_t size) {
  AlignedFloats& whole = gradients_[value];
  if (needs_gradient_[value] && whole.empty()) return whole.swap(part);
  if (needs_gradient_[value]) troupe::add(whole.data(), part.data(), std::span(whole).first(size));
  spare_buffers_.push_back(std::move(part));
}

std::span<const float> LayerGraph::values_of(std::size_t value) const {
  if (value == 0) return first_input_;
  const Stage& stage = stages_[value - 1];
  return stage.is_absorbed ? stage.pass.input : stage.pass.output;
}

void LayerGraph::fuse_layers() {
  const std::vector<std::size_t> uses = LayerGraph::uses();
  const auto built_in = [](const Stage* stage) {
    return stage == nullptr ? nullptr : dynamic_cast<BuiltInLayer*>(stage->layer.get());
  };
  const auto private_source = [&](const Stage& stage) {
    return stage.wiring.input > 0 && uses[stage.wiring.input] == 1 ? &stages_[stage.wiring.input - 1] : nullptr;
  };
  for (Stage& stage : stages_) {
    BuiltInLayer* layer = built_in(&stage);
    Stage* before = private_source(stage);
    if (layer == nullptr || built_in(before) == nullptr) continue;
    if (built_in(before)->is_relu() && layer->absorb_relu()) {
      before->is_absorbed = true;
      before = private_source(*before);
    }
    const MaxPooling* pooling = layer->max_pooling();
    if (pooling != nullptr && built_in(before) != nullptr && built_in(before)->absorb(*pooling)) {
      stage.is_absorbed = true;
      before->pooled_size = pooling->out_size();
    }
  }
}

void LayerGraph::forward(const Pass& pass) {
  if (!std::exchange(has_run_, true)) fuse_layers();
  check_input(pass.batch);
  for (const auto& [name, value, usual] : tunables_)
    *value = pass.hyperparameters.contains(name) ? pass.hyperparameters.at(name) : usual;
  first_input_ = input_of(pass);
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    throw_if_stopped(pass);
    Stage& stage = stages_[i];
    if (stage.is_auxiliary && !pass.training) continue;
    const std::size_t width = stage.is_absorbed ? 0 : stage.pooled_size.value_or(stage.wiring.output_size);
    stage.pass = {.samples = pass.batch.size(),
                  .training = pass.training && !stage.is_frozen,
                  .weights = stage.wiring.weights.of(pass.weights),
                  .input = values_of(stage.wiring.input),
                  .output = room_in(stage.output, pass.batch.size() * width),
                  .random = pass.random.fork(i),
                  .statistics = stage.wiring.statistics.of(pass.statistics),
                  .precision = pass.precision};
    if (!stage.is_absorbed) forward(stage, pass);
  }
}

void LayerGraph::forward(Stage& stage, const Pass& pass) {
  const std::span<float> output = stage.pass.output;
  if (stage.layer) stage.layer->forward(stage.pass);
  if (stage.wiring.addend) troupe::add(stage.pass.input.data(), values_of(*stage.wiring.addend).data(), output);
  if (!stage.column.empty()) std::ranges::copy(pass.batch.dense(stage.column), output.begin());
  for (const auto& [value, channels] : stage.parts) {
    copy_rows(values_of(value).size() / channels.size(), channels.size(), {values_of(value).data(), channels.size()},
              {output.data() + channels.begin, stage.parts.back().channels.end});
  }
}

}  // namespace troupe
