#pragma once

// Part of torch.hpp, and not for hosts to include: a module's tensors as one flat vector.

#include <torch/nn/module.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "troupe/error.hpp"
#include "troupe/model.hpp"

namespace troupe::detail {

template <class Number>
torch::Tensor torch_view(std::span<Number> values, torch::Device device) {
  using Plain = std::remove_const_t<Number>;
  return torch::from_blob(const_cast<Plain*>(values.data()), {static_cast<std::int64_t>(values.size())},
                          torch::dtype(c10::CppTypeToScalarType<Plain>::value).device(device));
}

/// Parameters are views of Troupe's weights. Buffers are copies, since a forward pass may write to them.
class TorchState {
 public:
  explicit TorchState(const torch::nn::Module& module) {
    for (const auto& parameter : module.named_parameters()) {
      if (parameter->scalar_type() != torch::kFloat32)
        throw InputError("torch_model: the parameter \"" + parameter.key() + "\" is not float32");
      add(parameters_, parameter.key(), *parameter);
    }
    first_buffer_ = size_;
    for (const auto& buffer : module.named_buffers()) {
      // Weights cannot hold such a thing as a mask of infinities, so it stays with the module as a constant.
      const torch::Tensor floats = buffer->to(torch::kFloat32);
      if (floats.isfinite().all().item<bool>() && floats.to(buffer->scalar_type()).equal(*buffer)) {
        add(buffers_, buffer.key(), *buffer);
      } else {
        constants_.push_back({buffer.key(), *buffer});
      }
    }
  }

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
  /// The buffers' changes, each times its portion's samples, and then the number of samples.
  [[nodiscard]] std::size_t statistics() const { return buffers_.empty() ? 0 : size_ - first_buffer_ + 1; }

  void copy_to(const torch::Tensor& weights) const {
    for (const Part& part : parameters_) part.of(weights).copy_(part.tensor.detach());
    for (const Part& part : buffers_) part.of(weights).copy_(part.tensor.detach());
  }

  void use_weights(const torch::Tensor& weights) {
    for (Part& part : parameters_) {
      part.tensor.set_data(part.of(weights));
      part.version = part.tensor._version();
    }
    for (const Part& part : buffers_) part.tensor.detach().copy_(part.of(weights));
    for (Part& part : constants_) part.version = part.tensor._version();
  }

  /// Autograd adds in place to a gradient that exists.
  void use_gradient(const torch::Tensor& gradient) {
    for (Part& part : parameters_) {
      if (part.tensor.requires_grad()) part.tensor.mutable_grad() = part.of(gradient);
    }
  }

  void require_only_buffers_changed() const {
    for (const Part& part : parameters_) {
      if (part.tensor._version() != part.version)
        throw InputError("torch_model: forward changed the parameter \"" + part.name + "\", which trainers share");
    }
    for (const Part& part : constants_) {
      if (part.tensor._version() != part.version)
        throw InputError("torch_model: forward changed the buffer \"" + part.name +
                         "\", so it must start as finite float32 values");
    }
  }

  void measure_buffers(const torch::Tensor& weights, std::size_t samples, const torch::Tensor& statistics) const {
    const auto share = static_cast<double>(samples);
    for (const Part& part : buffers_) {
      const torch::Tensor change = part.tensor.detach().to(torch::kFloat64) - part.of(weights);
      statistics.narrow(0, part.offset - first_buffer_, change.numel()).copy_(change.reshape(-1) * share);
    }
    statistics[-1].fill_(share);
  }

  void add_mean_change(const torch::Tensor& weights, const torch::Tensor& statistics) const {
    weights.slice(0, first_buffer_).add_(statistics.slice(0, 0, -1) / statistics[-1].clamp_min(1));
  }

 private:
  struct Part {
    std::string name;
    torch::Tensor tensor;
    std::int64_t offset = 0;
    std::int64_t version = 0;

    [[nodiscard]] torch::Tensor of(const torch::Tensor& flat) const {
      return flat.narrow(0, offset, tensor.numel()).view(tensor.sizes());
    }
  };

  void add(std::vector<Part>& parts, const std::string& name, const torch::Tensor& tensor) {
    if (tensor.numel() == 0) return;
    const auto tied =
        std::ranges::find(parts, tensor.data_ptr(), [](const Part& part) { return part.tensor.data_ptr(); });
    if (tied != parts.end()) {
      if (tied->tensor.sizes() != tensor.sizes() || tied->tensor.strides() != tensor.strides())
        throw InputError("torch_model: \"" + tied->name + "\" and \"" + name + "\" share memory in different shapes");
      parts.push_back({name, tensor, tied->offset});
      return;
    }
    parts.push_back({name, tensor, size_});
    tensors_.push_back({name, Shape(tensor.sizes().begin(), tensor.sizes().end()), tensor.requires_grad()});
    size_ += tensor.numel();
  }

  std::vector<Part> parameters_;
  std::vector<Part> buffers_;
  std::vector<Part> constants_;
  std::vector<Tensor> tensors_;
  std::int64_t first_buffer_ = 0;
  std::int64_t size_ = 0;
};

}  // namespace troupe::detail
