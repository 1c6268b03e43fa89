#include "actors/topologies/local/signs.hpp"

#include <algorithm>
#include <cmath>

#include "core/vector_math.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr std::size_t entries_in_a_word = 16;

TROUPE_VECTORIZED std::vector<std::uint32_t> sparse_words(std::span<float> residual, float threshold) {
  // Most runs have nothing to send, which vector instructions find out at once.
  constexpr std::size_t run = 32;
  std::vector<std::uint32_t> words;
  for (std::size_t begin = 0; begin < residual.size(); begin += run) {
    const std::size_t end = std::min(begin + run, residual.size());
    unsigned found = end - begin < run ? 1 : 0;
    if (found == 0) {
      for (std::size_t i = 0; i < run; ++i) found += std::abs(residual[begin + i]) >= threshold ? 1 : 0;
    }
    for (std::size_t i = begin; found > 0 && i < end; ++i) {
      if (std::abs(residual[i]) < threshold) continue;
      words.push_back(static_cast<std::uint32_t>(2 * i) + (residual[i] < 0 ? 1 : 0));
      residual[i] -= std::copysign(threshold, residual[i]);
    }
  }
  return words;
}

std::vector<std::uint32_t> dense_words(const std::vector<std::uint32_t>& sparse, std::size_t size) {
  std::vector<std::uint32_t> words((size + entries_in_a_word - 1) / entries_in_a_word);
  for (const std::uint32_t word : sparse) words[word / 32] |= 1U << (word % 32);
  return words;
}

TROUPE_VECTORIZED void clamp(std::span<float> values, float bound) {
  for (float& value : values) value = std::clamp(value, -bound, bound);
}

float adapted(float threshold, double density) {
  constexpr float factor = 0.96593632F;  // 0.5^(1/20)
  if (density > 1e-2) return threshold / factor;
  return density < 1e-4 ? std::max(threshold * factor, 1e-30F) : threshold;
}

}  // namespace

void Signs::add_to(std::span<float> vector) const {
  const auto apply = [&](std::size_t word) {
    if (word / 2 >= vector.size()) throw Error("a node sent signs of the wrong size");
    vector[word / 2] += word % 2 == 0 ? threshold : -threshold;
  };
  if (!is_dense) return void(std::ranges::for_each(words, apply));
  for (std::size_t i = 0; i < words.size(); ++i) {
    for (std::uint32_t bits = words[i]; bits != 0; bits &= bits - 1) apply((32 * i) + std::countr_zero(bits));
  }
}

Signs take_signs(std::span<float> residual, std::size_t trained, float& threshold, std::uint64_t step) {
  constexpr std::uint64_t clamping_period = 5;
  constexpr float thresholds_kept = 5;
  Signs signs{.threshold = threshold, .words = sparse_words(residual, threshold)};
  const std::size_t sent = signs.words.size();
  signs.is_dense = sent > residual.size() / entries_in_a_word;
  if (signs.is_dense) signs.words = dense_words(signs.words, residual.size());
  if (step % clamping_period == 0) clamp(residual, thresholds_kept * threshold);
  threshold = adapted(threshold, static_cast<double>(sent) / static_cast<double>(trained));
  return signs;
}

}  // namespace troupe
