#include "troupe/csv.hpp"

#include <fmt/format.h>

#include "tests/support/checks.hpp"
#include "troupe/job.hpp"
#include "troupe/layers.hpp"

namespace troupe::test {
namespace {

class Csv : public testing::Test {
 protected:
  CsvData read(const std::string& text, const CsvOptions& options = {.standardize = false}) {
    return read_csv(scratch.write("t.csv", text), options);
  }
  std::vector<float> inputs(const std::string& text, const CsvOptions& options = {.standardize = false}) {
    return to_vector(all_of(read(text, options).samples).dense("input"));
  }
  std::string why_not(const std::string& text, const CsvOptions& options = {}) {
    return refusal([&] { read(text, options); });
  }

  Scratch scratch;
  const std::string clean = "size,colour,kind\n1.5,red,cat\n-2,blue,dog\n1000.25,red,dog\n";
};

TEST_F(Csv, EveryWayOfSavingGivesTheSameSamples) {
  for (const std::string& text : std::vector<std::string>{
           clean, "1.5,red,cat\n-2,blue,dog\n1000.25,red,dog",
           "\xEF\xBB\xBFsize;colour;kind\r\n1,5;red;cat\r\n-2;blue;dog\r\n1.000,25;red;dog\r\n",
           "size\tcolour\tkind\r1.5\tred\tcat\r-2\tblue\tdog\r1000.25\tred\tdog\r",
           "\"size\",\"colour\",\"kind\"\n\"1.5\",\"red\",\"cat\"\n\"-2\",blue,dog\n\"1,000.25\",red,dog\n",
           "Pets of 2024\n\nSIZE, Colour, Kind\n1.5, Red, cat\n\n,,\n-2, BLUE, dog\n1.00025e3, red, Dog\n\n",
           "size,colour,kind\n1.5,\u00a0red,cat\n-2,blue,dog\u00a0\n1\u00a0000.25,red,dog\n",
           "  size  colour kind\n   1.5  red    cat \n    -2  \"blue\" dog\n1000.25 red    dog\n",
           "size colour kind\n1,5 red cat\n-2 blue dog\n1000,25 red dog\n",
           ",Unnamed: 0,size,colour,kind\n0,4,1.5,red,cat\n1,7,-2,blue,dog\n2,9,1000.25,red,dog\n",
           "Pets,,\nsize,colour,kind\n1.5,red,cat\n-2,blue,dog\n1000.25,red,dog\n",
           "sep=;\nsize;colour;kind;\n1.5;red;cat;\n-2;blue;dog;\n1000.25;red;dog;\n",
           ",size,colour,kind\n0,1.5,red,cat\n1,-2,blue,dog\n2,1000.25,red,dog\n"}) {
    const Data data = read(text).samples;
    const Batch batch = all_of(data);
    EXPECT_THAT(to_vector(batch.dense("input")), ElementsAre(1.5, 0, 1, -2, 1, 0, 1000.25, 0, 1)) << text;
    EXPECT_THAT(std::vector(batch.integers("target").begin(), batch.integers("target").end()), ElementsAre(0, 1, 1));
    EXPECT_EQ(data->notes().at("classes"), R"(["cat","dog"])") << text;
  }
}

TEST_F(Csv, ALongFileIsCutBetweenRowsThoughItsCellsHaveSeveralLines) {
  constexpr std::size_t rows = 30'000;
  std::string text = "note,size,kind\n";
  // Wherever a chunk ends, it is likely to be inside the quotes. What follows that would be an error by itself.
  for (std::size_t row = 0; row < rows; ++row)
    text +=
        fmt::format("\"Dear all{}\n\n\n\nyours, \"\"{}\"\"\",{}.5,{}\n", std::string(row % 97, '.'), row, row, row % 2);
  const CsvOptions options{.ignore = {"note"}, .standardize = false};
  const std::vector<float> sizes = inputs(text, options);
  ASSERT_EQ(sizes.size(), rows);
  for (std::size_t row = 0; row < rows; ++row) ASSERT_EQ(sizes[row], static_cast<float>(row) + 0.5F);
  const std::string last_line = fmt::format("t.csv:{}: ", (5 * rows) + 2);
  EXPECT_THAT(why_not(text + "x,1e999,1\n", options), HasSubstr(last_line));
  EXPECT_THAT(why_not(text + "x,\xff,1\n", options), HasSubstr(last_line + "this is not UTF-8"));
  EXPECT_THAT(why_not(text + "\"x,1,1\n", options), HasSubstr(last_line + "a quote in this row is never closed"));
}

TEST_F(Csv, ABadRowIsNamedByFileLineAndColumn) {
  EXPECT_THAT(why_not(clean + "\n4,red\n"), HasSubstr("t.csv:6: column 2 is absent"));
  EXPECT_THAT(why_not(clean + "4,red,cat,5\n"), HasSubstr("t.csv:5: column 3 is one too many"));
  EXPECT_THAT(why_not(clean + "big,red,cat\n"), HasSubstr("t.csv:5: column 0 (\"size\"): \"big\" is not a number"));
  EXPECT_THAT(why_not(clean + "inf,red,cat\n"), HasSubstr("t.csv:5: column 0"));
  EXPECT_THAT(why_not(clean + "4,red,\n"), HasSubstr(R"(t.csv:5: column 2 ("kind"): "" means that the label)"));
  EXPECT_THAT(why_not(clean + "4,r\xE9"
                              "d,cat\n"),
              HasSubstr("t.csv:5: this is not UTF-8"));
  EXPECT_THAT(why_not(clean + "4,red,\"cat\n"), HasSubstr("t.csv:5: a quote in this row is never closed"));
  EXPECT_THAT(why_not("size\tscreen\tkind\n1\t\"wide\tcat\n2\t15\"\tdog\n3\tsmall\tcat\n"),
              HasSubstr("t.csv:2: column 1 begins with a quote that only a later row closes"));
  EXPECT_THAT(why_not(clean, {.label = "sort"}),
              HasSubstr("no column \"sort\"; its header begins: size, colour, kind"));
  EXPECT_THAT(why_not("name,x,y\na,1,2\nb,2,3\nTotal,3,5\n", {.regression = true}), HasSubstr("t.csv:4: column 0"));
  EXPECT_THAT(why_not("size,kind\n"), HasSubstr("a header but no rows"));
  EXPECT_THAT(why_not(""), HasSubstr("empty"));
}

TEST_F(Csv, WhatIsAmbiguousAsksForAnOption) {
  const std::string thousands = "a;y\n1.234;x\n2.500;z\n";
  EXPECT_THAT(why_not(thousands), HasSubstr("set `decimal_mark`"));
  EXPECT_THAT(inputs(thousands, {.standardize = false, .layout = {.decimal_mark = ','}}), ElementsAre(1234, 2500));
  EXPECT_THAT(why_not("x,2020,y\n1,2,a\n3,4,b\n"), HasSubstr("set `header`"));
  EXPECT_THAT(why_not("country,2019,2020,2021\nPeru,1,5,2\nChad,2,3,1\n"), HasSubstr("set `header`"));
  EXPECT_THAT(why_not("smoker,y\nsmoker,a\nnon,b\n"), HasSubstr("set `header`"));
  std::string spectra = "400,410,class\n";
  std::string weights = "weight,y\n";
  for (int row = 0; row < 40; ++row) {
    spectra += fmt::format("{},1,{}\n", row, row % 2 == 0 ? "a" : "b");
    weights += fmt::format("{} kg,{}\n", row, row % 2);
  }
  EXPECT_THAT(why_not(spectra), HasSubstr("set `header`"));
  EXPECT_EQ(read(weights, {.categories = {"weight"}}).samples->schema()[0].shape[0], 40);
  EXPECT_EQ(read("0,1,2,a\n5,3,1,a\n4,4,4,b\n").samples->size(), 3);
  EXPECT_THAT(why_not("a,b,y\nr1,1,2,p\nr2,3,4,q\n", {.layout = {.header = true}}), HasSubstr("one cell short"));
}

TEST_F(Csv, NoOtherCellTurnsDecimalsIntoThousands) {
  const std::string choices = "w,picks,y\n5.048,\"1,2\",p\n2.125,3,q\n";
  EXPECT_THAT(why_not(choices), HasSubstr("set `decimal_mark`"));
  EXPECT_THAT(inputs(choices, {.categories = {"picks"}, .standardize = false}), ElementsAre(5.048F, 0, 1, 2.125, 1, 0));
  EXPECT_THAT(inputs("a;b;y\n1.234;0,5;p\n2;1;q\n"), ElementsAre(1234, 0.5, 2, 1));

  const Notes points = read("a,b,y\n1.5,1,p\n2,2,q\n").samples->notes();
  EXPECT_THAT(refusal([&] { (void)parse_csv_inputs("2.500,1\n\"2,5\",1", points); }), HasSubstr("`decimal_mark`"));
  const Notes whole = read("a;b;y\n1;1;p\n2;2;q\n").samples->notes();
  EXPECT_THAT(refusal([&] { (void)parse_csv_inputs("2.125;1", whole); }), HasSubstr("`decimal_mark`"));
}

TEST_F(Csv, EveryNewRowGetsAnAnswerOrAnError) {
  const Notes named = read("c,a,b,d,y\nred,1,2,3,p\nblue,4,5,6,q\n").samples->notes();
  EXPECT_EQ(parse_csv_inputs("red,,,\nred,8,10,0.5", named).size(), 2);
  EXPECT_EQ(parse_csv_inputs("red,8,10,0.5", named, {.header = true}).size(), 1);
  const Notes nameless = read("1,2,p\n4,5,q\n").samples->notes();
  EXPECT_THAT(refusal([&] { (void)parse_csv_inputs("1kg,2cm\n3,4", nameless); }), HasSubstr("set `header`"));
}

TEST_F(Csv, ANewRowOfEmptyCellsKeepsItsPlace) {
  const Notes notes = read("a,b,y\n1,2,p\n3,6,q\n").samples->notes();
  for (const char* rows : {",\n7,8\n\n,\n9,5\n,\n\n", ",\na,b\n,\n7,8\n\"\"\n9,5\n,"}) {
    EXPECT_THAT(to_vector(parse_csv_inputs(rows, notes).dense("input")), ElementsAre(2, 4, 7, 8, 2, 4, 9, 5, 2, 4))
        << rows;
  }
  for (const char* rows : {",", "a,b\n,\n"})
    EXPECT_THAT(to_vector(parse_csv_inputs(rows, notes).dense("input")), ElementsAre(2, 4)) << rows;
}

TEST_F(Csv, AnEmptyCellInAFileOfOneColumnKeepsItsPlace) {
  const Notes notes = read("a,y\n1,p\n3,q\n").samples->notes();
  for (const char* rows : {"a\n9\n\"\"\n5\n", "a\r\n9\r\n\r\n5\r\n\r\n", "9\n \n5", "a\r\r\n9\r\r\n\r\r\n5\r\r\n"}) {
    EXPECT_THAT(to_vector(parse_csv_inputs(rows, notes).dense("input")), ElementsAre(9, 2, 5)) << rows;
    EXPECT_EQ(read_csv_inputs(scratch.write("new.csv", rows), notes)->size(), 3) << rows;
  }
}

TEST_F(Csv, StrayQuotesAreRefusedAndTextOfSeveralLinesIsRead) {
  for (const char* rows : {"\"big,3,p\nplain,4,q\n12\",5,p\n", "\",3,p\n\",5,p\n", "\"big,3,p\n\"Doe, J\",4,q\n",
                           "a,3,\"p\nb,4,q\nc,5,p\"\n"}) {
    EXPECT_THAT(why_not(std::string("note,x,y\nplain,1,p\n") + rows + "plain,2,q\n"), HasSubstr("t.csv:3: column"))
        << rows;
  }
  EXPECT_EQ(read("x,address,y\n1,\"12 Main St, Flat 3\nLeeds, UK\",p\n2,here,q\n").samples->size(), 2);
  const Notes notes = read("note,x,y\na,1,p\nb,2,q\n").samples->notes();
  EXPECT_THAT(refusal([&] { (void)parse_csv_inputs("note,x\na,0\n\"a,1\nb\",2\n", notes); }),
              HasSubstr(":3: column 0"));
}

TEST_F(Csv, NumbersAreStandardizedAndGapsAreMarked) {
  EXPECT_THAT(inputs("a,y\n1,p\n,q\n5,p\nNA,q\n", {}), ElementsAre(-1, 0, 0, 1, 1, 0, 0, 1));
}

TEST_F(Csv, TheLabelGoesByNameOrPosition) {
  for (const CsvColumn& label : {CsvColumn("Size"), CsvColumn(0), CsvColumn(-3)}) {
    const Batch batch = all_of(
        read(clean, {.label = label, .regression = true, .ignore = {"colour"}, .standardize_label = false}).samples);
    EXPECT_THAT(to_vector(batch.dense("target")), ElementsAre(1.5, -2, 1000.25));
    EXPECT_THAT(to_vector(batch.dense("input")), ElementsAre(1, 0, 0, 1, 0, 1));
  }
}

TEST_F(Csv, NewRowsAreCodedAsTheTrainingFileWas) {
  const Notes notes = read("a,b,y\n1,red,p\n5,blue,q\n", {}).samples->notes();
  for (const char* rows : {"7,red", "7,RED,q", "b;extra;A\nred;x;7,0", "a,b\n7,red"})
    EXPECT_THAT(to_vector(parse_csv_inputs(rows, notes).dense("input")), ElementsAre(2, 0, 1)) << rows;
  EXPECT_THAT(refusal([&] { (void)parse_csv_inputs("a,c\n7,red", notes); }), HasSubstr("no column \"b\""));
  EXPECT_THAT(refusal([&] { (void)parse_csv_inputs("7,red", {}); }), HasSubstr("not trained on a CSV file"));
}

TEST_F(Csv, AJobCodesItsDataAsItsFirstWeightsExpect) {
  const std::string other = "a,y\n7,p\n9,q\n";
  Job job{.model = sequential({1}, {linear(2)}, cross_entropy()), .train = read("a,y\n1,p\n5,q\n", {}).samples};
  job.init = Weights(job.model()->spec().tensors, {1, 2, 3, 4}).with_notes(read(other, {}).samples->notes());
  const Settings recoded = describe(job);
  job.train = read("a,y\n1,p\n5,q\n", {.like = job.init.notes()}).samples;
  EXPECT_THAT(to_vector(all_of(job.train).dense("input")), ElementsAre(-7, -3));
  EXPECT_EQ(describe(job), recoded);
}

TEST_F(Csv, NodesCompareTheCodingOfTheirLocalFiles) {
  const auto compared = [](const CsvData& data) {
    return describe({.model = sequential({1}, {linear(2)}, cross_entropy()), .train = local(data.samples)});
  };
  const CsvData first = read("a,y\n1,p\n5,q\n", {});
  const std::string other = "a,y\n7,p\n9,q\n";
  EXPECT_NE(compared(read(other, {})), compared(first));
  EXPECT_EQ(compared(read(other, {.like = first.samples->notes()})), compared(first));
}

TEST_F(Csv, LimitsAreNamed) {
  EXPECT_THAT(why_not(std::string(200'000, ',') + "1\n"), HasSubstr("100,000 columns"));
  const auto huge = scratch.write("huge.csv", clean);
  resize_file(huge, (1U << 30U) + 1);
  EXPECT_THAT(refusal([&] { read_csv(huge); }), HasSubstr("at most 1 GiB"));
}

TEST_F(Csv, RandomTablesComeBackExactly) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const char separator = std::string_view(",;\t|")[random.below(4)];
    const bool has_commas = random.below(2) == 0;
    const std::string_view end = std::array{"\n", "\r\n", "\n\n"}[random.below(3)];
    const std::size_t columns = 1 + random.below(5);
    const std::vector<float> values = random_values(columns * (3 + random.below(9)), random);
    std::string text;
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::string cell = fmt::format("{:.9e}", values[i]);
      if (has_commas) std::ranges::replace(cell, '.', ',');
      text += (has_commas && separator == ',') || random.below(4) == 0 ? '"' + cell + '"' : cell;
      text += separator;
      if ((i + 1) % columns == 0) text += fmt::format("{}{}", i / columns % 2, end);
    }
    ASSERT_EQ(inputs(text), values) << text;
  }
}

}  // namespace
}  // namespace troupe::test
