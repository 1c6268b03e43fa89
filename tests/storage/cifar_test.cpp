#include <cmath>
#include <set>

#include "tests/support/checks.hpp"
#include "troupe/images.hpp"

namespace troupe::test {
namespace {

/// Its byte i is i + 7, modulo 251.
std::string record(const std::string& labels) {
  std::string bytes = labels;
  for (int i = 0; i < 3072; ++i) bytes += static_cast<char>((i + 7) % 251);
  return bytes;
}

Batch sample_of(const Data& data, std::uint64_t index, bool training = false, std::uint64_t epoch = 0) {
  Batch batch(data->schema(), 1);
  data->read({.indices = {&index, 1}, .training = training, .epoch_random = Random(epoch)}, batch);
  return batch;
}

TEST(Cifar, RecordsHaveExactPixelsAndLabelsAndAPartialOneIsRefused) {
  const Scratch scratch;
  const auto ten = scratch.write("ten.bin", record("\x03") + record("\x09"));
  const auto hundred = scratch.write("hundred.bin", record("\x01\x02") + record("\x13\x63"));
  for (const auto& [data, label] :
       {std::pair(read_cifar({ten, ten}), 9), {read_cifar({hundred}, 100), 99}, {read_cifar({hundred}, 20), 19}}) {
    const Batch batch = sample_of(data, data->size() - 1);
    EXPECT_EQ(batch.integers("target")[0], label);
    ASSERT_EQ(batch.schema()[0].shape, (Shape{3, 32, 32}));
    for (int i = 0; i < 3072; ++i) ASSERT_EQ(batch.dense("input")[i], static_cast<float>((i + 7) % 251) / 255) << i;
  }
  const auto partial = scratch.write("partial.bin", record("\x03") + record("\x03").substr(0, 100));
  EXPECT_THAT(refusal([&] { read_cifar({partial}); }), HasSubstr("partial.bin: record 2 has 100 of 3073 bytes"));
  EXPECT_THAT(refusal([&] { read_cifar({hundred}); }), HasSubstr("is CIFAR-100"));
  EXPECT_THAT(refusal([&] { read_cifar({ten}, 100); }), HasSubstr("is CIFAR-10,"));
}

TEST(ImageTransforms, CropAndMirrorAtRandomOnlyInTraining) {
  const Scratch scratch;
  const Data data = read_cifar({scratch.write("one.bin", record("\x03"))}, 10,
                               {.padding = 1, .crop = 30, .mirror = true, .deviation = {1.0F / 255}});
  EXPECT_FLOAT_EQ(sample_of(data, 0).dense("input")[0], 7 + 33);
  std::set<std::vector<float>> views;
  std::set<long> corners;
  for (std::uint64_t epoch = 0; epoch < 600; ++epoch) {
    const std::vector<float> view = to_vector(sample_of(data, 0, true, epoch).dense("input"));
    views.insert(view);
    corners.insert(std::lround(view[0]));
  }
  EXPECT_EQ(views.size(), 5 * 5 * 2);
  EXPECT_THAT(corners, testing::IsSupersetOf({0, 7, 7 + 31}));
}

}  // namespace
}  // namespace troupe::test
