// Which rows are held out, and how a table is read again for a saved model.

#include <numeric>
#include <set>

#include "core/description.hpp"
#include "tests/storage/csv_tables.hpp"

namespace troupe::test {
namespace {

/// Its label is its number.
std::string row_of(int row) { return fmt::format("{}.25,{},{}", row * 3, row % 3 == 0 ? "red" : "blue", row); }

Notes as_model(const Data& data) {
  Notes notes = data->notes();
  notes[model_note] = "{}";
  return notes;
}

std::set<float> labels_of(const Data& data) {
  const std::vector<float> labels = to_vector(all_of(data).dense("target"));
  return {labels.begin(), labels.end()};
}

class CsvSplit : public CsvTables {
 protected:
  CsvData split(const std::string& text, double share, const Notes& like = {}, std::uint64_t seed = 0) {
    return read(
        text, {.regression = true, .standardize_label = false, .validation_share = share, .seed = seed, .like = like});
  }

  const std::string table = table_of("a,b,y", 400, row_of);
};

TEST_F(CsvSplit, ASplitIsSeededAndOnlyItsTrainingRowsAreFitted) {
  const CsvData data = split(table, 0.25);
  EXPECT_NEAR(static_cast<double>(data.held_out->size()), 100, 25);
  std::set<float> all = labels_of(data.samples);
  all.merge(labels_of(data.held_out));
  EXPECT_EQ(all.size(), 400);
  EXPECT_EQ(data.samples->size() + data.held_out->size(), 400);
  const std::vector<float> trained = inputs_of(data.samples);
  EXPECT_NEAR(std::reduce(trained.begin(), trained.end()), static_cast<double>(data.samples->size()), 1e-2);
  EXPECT_NE(labels_of(split(table, 0.25, {}, 1).held_out), labels_of(data.held_out));
}

TEST_F(CsvSplit, ARowKeepsItsSideWhateverHappensToTheFile) {
  const CsvData first = split(table, 0.25);
  const std::set<float> held_out = labels_of(first.held_out);
  const auto respelled = [](int row) {
    return fmt::format("{};{},250;{};{}", row + 1, row * 3, row % 3 == 0 ? "RED" : "Blue", row);
  };
  for (const std::string& text :
       {table_of("a,b,y", 400, [](int row) { return row_of(399 - row); }),
        table_of("a,b,y", 800, [](int row) { return row_of(row % 400); }), table_of(";a;b;y", 400, respelled)}) {
    EXPECT_EQ(labels_of(split(text, 0.25).held_out), held_out) << text.substr(0, 50);
    EXPECT_EQ(labels_of(split(text, 0.25, as_model(first.samples), 9).held_out), held_out) << text.substr(0, 50);
  }
  std::set<float> shifted =
      labels_of(split(table_of("a,b,y", 400, [](int row) { return row_of(row + 50); }), 0.25).held_out);
  shifted.erase(shifted.lower_bound(400), shifted.end());
  EXPECT_EQ(shifted, std::set(held_out.lower_bound(50), held_out.end()));
}

TEST_F(CsvSplit, AShareThatWouldScoreTrainedRowsIsRefused) {
  const Notes model = as_model(split(table, 0.25).samples);
  const auto complaint = [&](const std::string& text, double share, const Notes& notes) {
    return refusal([&] { split(text, share, notes); });
  };
  for (const std::string& text : {table, table_of("a,b,y", 60, row_of), table_of("a,b,y", 4000, row_of)})
    EXPECT_THAT(complaint(text, 0.4, model), HasSubstr("a validation_share of 0.4 would score rows"));
  EXPECT_THAT(complaint(table, 0.1, model), HasSubstr("accepted"));
  const std::string other = table_of("a,b,y", 400, [](int row) { return row_of(row + 395); });
  EXPECT_THAT(complaint(other, 0.4, model), HasSubstr("accepted"));
  // Training goes on with all the rows, and then with another file.
  const Notes later = as_model(split(other, 0.25, as_model(split(table, 0, model).samples)).samples);
  EXPECT_THAT(complaint(table, 0.25, later), HasSubstr("would score rows"));
}

TEST_F(CsvSplit, ASmallFileGetsBothSidesOrARefusal) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const std::string text = table_of("a,b,y", 5, row_of);
    const CsvData data = split(text, 0.2, {}, seed);
    ASSERT_NE(data.held_out, nullptr);
    EXPECT_EQ(labels_of(split(text, 0.2, as_model(data.samples)).held_out), labels_of(data.held_out));
  }
  EXPECT_THAT(refusal([&] { split(table_of("a,b,y", 2, row_of), 0.001); }), HasSubstr("2 rows are too few"));
}

TEST_F(CsvSplit, ATableWithFewPossibleRowsHasEachOnBothSides) {
  const CsvData data = split(
      table_of("a,b,y", 400, [](int row) { return fmt::format("{},{},{}", row % 2, row / 2 % 2, row % 4); }), 0.25);
  EXPECT_EQ(labels_of(data.samples).size(), 4);
  EXPECT_EQ(labels_of(data.held_out).size(), 4);
  EXPECT_NEAR(static_cast<double>(data.held_out->size()), 100, 25);
}

TEST_F(CsvSplit, SamplesArePreparedForASavedModel) {
  const CsvData first = split(table, 0.25, {}, 1);
  const Notes model = as_model(first.samples);
  const CsvData second = split(table, 0.25, {}, 2);
  std::filesystem::remove(scratch / "t.csv");
  EXPECT_EQ(second.samples->prepared_for(model)->fingerprint(), first.samples->fingerprint());
  EXPECT_EQ(second.held_out->prepared_for(model)->fingerprint(), first.held_out->fingerprint());
  EXPECT_EQ(second.samples->prepared_for(model)->notes(), first.samples->notes());
  EXPECT_EQ(first.samples->prepared_for(model), nullptr);
  EXPECT_EQ(first.samples->prepared_for({}), nullptr);
}

TEST_F(CsvSplit, AnOptionThatContradictsTheModelIsNamed) {
  const Notes model = as_model(read(table, {.regression = true}).samples);
  for (const auto& each : std::vector<std::pair<std::string, CsvOptions>>{
           {"data.label", {.label = "a", .regression = true}},
           {"data.ignore", {.regression = true, .ignore = {"b"}}},
           {"data.categories", {.regression = true, .categories = {0}}},
           {"data.standardize ", {.regression = true, .standardize = false}},
           {"data.standardize_label", {.regression = true, .standardize_label = false}}})
    EXPECT_THAT(refusal([&] { (void)read(table, each.second).samples->prepared_for(model); }), HasSubstr(each.first));
}

TEST_F(CsvSplit, AFreshLastLayerGetsNewLabelsAndTheSameInputs) {
  Notes model = as_model(read("a,y\n1,cat\n5,dog\n").samples);
  model[new_labels_note] = "true";
  const Data birds = read("y,a\nowl,7\nemu,9\ntit,3\n", {.like = model}).samples;
  EXPECT_THAT(inputs_of(birds), ElementsAre(2, 3, 0));
  EXPECT_EQ(birds->notes().at("classes"), R"(["emu","owl","tit"])");
  EXPECT_EQ(birds->prepared_for(model), nullptr);
  const Data weights = read("a,kilos\n7,10\n9,30\n", {.regression = true}).samples->prepared_for(model);
  EXPECT_THAT(inputs_of(weights), ElementsAre(2, 3));
  EXPECT_THAT(to_vector(all_of(weights).dense("target")), ElementsAre(-1, 1));
  EXPECT_FALSE(weights->notes().contains("classes"));
}

}  // namespace
}  // namespace troupe::test
