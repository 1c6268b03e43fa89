#pragma once

// Optional: the only header that needs LibTorch. troupe.hpp does not include it, and the library does not link it.

#include "troupe/detail/torch_model.hpp"

namespace troupe {
namespace detail {

inline torch::Tensor column_of(const TorchColumns& columns, const std::string& name) {
  const auto found = columns.find(name);
  if (found == columns.end()) throw InputError("torch_model: the data has no column \"" + name + "\"");
  return found->second;
}

}  // namespace detail

/// Turns a LibTorch module and a loss into a model.
///
/// `make()` returns a new module, as a holder such as `torch::nn::Sequential` or as a `std::shared_ptr`. Its `forward`
/// takes the column "input", or `TorchColumns`. `loss` takes what that returns, and the column "target" or
/// `TorchColumns`. It gives the batch's mean, or a value for each sample. Several threads call it at once.
template <class Make, class Loss>
ModelFactory torch_model(Make make, Loss loss, Metrics metrics = {}) {
  const auto make_module = [make = std::move(make), loss = std::move(loss)] {
    auto module = make();
    detail::TorchModule made;
    if constexpr (requires { module.ptr(); }) {
      made.module = module.ptr();
    } else {
      made.module = module;
    }
    made.forward = [=](const TorchColumns& columns) mutable {
      if constexpr (requires { module->forward(torch::Tensor()); }) {
        return module->forward(detail::column_of(columns, "input"));
      } else {
        return module->forward(columns);
      }
    };
    made.loss = [loss = loss](const torch::Tensor& outputs, const TorchColumns& columns) mutable {
      if constexpr (std::is_invocable_v<Loss&, torch::Tensor, torch::Tensor>) {
        // Targets of [N] beside outputs of [N, 1] would be broadcast to [N, N].
        const torch::Tensor target = detail::column_of(columns, "target");
        const bool is_alike = target.is_floating_point() && target.numel() == outputs.numel();
        return loss(outputs, is_alike ? target.view(outputs.sizes()) : target);
      } else {
        return loss(outputs, columns);
      }
    };
    return made;
  };
  return [make_module, metrics = std::move(metrics)] {
    return std::make_unique<detail::TorchModel>(make_module, metrics);
  };
}

}  // namespace troupe
