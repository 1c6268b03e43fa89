#include <rapidcheck.h>

#include <limits>
#include <set>
#include <utility>

#include "core/archive.hpp"
#include "core/seeds.hpp"
#include "core/tensors.hpp"
#include "core/threads.hpp"
#include "core/vector_math.hpp"
#include "tests/support/checks.hpp"
#include "troupe/batch.hpp"
#include "troupe/eigen.hpp"

namespace troupe::test {
namespace {

TEST(AllCores, VisitEachIndexOnceAndThrowWhatTheLowestThrew) {
  std::vector<int> visits(1000);
  for_each_on_all_cores(visits.size(), SIZE_MAX, [&](std::size_t index) { ++visits[index]; });
  EXPECT_THAT(visits, testing::Each(1));
  const auto fail_late = [](std::size_t index) {
    if (index >= 500) throw InputError(std::to_string(index));
  };
  EXPECT_EQ(refusal([&] { for_each_on_all_cores(1000, SIZE_MAX, fail_late); }), "500");
}

TEST(Random, HasTheRightMoments) {
  Random random(7);
  constexpr int draws = 200000;
  double uniform = 0;
  double normal = 0;
  double squares = 0;
  for (int i = 0; i < draws; ++i) {
    uniform += random.uniform(2, 4);
    const float value = random.normal();
    normal += value;
    squares += value * value;
  }
  EXPECT_NEAR(uniform / draws, 3, 0.01);
  EXPECT_NEAR(normal / draws, 0, 0.01);
  EXPECT_NEAR(squares / draws, 1, 0.02);
}

TEST(Random, ForksDifferByKeyAndByTheOrderOfKeys) {
  std::set<std::uint64_t> firsts;
  for (std::uint64_t a = 0; a < 50; ++a) {
    for (std::uint64_t b = 0; b < 50; ++b) firsts.insert(Random(0).fork(a).fork(b)());
  }
  EXPECT_EQ(firsts.size(), 2500);
}

TEST(Permutation, VisitsEachIndexOnce) {
  EXPECT_TRUE(rc::check([](std::uint64_t seed) {
    const auto size = *rc::gen::inRange<std::uint64_t>(1, 3000);
    const Permutation order(size, Random(seed));
    std::set<std::uint64_t> seen;
    for (std::uint64_t position = 0; position < size; ++position) seen.insert(order(position));
    RC_ASSERT(seen.size() == size);
    RC_ASSERT(*seen.rbegin() == size - 1);
  }));
}

TEST(Permutation, GivesEveryOrderOfATinySetEquallyOften) {
  std::map<std::array<std::uint64_t, 3>, int> counts;
  for (std::uint64_t seed = 0; seed < 24000; ++seed) {
    const Permutation order(4, Random(seed));
    ++counts[{order(0), order(1), order(2)}];
  }
  ASSERT_EQ(counts.size(), 24);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 150);
}

TEST(Batch, HoldsDenseIntegerAndRaggedColumns) {
  const Schema schema = {{"x", ColumnType::dense, {2}}, {"n", ColumnType::integer}, {"ids", ColumnType::keys}};
  Batch batch(schema, 3);
  batch.dense("x")[5] = 1.5F;
  batch.integers("n")[2] = -4;
  batch.set_keys("ids", 0, std::vector<std::uint64_t>{7});
  batch.set_keys("ids", 2, std::vector<std::uint64_t>{~0ULL, 9});
  EXPECT_TRUE(batch.keys("ids", 1).empty());

  Batch copy(schema, 1);
  copy.copy_sample(0, batch, 2);
  EXPECT_THAT(to_vector(copy.dense("x")), ElementsAre(0, 1.5F));
  EXPECT_EQ(copy.integers("n")[0], -4);
  EXPECT_EQ(copy.keys("ids", 0)[0], ~0ULL);
  EXPECT_THAT(refusal([&] { std::ignore = batch.dense("y"); }), HasSubstr("no column \"y\" in x: dense [2]"));
  EXPECT_THAT(refusal([&] { std::ignore = batch.dense("n"); }), HasSubstr("another type"));
  EXPECT_THAT(refusal([&] { batch.set_keys("ids", 1, {}); }), HasSubstr("rising order"));
}

TEST(Weights, AreArrangedByNameAndRefusedByName) {
  const Weights weights({{"b", {1}}, {"a", {2}}}, {3, 1, 2});
  EXPECT_THAT(to_vector(arranged(weights, {{"a", {2}}, {"b", {1}}}).values()), ElementsAre(1, 2, 3));
  EXPECT_THAT(refusal([&] { arranged(weights, {{"a", {2}}}); }), HasSubstr("\"b\" that the model lacks"));
  EXPECT_THAT(refusal([&] { arranged(weights, {{"a", {3}}}); }), HasSubstr("\"a\" is [2] in the weights but [3]"));
  EXPECT_THAT(refusal([&] { arranged(weights, {{"c", {}}}); }), HasSubstr("lack the model's tensor \"c\""));
}

TEST(FloatPool, ReusesABufferOnlyWhenItsLastSliceIsGone) {
  const FloatPool pool;
  Floats slice = pool.take(100).slice(10, 20);
  const float* address = slice.data() - 10;
  const Floats other = pool.take(100);
  EXPECT_NE(other.data(), address);
  slice = {};
  EXPECT_EQ(pool.take(100).data(), address);
}

TEST(FiniteCheck, FindsEachKindAtEachPosition) {
  using Limits = std::numeric_limits<float>;
  std::vector<float> values(70, Limits::max());
  values[3] = Limits::denorm_min();
  EXPECT_TRUE(all_finite(values));
  for (const float bad : {Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()}) {
    for (float& value : values) {
      const float before = std::exchange(value, bad);
      EXPECT_FALSE(all_finite(values));
      value = before;
    }
  }
}

TEST(Archive, RefusesALengthBeyondItsBytesBeforeAllocating) {
  std::vector<double> values;
  EXPECT_THROW(unpack(pack(std::uint64_t{1} << 60U), values), Error);
}

TEST(EigenViews, ShareTheMemory) {
  std::vector<float> values = {1, 2, 3, 4, 5, 6};
  as_matrix(std::span(values), 2)(1, 0) = 40;
  EXPECT_EQ(values[3], 40);
  EXPECT_EQ(as_vector(std::span<const float>(values)).sum(), 57);
}

}  // namespace
}  // namespace troupe::test
