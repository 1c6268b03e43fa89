#include "models/population/noise.hpp"

#include <utility>

#include "core/vector_math.hpp"

namespace troupe {
namespace {

TROUPE_VECTORIZED void add_to_run(Range run, Random random, float deviation, float* vector) {
  constexpr std::uint64_t halves = 0x0000FFFF0000FFFF;
  constexpr std::int32_t mean = 4 * 65535;
  // 65536 * sqrt(8 / 12)
  const float scale = deviation / 53509.92F;
  for (std::uint64_t i = run.begin; i < run.end; ++i) {
    Random own = random.after(2 * i);
    const std::uint64_t first = own();
    const std::uint64_t second = own();
    const std::uint64_t sums =
        (first & halves) + ((first >> 16U) & halves) + (second & halves) + ((second >> 16U) & halves);
    vector[i] += scale * static_cast<float>(static_cast<std::int32_t>((sums >> 32U) + (sums & 0xFFFFFFFF)) - mean);
  }
}

}  // namespace

void add_noise(const std::vector<Tensor>& tensors, Range range, Random random, float deviation,
               std::span<float> vector) {
  std::uint64_t end = 0;
  for (const Tensor& tensor : tensors) {
    const std::uint64_t begin = std::exchange(end, end + element_count(tensor.shape));
    if (tensor.trained)
      add_to_run({std::max(begin, range.begin), std::min(end, range.end)}, random, deviation, vector.data());
  }
}

}  // namespace troupe
