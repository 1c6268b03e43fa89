#include "core/description.hpp"
#include "tests/support/checks.hpp"
#include "troupe/graph.hpp"

namespace troupe::test {
namespace {

class Slots : public testing::Test {
 protected:
  Data read(const std::string& text) { return read_slot_values(scratch.write("lines.txt", text), options); }

  Scratch scratch;
  SlotOptions options{.slots = {{"click"}, {"user", ColumnType::keys}, {"weight"}}, .label = "click"};
};

TEST_F(Slots, OnlyTheNamedSlotWeightsTheSamples) {
  const Batch input = all_of(read("click:1 user:1 weight:70"));
  EXPECT_TRUE(input.sample_weights().empty());
  EXPECT_THAT(to_vector(input.dense("slot:weight")), ElementsAre(70));
  options.weight = "weight";
  EXPECT_THAT(to_vector(all_of(read("click:1 user:1 weight:70")).sample_weights()), ElementsAre(70));
  EXPECT_THAT(refusal([&] { read("click:1 user:1"); }), HasSubstr("\"weight\" has 0 values"));
  EXPECT_THAT(refusal([&] { read("click:1 user:1 weight:-1"); }), HasSubstr(":1: the weight -1 is negative"));
}

TEST_F(Slots, KeyZeroIsPaddingInBothFormats) {
  EXPECT_THAT(all_of(read("click:0 user:0 user:4")).keys("user").keys, ElementsAre(4));
  const auto path = scratch.write("counted.txt", "1 0 2 0 4 0");
  EXPECT_THAT(all_of(read_multislot(path, options)).keys("user").keys, ElementsAre(4));
  options.keep_zero = true;
  EXPECT_THAT(all_of(read_multislot(path, options)).keys("user").keys, ElementsAre(0, 4));
}

TEST_F(Slots, TheyAreReadAgainAsASavedModelHadThem) {
  const Data plain = read("click:1 user:0 weight:2");
  EXPECT_EQ(plain->prepared_for(plain->notes()), nullptr);
  EXPECT_EQ(plain->prepared_for({}), nullptr);
  const Data old = plain->prepared_for({{begun_by_0_1_note, "true"}});
  for (const Data& data : {old, plain->prepared_for(old->notes())}) {
    const Batch batch = all_of(data);
    EXPECT_THAT(batch.keys("user").keys, ElementsAre(0));
    EXPECT_THAT(to_vector(batch.sample_weights()), ElementsAre(2));
  }
  EXPECT_THAT(refusal([&] { (void)old->prepared_for(plain->notes()); }), HasSubstr("data.keep_zero"));
  options.slots[1].name = "User";
  EXPECT_THAT(refusal([&] { (void)read("click:1 User:1")->prepared_for(plain->notes()); }), HasSubstr("data.slots"));
}

TEST_F(Slots, ANearNameIsAMisspellingUnlessItStandsBesideTheSlot) {
  const std::string first = "click:1 user:1 weight:1\nclick:1 ";
  for (const char* name : {"User", "USER", "usr", "uesr", "users", "user_", "user_id"})
    EXPECT_THAT(refusal([&] { read(first + name + ":2"); }), HasSubstr(":2: the slot of")) << name;
  for (const char* rest : {"users:2 user:1", "user2:5", "session:2"}) EXPECT_EQ(read(first + rest)->size(), 2);
  options.ignore = {"users"};
  EXPECT_EQ(read(first + "users:2")->size(), 2);
}

TEST_F(Slots, AFewSamplesAreCheckedAgainstTheTrainingData) {
  const Notes trained = read("log:1 click:1 user:1 weight:1")->notes();
  options.needs_every_slot = false;
  EXPECT_EQ(read("log:2 click:1 weight:1")->prepared_for(trained), nullptr);
  EXPECT_THAT(refusal([&] { (void)read("uid:2 click:1 weight:1")->prepared_for(trained); }), HasSubstr("\"uid:2\""));
  const std::string whole = "click:1 user:1 weight:1\n";
  EXPECT_THAT(refusal([&] { (void)read(whole + "who:2 click:1 weight:1")->prepared_for(trained); }),
              HasSubstr(":2: the slot of \"who:2\""));
  EXPECT_EQ(read("new:2 " + whole + "\xEF\xBB\xBFuser:2 click:1 weight:1")->prepared_for(trained), nullptr);
}

TEST_F(Slots, TheLinesTellWhetherTheValueComesFirst) {
  EXPECT_THAT(all_of(read("1:click 5:user 0.5:weight")).keys("user").keys, ElementsAre(5));
  options = {.slots = {{"1"}, {"2", ColumnType::keys}, {"3", ColumnType::keys}}, .label = "1"};
  std::string lines;
  for (int i = 0; i < 300; ++i) lines += "0:1 3:2 2:3 77:408\n";
  EXPECT_EQ(all_of(read(lines)).keys("2").keys, std::vector<std::uint64_t>(300, 3));
  EXPECT_THAT(refusal([&] { read("0:1 3:2\n0:1 x:2\n" + lines); }),
              testing::StartsWith((scratch / "lines.txt").string() + ":2: expected"));
  EXPECT_THAT(refusal([&] { read("1:1 3:2"); }), HasSubstr("data.value_first"));
  options.value_first = true;
  EXPECT_THAT(all_of(read("1:1 3:2")).keys("2").keys, ElementsAre(3));
}

TEST_F(Slots, WithoutLabelsABlankLineIsAnEmptySample) {
  options.has_labels = false;
  const auto ends = [&](const Data& data, const char* column) { return all_of(data).keys(column).ends; };
  EXPECT_THAT(ends(read("\nuser:1\n\nuser:2\n\n"), "user"), ElementsAre(0, 1, 1, 2));
  EXPECT_THAT(ends(read_multislot(scratch.write("a", "0 1 1 0\n\n0 1 2 0\n"), options), "user"), ElementsAre(1, 1, 2));
  EXPECT_THAT(ends(read_libsvm(scratch.write("b", "# note\n\n1:1\n\n2:1\n"), {.has_labels = false}), "input"),
              ElementsAre(1, 1, 2));
}

TEST(SavedOptions, LibsvmAndNeighbourhoodsTakeThemOrRefuse) {
  const Scratch scratch;
  const auto path = scratch.write("nodes.svm", "0 1:5\n1 1:7");
  const Data from_zero = read_libsvm(path, {.features = 2, .first_index = 0});
  EXPECT_THAT(to_vector(all_of(read_libsvm(path, {.features = 2})->prepared_for(from_zero->notes())).dense("input")),
              ElementsAre(0, 5, 0, 7));
  const Notes from_one = read_libsvm(path, {.features = 2})->notes();
  EXPECT_THAT(refusal([&] { (void)from_zero->prepared_for(from_one); }), HasSubstr("data.first_index"));

  const std::vector<Edge> edges = {{0, 1}};
  const Notes trained = Graph(edges).neighbourhoods(from_zero, {0}, {2, 3})->notes();
  const Data usual = Graph(edges).neighbourhoods(read_libsvm(path, {.features = 2}), {0}, {});
  EXPECT_EQ(usual->prepared_for(trained)->notes(), trained);
  EXPECT_THAT(refusal([&] { (void)Graph(edges, true).neighbourhoods(from_zero, {0}, {})->prepared_for(trained); }),
              HasSubstr("data.directed"));
}

}  // namespace
}  // namespace troupe::test
