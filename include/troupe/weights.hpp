#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "troupe/tensor.hpp"

namespace troupe {

/// Named tensors and their values. They never change, and copies share the memory.
class TROUPE_API Weights {
 public:
  Weights();
  Weights(std::vector<Tensor> tensors, std::vector<float> values, std::uint64_t step = 0);
  /// `values` keeps as many floats as the tensors need, and returns them to any thread.
  Weights(std::shared_ptr<const std::vector<Tensor>> tensors, std::function<const float*()> values, std::uint64_t step);

  [[nodiscard]] bool empty() const { return tensors_->empty(); }
  /// The steps that their run had taken.
  [[nodiscard]] std::uint64_t step() const { return step_; }
  [[nodiscard]] const std::vector<Tensor>& tensors() const { return *tensors_; }
  /// Weights that are on a GPU are copied from it by the first call.
  [[nodiscard]] std::span<const float> values() const { return {values_ ? values_() : nullptr, size_}; }
  /// Throws InputError if there is no such tensor.
  [[nodiscard]] std::span<const float> operator[](std::string_view name) const;

 private:
  std::shared_ptr<const std::vector<Tensor>> tensors_;
  std::function<const float*()> values_;
  std::size_t size_ = 0;
  std::uint64_t step_ = 0;
};

/// Writes a float32 safetensors file, atomically. Equal weights give an equal file.
TROUPE_API void save_weights(const Weights& weights, const std::filesystem::path& file);
/// Reads a safetensors file, or the weights in a checkpoint.
TROUPE_API Weights load_weights(const std::filesystem::path& file);

}  // namespace troupe
