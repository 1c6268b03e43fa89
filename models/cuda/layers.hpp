#pragma once

#include <optional>
#include <vector>

#include "models/cuda/convolutions.hpp"
#include "models/cuda/products.hpp"
#include "troupe/cuda.hpp"

namespace troupe::gpu {

/// Numbers for each sample of a pass, and the memory that keeps them.
struct Values {
  Memory memory{};
  bool is_bf16 = false;

  // NOLINTNEXTLINE(*-explicit-*): kernels take only the view
  operator Numbers() const { return {memory.get(), is_bf16}; }
};

/// What a network's layers share.
class Workshop {
 public:
  Workshop(cudaStream_t stream, Precision precision);

  /// Before each pass, when nothing is lent out. Memory stays where it is unless this is the most samples so far.
  void prepare(std::size_t samples);

  [[nodiscard]] Queue queue() const { return {stream_, as<double>(scratch_)}; }
  [[nodiscard]] bool is_bf16() const { return precision_ == Precision::bf16; }
  [[nodiscard]] std::size_t samples() const { return samples_; }
  [[nodiscard]] const MemoryPool& pool() const { return pool_; }
  Products& products();
  Convolutions& convolutions();

  [[nodiscard]] Memory take_for_samples(std::size_t bytes_each) const { return pool_.take(most_samples_ * bytes_each); }
  /// In the working precision.
  [[nodiscard]] Values take_values(std::size_t count_each) const { return take_fixed(most_samples_ * count_each); }
  [[nodiscard]] Values take_fixed(std::size_t count) const;
  /// The floats themselves, unless they must be rounded to the working precision.
  [[nodiscard]] Values in_working_precision(std::span<const float> column) const;

 private:
  cudaStream_t stream_;
  Precision precision_;
  std::size_t samples_ = 0;
  std::size_t most_samples_ = 0;
  MemoryPool pool_;
  Memory scratch_;
  std::optional<Products> products_;
  std::optional<Convolutions> convolutions_;
};

/// Floats that someone else keeps.
Values borrowed(const float* floats);

/// One step of a blueprint in one pass. It holds what the backward direction needs.
struct LayerCall {
  const Blueprint::Step& step;
  const CudaPass& pass;
  std::size_t input_size;
  Values input;
  Values addend;
  Values output{};
  Values working_weights{};
  Memory channels{};
  /// A ReLU's mask, or a pooling's winners.
  Memory choices{};
};

struct LayerGradient {
  /// Their sum is the gradient by the output.
  std::vector<Values> parts;
  bool wants_input;
  float* by_weights;
  Values by_input{};
  Values by_addend{};
};

void forward(Workshop& shop, LayerCall& call);
void backward(Workshop& shop, const LayerCall& call, LayerGradient& gradient);

}  // namespace troupe::gpu
