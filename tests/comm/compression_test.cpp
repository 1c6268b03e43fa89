#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cmath>

#include "actors/topologies/local/signs.hpp"
#include "core/halves.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

template <class Half>
void expect_as_eigen(Compression type) {
  // Every 16-bit value, every tie between two of them, and the floats beside those.
  std::vector<float> values;
  for (std::uint32_t high = 0; high < 1U << 20U; ++high) {
    for (const std::uint32_t low : {0U, 1U, 0xFFFU}) values.push_back(std::bit_cast<float>((high << 12U) | low));
  }
  std::vector<float> packed(packed_size(values.size() + 1));
  std::vector<float> unpacked(values.size());
  std::vector<float> rounded(values.size());
  pack_halves(type, values, packed.data(), 1);
  unpack_halves(type, packed.data(), 1, unpacked);
  round_to(type, values.data(), rounded);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto expected = static_cast<float>(Half(values[i]));
    const auto is_right = [&](float found) { return std::isnan(values[i]) ? std::isnan(found) : found == expected; };
    if (!is_right(rounded[i]) || !is_right(unpacked[i])) FAIL() << values[i] << " became " << rounded[i];
  }
}

TEST(Halves, Fp16RoundsAsEigenDoes) { expect_as_eigen<Eigen::half>(Compression::fp16); }
TEST(Halves, Bf16RoundsAsEigenDoes) { expect_as_eigen<Eigen::bfloat16>(Compression::bf16); }

TEST(Signs, WhatIsSentAndWhatStaysMakeUpTheResidual) {
  Random random(1);
  for (const float first : {0.5F, 1.5F, 2.0F, 3.0F, 8.0F}) {
    std::vector<float> residual = random_values(1003, random);
    const std::vector<float> before = residual;
    const auto sent = std::ranges::count_if(before, [&](float value) { return std::abs(value) >= first; });
    float threshold = first;
    const Signs signs = take_signs(residual, residual.size(), threshold, 1);
    EXPECT_EQ(signs.words.size(), std::min<std::size_t>(sent, 63));
    EXPECT_EQ(threshold > first, sent > 10);
    EXPECT_EQ(threshold < first, sent == 0);
    EXPECT_EQ(std::ranges::mismatch(residual, before).in1 == residual.end(), sent == 0);
    signs.add_to(residual);
    EXPECT_THAT(residual, near(before, 1e-6F));
  }
}

TEST(Signs, EveryFifthStepClampsTheResidual) {
  std::vector<float> residual = {-100, 3, 100};
  float threshold = 1;
  const Signs signs = take_signs(residual, residual.size(), threshold, 5);
  EXPECT_THAT(residual, ElementsAre(-5, 2, 5));
  EXPECT_THROW(signs.add_to(std::span(residual).first(2)), Error);
}

TEST(Signs, TheThresholdFollowsTheShareOfTheTrainedEntries) {
  std::vector<float> residual(100'000);
  residual[0] = 1;
  float threshold = 1;
  take_signs(residual, 10, threshold, 1);
  EXPECT_GT(threshold, 1);
}

}  // namespace
}  // namespace troupe::test
