#include <zlib.h>

#include <numeric>

#include "tests/support/checks.hpp"
#include "troupe/data.hpp"

namespace troupe::test {
namespace {

using namespace std::string_literals;

std::string idx(const std::vector<std::uint32_t>& shape, const std::string& values, char type = 0x08) {
  std::string bytes = {0, 0, type, static_cast<char>(shape.size())};
  for (const std::uint32_t size : shape) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

Batch read_all(const Data& data) {
  std::vector<std::uint64_t> indices(data->size());
  std::iota(indices.begin(), indices.end(), 0);
  Batch batch(data->schema(), indices.size());
  data->read({.indices = indices}, batch);
  return batch;
}

class Idx : public testing::TestWithParam<bool> {
 protected:
  /// Gzipped or not, by the test's parameter. The name never says which.
  std::filesystem::path file(const std::string& name, const std::string& bytes) {
    if (!GetParam()) return scratch.write(name, bytes);
    gzFile packed = gzopen((scratch / name).c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), packed);
    gzclose(packed);
    return scratch / name;
  }

  Scratch scratch;
};

TEST_P(Idx, GivesScaledPixelsAndLabels) {
  const Batch batch =
      read_all(read_idx(file("x", idx({2, 1, 2}, "\x00\xFF\x33\x66"s)), file("y", idx({2}, "\x07\x09"))));
  EXPECT_EQ(batch.find("input")->shape, (Shape{1, 1, 2}));
  EXPECT_THAT(to_vector(batch.dense("input")), ElementsAre(0, 1, 0.2F, 0.4F));
  EXPECT_EQ(batch.integers("target")[1], 9);
}

TEST_P(Idx, ReadsBigEndianFloatsAsTheyAre) {
  EXPECT_THAT(to_vector(read_all(read_idx(file("x", idx({1, 1}, "\x3F\xC0\x00\x00"s, 0x0D)))).dense("input")),
              ElementsAre(1.5F));
}

TEST_P(Idx, RefusesEveryTruncationByName) {
  file("whole", idx({3, 2, 2}, std::string(12, 'a')));
  const std::string bytes = scratch.read("whole");
  for (std::size_t size = 2; size < bytes.size(); ++size) {
    EXPECT_THAT(refusal([&] { read_idx(scratch.write("cut", bytes.substr(0, size))); }),
                HasSubstr("cut: the file is truncated"))
        << size;
  }
}

TEST_P(Idx, RefusesTenImagesWithNineLabels) {
  const std::string message =
      refusal([&] { read_idx(file("images", idx({10, 1, 1}, "0123456789")), file("labels", idx({9}, "012345678"))); });
  EXPECT_THAT(message, HasSubstr("images has 10 samples"));
  EXPECT_THAT(message, HasSubstr("labels has 9 labels"));
}

TEST_P(Idx, ChecksSizesBeforeAllocating) {
  EXPECT_THAT(refusal([&] { read_idx(file("x", idx({1U << 30U, 28, 28}, "abc"))); }),
              HasSubstr("shorter than its header says"));
  EXPECT_THAT(refusal([&] { read_idx(file("x", idx({~0U, ~0U, ~0U}, "abc"))); }), HasSubstr("x: the shape"));
}

TEST_P(Idx, RefusesWhatIsNotIdx) {
  EXPECT_THAT(refusal([&] { read_idx(file("x", "label,pixel\n")); }), HasSubstr("not an IDX file"));
  EXPECT_THAT(refusal([&] { read_idx(file("x", idx({1}, "ab"))); }), HasSubstr("longer than its header says"));
  EXPECT_THAT(refusal([&] { read_idx(file("x", idx({0, 2, 2}, ""))); }), HasSubstr("no samples"));
  EXPECT_THAT(refusal([&] { read_idx(scratch / "absent"); }), HasSubstr("absent: No such file"));
}

INSTANTIATE_TEST_SUITE_P(PlainAndGzipped, Idx, testing::Bool());

// The system tests read the files that NumPy itself writes.
TEST(Npy, RefusesOrReadsEveryDamagedHeader) {
  const Scratch scratch;
  const std::string header = "{'descr': '<i2', 'fortran_order': True, 'shape': (2, 2), }\n";
  const std::string bytes =
      "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + "\1\0\2\0\3\0\4\0"s;
  EXPECT_THAT(to_vector(read_all(read_npy(scratch.write("x", bytes))).dense("input")), ElementsAre(1, 3, 2, 4));
  Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string damaged = bytes;
    damaged[random.below(bytes.size())] = static_cast<char>(random.below(128));
    const std::string message = refusal([&] { EXPECT_EQ(read_npy(scratch.write("x", damaged))->size(), 2); });
    EXPECT_THAT(message, testing::AnyOf(HasSubstr("x: "), HasSubstr("accepted")));
  }
}

TEST(Arrays, RefuseColumnsThatDoNotLineUp) {
  EXPECT_THAT(refusal([] { arrays({std::vector<float>(5), {2}}, {std::vector<int>(2)}); }),
              HasSubstr("not whole samples"));
  EXPECT_THAT(refusal([] { arrays({std::vector<float>(6), {2}}, {std::vector<int>(2)}); }),
              HasSubstr("\"target\" has 2 samples"));
}

TEST(Arrays, FingerprintEveryValue) {
  std::vector<float> values(1000);
  const std::uint64_t before = arrays({{"input", {values}}})->fingerprint();
  values[501] = 1;
  EXPECT_NE(arrays({{"input", {values}}})->fingerprint(), before);
}

}  // namespace
}  // namespace troupe::test
