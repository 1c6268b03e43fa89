#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "storage/text/records.hpp"
#include "tests/support/checks.hpp"
#include "troupe/graph.hpp"

namespace troupe::test {
namespace {

class TextData : public testing::Test {
 protected:
  std::filesystem::path file(const std::string& text) { return scratch.write("data.txt", text); }

  Scratch scratch;
  const SlotOptions slots{.slots = {{"click"}, {"ids", ColumnType::keys}, {"size", ColumnType::dense, {2}}},
                          .label = "click"};
};

TEST_F(TextData, LibsvmAsKeysOrDense) {
  const auto path = file("\xEF\xBB\xBF+1 3:1 1:0.5 # a comment\r\n\r\n-1\r\n# another\n1\tqid:4  2:-2e1 ");
  const Batch keys = all_of(read_libsvm(path, {.binary_labels = true}));
  EXPECT_THAT(to_vector(keys.dense("target")), ElementsAre(1, 0, 1));
  EXPECT_THAT(keys.keys("input").keys, ElementsAre(3, 1, 2));
  EXPECT_THAT(keys.keys("input").values, ElementsAre(1, 0.5, -20));
  EXPECT_THAT(keys.keys("input").ends, ElementsAre(2, 2, 3));
  const Batch dense = all_of(read_libsvm(path, {.features = 3}));
  EXPECT_THAT(to_vector(dense.dense("target")), ElementsAre(1, -1, 1));
  EXPECT_THAT(to_vector(dense.dense("input")), ElementsAre(0.5, 0, 1, 0, 0, 0, 0, -20, 0));
}

TEST_F(TextData, BothSlotFormatsGiveTheSameSamples) {
  for (const Data& data : {read_multislot(file("1 0 2 17 18446744073709551615 2 0.5 1\n1 1 0 0\n"), slots),
                           read_slot_values(file("ids:17 size:0.5 other:x click:0 ids:-1 size:1\nclick:1\n"), slots)}) {
    const Batch batch = all_of(data);
    EXPECT_THAT(to_vector(batch.dense("target")), ElementsAre(0, 1));
    EXPECT_THAT(batch.keys("ids").keys, ElementsAre(17, ~0ULL));
    EXPECT_TRUE(batch.keys("ids", 1).empty());
    EXPECT_THAT(to_vector(batch.dense("size")), ElementsAre(0.5, 1, 0, 0));
  }
}

TEST_F(TextData, ABadLineIsNamed) {
  const auto expect = [&](const std::string& text, const auto& read, const std::string& cause) {
    const auto path = file(text);
    EXPECT_THAT(refusal([&] { read(path); }), testing::AllOf(HasSubstr(path.string() + ":3: "), HasSubstr(cause)))
        << text;
  };
  const auto libsvm = [](const auto& path) { return read_libsvm(path, {.features = 4}); };
  expect("1 1:1\n\nyes 1:1", libsvm, "\"yes\"");
  expect("1 1:1\n\n1 2", libsvm, "index:value");
  expect("1 1:1\n\n1 2:nan", libsvm, "a finite number");
  expect("1 1:1\n\n1 2:0,5", libsvm, "\"0,5\"");
  expect("1 1:1\n\n1 0:1", libsvm, "first_index");
  expect("1 1:1\n\n1 5:1", libsvm, "from 1 to 4");
  const auto multislot = [&](const auto& path) { return read_multislot(path, slots); };
  expect("\n\n1 0 99999999999 1", multislot, "the end of the line");
  expect("\n\n1 0 0 1 0.5", multislot, "has 1 value, but needs 2");
  expect("\n\n1 0 0 0 7", multislot, "after the last");
  const auto slot_values = [&](const auto& path) { return read_slot_values(path, slots); };
  expect("\n\nids:4", slot_values, "\"click\" has 0 values");
  expect("\n\nclick:1 ids:18446744073709551616", slot_values, "64 bits");
  expect("\n\nclick:1 ids:4:0.5", slot_values, "\"4:0.5\"");
  expect("\n\nclick:1,ids:4", slot_values, "\"1,ids:4\"");
  const auto edges = [](const auto& path) { return Graph::read(path); };
  expect("1 2\n% note\n3", edges, "a second node");
  expect("1,2\n\n3,4,0", edges, "above 0");
  expect("1,2\n\n3,,4", edges, "a cell is empty");
  expect("1,2\n\n#REF!,4", edges, "a spreadsheet's error");
  expect("1;2\n\n3;4;0,5", edges, "\"0,5\"");
  expect("from to\n\nann bob", edges, "\"ann\"");
}

TEST_F(TextData, AnEdgeListMayComeFromASpreadsheet) {
  const std::uint64_t plain = Graph({{1, 2}, {2, 3, 0.5}}).walks({})->fingerprint();
  for (const char* text : {"# a graph\n1 2\n2\t3\t0.5", "Source,Target,Weight\r\n1,2,\r\n2, 3, 0.5\r\n,,\r\n",
                           "\"id_1\";\"id_2\"\n\"1\";\"2\"\n2;3;0.5", "1.0 2.0\n2.00e+00 3E+00 5e-01"})
    EXPECT_EQ(Graph::read(file(text)).walks({})->fingerprint(), plain) << text;
  for (const char* rounded : {"1 1.23457E+12", "1 2.5", "1 1e999", "1 9007199254740993.0"})
    EXPECT_THAT(refusal([&] { (void)Graph::read(file(rounded)); }), HasSubstr("a whole number of 64 bits"));
}

TEST_F(TextData, BytesThatAreNotTextAreRefused) {
  EXPECT_THAT(refusal([&] { read_libsvm(file("1 \xff\xff\xff\x7f")); }), HasSubstr(":1: expected index:value"));
}

TEST_F(TextData, AMisspeltSlotIsRefusedButAnAbsentOneIsNot) {
  EXPECT_THAT(refusal([&] { read_slot_values(file("click:1 id:4 size:1 size:2"), slots); }),
              HasSubstr("no line has the declared slot \"ids\", but there are undeclared ones, as in \"id:4\""));
  EXPECT_EQ(read_slot_values(file("click:1 size:1 size:2"), slots)->size(), 1);
}

TEST_F(TextData, AFolderIsItsFilesInOrderPlainOrGzipped) {
  gzFile packed = gzopen((scratch / "part-0.gz").c_str(), "w");
  gzputs(packed, "1 1:1\n2 1:1");
  gzclose(packed);
  for (const auto& [name, text] :
       {std::pair("part-1", ""), {"part-2", "3 1:1"}, {"_SUCCESS", "x"}, {".part-2.crc", "x"}})
    (void)scratch.write(name, text);
  EXPECT_THAT(to_vector(all_of(read_libsvm(scratch.path())).dense("target")), ElementsAre(1, 2, 3));
}

TEST_F(TextData, SamplesPastTheLimitOnMemoryComeBackFromTheDisk) {
  RecordWriter writer({{"input", ColumnType::keys}}, 1000);
  std::vector<std::uint64_t> expected;
  for (std::uint64_t i = 0; i < 5000; ++i) {
    writer[0].keys.assign(i % 3, i);
    expected.insert(expected.end(), i % 3, i);
    writer.end_sample();
  }
  EXPECT_EQ(all_of(writer.finish()).keys("input").keys, expected);
}

TEST(Graphs, WalksFollowEdgesByWeightAndNoiseFollowsDegree) {
  const Graph graph({{10, 20, 1}, {10, 30, 15}}, true);
  const Batch batch = all_of(graph.walks({.walks = 4000, .length = 5, .noise = 1}));
  std::map<std::vector<std::uint64_t>, double> walks;
  for (std::size_t i = 0; i < batch.size(); ++i) ++walks[{batch.keys("walk", i).begin(), batch.keys("walk", i).end()}];
  EXPECT_EQ(walks.size(), 4);
  EXPECT_EQ(walks[{20}], 4000);
  EXPECT_NEAR((walks[{10, 20}]), 4000.0 / 16, 60);
  EXPECT_NEAR((walks[{10, 30}]), 4000.0 * 15 / 16, 60);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(batch.keys("noise").keys, 20)), 12000 / (1 + std::pow(15, 0.75)),
              140);
}

TEST(Graphs, ANeighbourhoodHasEachNodeBesideItsNeighboursMean) {
  const Data nodes = arrays({std::vector<float>{1, 10, 100, 7}, {1}}, {std::vector{4, 5, 6, 7}});
  const Batch batch = all_of(Graph({{0, 1}, {1, 2}}, true).neighbourhoods(nodes, {0, 3}, {2, 4}));
  EXPECT_THAT(to_vector(batch.dense("input")), ElementsAre(1, 10, 10, 100, 10, 100, 7, 7, 7, 7, 7, 7));
  EXPECT_EQ(batch.integers("target")[0], 4);
  EXPECT_EQ(batch.integers("target")[1], 7);
  EXPECT_THAT(refusal([&] { (void)Graph({{0, 4}}).neighbourhoods(nodes, {0}, {}); }), HasSubstr("there is a node 4"));
}

}  // namespace
}  // namespace troupe::test
