// How each kind of column becomes inputs.

#include <numeric>

#include "storage/csv/dates.hpp"
#include "storage/csv/spellings.hpp"
#include "tests/storage/csv_tables.hpp"
#include "troupe/layers.hpp"

namespace troupe::test {
namespace {

using Cell = std::function<std::string(int)>;

class CsvColumns : public CsvTables {
 protected:
  /// The column, then one of numbers and the label.
  static std::string with_column(std::string_view name, const Cell& cell, int rows = 60) {
    return table_of(fmt::format("{},z,y", name), rows, [&](int row) {
      return fmt::format("\"{}\",{}.5,{}", cell(row), row % 7, row % 2 == 0 ? "p" : "q");
    });
  }
  std::size_t width(std::string_view name, const Cell& cell, int rows = 60) {
    return read(with_column(name, cell, rows)).samples->schema()[0].shape[0] - 1;
  }
  static Cell formatted(const char* form, int first, int step = 1) {
    return [=](int row) { return fmt::format(fmt::runtime(form), first + (step * row)); };
  }
  static std::vector<float> coded(const std::string& rows, const Data& trained) {
    return to_vector(parse_csv_inputs(rows, trained->notes()).dense("input"));
  }
};

TEST_F(CsvColumns, NumbersWithAUnitAreNumbers) {
  const std::vector<float> plain = inputs_of(read(with_column("a", formatted("{}", 100, 7))).samples);
  for (const char* form : {"USD {}", "CZK {}", "\u00a5{}", "{} \u20ac", "${}.00", "{} dB", "{}kg", "{}%", "{} m2",
                           "{} sq ft", "{}\u00b0C", "Rs. {}"})
    EXPECT_EQ(inputs_of(read(with_column("a", formatted(form, 100, 7))).samples), plain) << form;
  const Data signs = read("a,y\n-$5,p\n$-6,q\n\"($1,200)\",p\n\"$180,000\",q\n0,p\n", {.standardize = false}).samples;
  EXPECT_THAT(inputs_of(signs), ElementsAre(-5, -6, -1200, 180000, 0));
  EXPECT_THAT(refusal([&] { coded("EUR 5", signs); }), HasSubstr("is not in this column's unit"));
}

TEST_F(CsvColumns, MeasurementsThatCannotBeReadAreRefusedByColumn) {
  const Cell two_units = [](int row) { return fmt::format("{} {}", row, row % 2 == 0 ? "kg" : "g"); };
  const Cell mostly_a_word = [](int row) { return row % 3 == 0 ? fmt::format("{}.1", row) : "not taken"; };
  for (const Cell& cell :
       {two_units, mostly_a_word, formatted("{}/80", 100), formatted("{}h 30m", 1), formatted("<{}", 1),
        formatted("{} janv. 2024", 1), formatted("week {} of 2024", 1), formatted("{}.5 out of 99 stars", 1),
        formatted("{} days 10:18:00", 100), formatted("PT{}M15S", 1), formatted("7.{}D+02", 100)})
    EXPECT_THAT(why_not(with_column("a", cell)), HasSubstr("column 0 (\"a\")")) << cell(3);
}

TEST_F(CsvColumns, ADashIsAGapAmongNumbers) {
  const auto with_gaps = [&](const char* gap) {
    return inputs_of(
        read(with_column("a", [=](int row) { return row % 5 < 3 ? gap : fmt::format("{}.5", row); })).samples);
  };
  for (const char* gap : {"-", "\u2014", "unknown", "."}) EXPECT_EQ(with_gaps(gap), with_gaps("")) << gap;
}

TEST_F(CsvColumns, FewGradesAreCategories) {
  EXPECT_EQ(width("a", [](int row) { return std::array{"0", "1", "2", "3+"}.at(row % 4); }), 4);
  EXPECT_EQ(width("a", [](int row) { return fmt::format("Ward {}", row % 5); }), 5);
  const Cell boat = [](int row) {
    return row % 3 == 0 ? std::string(1, "ABCDEFG"[row % 7]) : fmt::to_string(row % 17);
  };
  EXPECT_EQ(width("boat", boat, 600), 24);
  EXPECT_EQ(width("store_id", [](int row) { return fmt::to_string(row % 5); }), 5);
}

// The seconds are those that GNU date prints.
TEST(CsvDates, EveryFormGivesTheSameMoment) {
  for (const char* day :
       {"2024-01-21", "2024/1/21", "2024-W03-7", "Jan 21, 2024", "21 January 2024", "21-Jan-24", "1/21/2024",
        "21.01.2024", "Sunday, January 21st, 2024", "2024-01-21 00:00:00", "1/21/24 12:00 AM"})
    EXPECT_EQ(csv::date_in(day, false), 1705795200) << day;
  for (const char* moment : {"2024-01-21T21:30:00Z", "2024-01-21 21:30", "2024-01-21T23:00:00.000+01:30",
                             "20240121T213000", "21/01/2024 9:30 PM", "2024-01-21 21:30:00 UTC"})
    EXPECT_EQ(csv::date_in(moment, true), 1705872600) << moment;
  for (const char* month : {"2024-04", "Apr 2024", "4/2024", "2024-Q2", "Q2 2024"})
    EXPECT_EQ(csv::date_in(month, false), 1711929600) << month;
  for (const char* other : {"2023-02-29", "1.2.10", "555-12-3456", "May", "12-5", "2024", "1 2 2024", "2024-01-21x"})
    EXPECT_FALSE(csv::is_date(other)) << other;
  EXPECT_EQ(csv::time_in("9:30:15 pm"), 77415);
}

TEST_F(CsvColumns, DatesAreNumbersWithTheirCycles) {
  const Cell hours = [](int row) { return fmt::format("2024-03-{:02} {:02}:00:00", 1 + (row / 24), row % 24); };
  const Data data = read(with_column("when", hours, 24 * 21)).samples;
  EXPECT_THAT(data->remarks(), testing::Contains(R"(dates: "when" (time of day; day of the week))"));
  const std::vector<float> two = coded("2024-03-04 06:00,1\n\"Mar 11, 2024 6:00 AM\",1", data);
  ASSERT_EQ(two.size(), 12);
  EXPECT_NEAR(two[6] - two[0], 7 * 24 / std::sqrt(((504.0 * 504) - 1) / 12), 1e-5);
  EXPECT_NEAR(two[1], 1, 1e-5);
  for (std::size_t i = 1; i < 5; ++i) EXPECT_NEAR(two[i], two[6 + i], 1e-5);
}

TEST_F(CsvColumns, TheOrderOfDayAndMonthComesFromTheColumnOrIsAskedFor) {
  const Data iso = read(with_column("d", formatted("2024-02-{:02}", 1), 20)).samples;
  const Data british = read(with_column("d", formatted("{}/02/2024", 1), 20)).samples;
  EXPECT_EQ(inputs_of(british), inputs_of(iso));
  EXPECT_EQ(coded("3/02/2024,1", british), coded("2024-02-03,1", iso));
  EXPECT_THAT(refusal([&] { coded("3/02/2024,1", iso); }), HasSubstr("set `day_first`"));
  const std::string early = with_column("d", formatted("{}/02/2024", 1), 10);
  EXPECT_THAT(why_not(early), HasSubstr("set `day_first`"));
  EXPECT_EQ(inputs_of(read(early, {.layout = {.day_first = true}}).samples),
            inputs_of(read(with_column("d", formatted("2024-02-{:02}", 1), 10)).samples));
}

TEST_F(CsvColumns, IdentifiersAreLeftOut) {
  const Cell ticket = [](int row) { return fmt::format("{}{}", row % 4 == 0 ? "A/5 " : "", 21171 + (row * 37)); };
  const Cell shuffled = [](int row) { return fmt::to_string(row * 37 % 101); };
  for (const auto& [name, cell] : std::vector<std::pair<std::string, Cell>>{{"PassengerId", formatted("{}", 892)},
                                                                            {"ticket_number", shuffled},
                                                                            {"instant", formatted("{}", 1)},
                                                                            {"invoice_no", formatted("{}", 500, 13)},
                                                                            {"customerID", formatted("{}-VHVEG", 7000)},
                                                                            {"name", formatted("Smith{}, Mr. John", 0)},
                                                                            {"a", ticket},
                                                                            {"street", formatted("{} Main St", 1)},
                                                                            {"mail", formatted("{}@example.com", 1)},
                                                                            {"sku", formatted("SKU {}", 1)},
                                                                            {"note", formatted("note {} was late", 1)},
                                                                            {"", shuffled},
                                                                            {"Unnamed: 0.1", shuffled},
                                                                            {"X", formatted("{}", 1)}})
    EXPECT_EQ(width(name, cell), 0) << name;
  EXPECT_THAT(why_not(table_of("name,y", 30, [](int row) { return fmt::format("n{},{}", row, row % 2); })),
              HasSubstr("column 0 (\"name\") has another value in most rows"));
}

TEST_F(CsvColumns, MeasurementsThatAllDifferAreKept) {
  for (const auto& [name, cell] :
       std::vector<std::pair<std::string, Cell>>{{"price", formatted("{}", 182600, 913)},
                                                 {"year", formatted("{}", 1950)},
                                                 {"Reynolds number", formatted("{}", 2300, 17)},
                                                 {"day", formatted("{}", 1)},
                                                 {"paid", formatted("{}", 5, 3)},
                                                 {"ID", formatted("{}.25", 1)},
                                                 {"", formatted("{}.44", 3)},
                                                 {"", formatted("{}", 182600, 913)},
                                                 {"Unnamed: 0", formatted("-{}", 3)}})
    EXPECT_EQ(width(name, cell), 1) << name;
}

TEST_F(CsvColumns, NamelessAndLikeNamedColumnsAreFoundAgain) {
  const Data data = read(",b,c,b,y\n1.5,1,2,3,p\n2.5,4,5,6,q\n", {.standardize = false}).samples;
  for (const char* rows : {"c,,b,b\n3,1,2,4", ",Unnamed: 0,b,c,b\n0,1,2,3,4", "1,2,3,4"})
    EXPECT_THAT(coded(rows, data), ElementsAre(1, 2, 3, 4)) << rows;
}

TEST_F(CsvColumns, RareCategoriesShareAnInput) {
  const Cell town = [](int row) { return fmt::format("town{}", row % 2 == 0 ? row % 6 : row); };
  const Data data = read(with_column("a", town, 3000), {.standardize = false}).samples;
  EXPECT_THAT(coded("town2,0\ntown7,0\nnowhere,0", data), ElementsAre(0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0));
  EXPECT_EQ(width("a", [](int row) { return fmt::format("town{}", row % 1200); }, 6000), 1000);
}

TEST_F(CsvColumns, AnUnseenCategoryGetsTheMeanAndIsNamed) {
  const Data data = read("x,a,y\n1,New York,p\n2,Rome,q\n3,Rome,p\n4,Rome,q\n", {.standardize = false}).samples;
  const Data rows = read_csv_inputs(scratch.write("new.csv", "1,new-york\n2,Rmoe\n"), data->notes());
  EXPECT_THAT(inputs_of(rows), ElementsAre(1, 1, 0, 2, 0.25, 0.75));
  EXPECT_THAT(rows->remarks(), ElementsAre(HasSubstr("new.csv:2: column 1: \"Rmoe\" is not a category")));
}

TEST_F(CsvColumns, ShortCodesThatDifferInCaseStayApart) {
  EXPECT_EQ(width("genotype", [](int row) { return std::array{"AA", "Aa", "aa"}.at(row % 3); }), 3);
  EXPECT_EQ(width("region", [](int row) { return std::array{"EU", "NA", ""}.at(row % 3); }), 3);
  EXPECT_EQ(width("colour",
                  [](int row) { return std::array{"Red", "red.", "\uff52ed", "sky blue", "Sky-Blue"}.at(row % 5); }),
            2);
}

TEST_F(CsvColumns, FreeTextIsReadWhereThereIsNothingElse) {
  const Data data = read(table_of("text,y", 40, [](int row) {
                      return fmt::format("My payload {} was {},{}", row, row % 2 == 0 ? "late" : "early", row % 2);
                    })).samples;
  // early, late, my, payload, was, and any other word
  EXPECT_THAT(coded("Was LATE again!", data), ElementsAre(0, 1, 0, 0, 1, 1));
}

TEST_F(CsvColumns, AConstantColumnHasNoEffect) {
  for (const auto& values : std::vector<std::array<const char*, 3>>{{"101325", "101325", "101200"},
                                                                    {"0.3", "0.30000000000000004", "0.301"},
                                                                    {"0.3", "0.30000001192092896", "7"},
                                                                    {"0", "5.551115123125783e-17", "0.001"},
                                                                    {"north", "north", "south"},
                                                                    {"north", "North", "south"},
                                                                    {"5", "", "6"},
                                                                    {"2024-01-01", "2024-01-01", "2025-06-01"}}) {
    for (const bool standardize : {true, false}) {
      const Data data =
          read(with_column("a", [&](int row) { return values.at(row % 2); }), {.standardize = standardize}).samples;
      EXPECT_EQ(coded(fmt::format("{},1", values[2]), data), coded(fmt::format("{},1", values[0]), data)) << values[1];
    }
  }
  for (const char* form : {"{}e-19", "170000000{}", "40.7128{}"}) {
    const std::vector<float> inputs = inputs_of(read(with_column("a", formatted(form, 1), 9)).samples);
    EXPECT_NEAR(inputs[0], -4 / std::sqrt(60.0 / 9), 1e-4) << form;
  }
}

TEST_F(CsvColumns, ALabelInDollarsIsStandardized) {
  const Data data = read("x,price\n1,\"$170,000\"\n2,\"$190,000\"\n", {.regression = true}).samples;
  EXPECT_THAT(to_vector(all_of(data).dense("target")), ElementsAre(-1, 1));
  EXPECT_EQ(data->notes().at("scale"), R"({"mean":180000.0,"deviation":10000.0})");
  const Data shares = read("x,share\n1,0.25\n2,1\n", {.regression = true}).samples;
  EXPECT_THAT(to_vector(all_of(shares).dense("target")), ElementsAre(0.25, 1));
}

TEST_F(CsvColumns, TheModelsOutputsSayWhetherSpellingsAreClasses) {
  const auto classes = [&](const std::string& text, std::size_t outputs) {
    const Data data = read(text).samples;
    const Data exact = csv::with_a_class_for_each_output(*data, *sequential({1}, {linear(outputs)}, cross_entropy())());
    return (exact ? exact : data)->notes().at("classes");
  };
  const std::string letters = "x,y\n1,q\n2,Q\n3,r\n4,R\n";
  EXPECT_EQ(classes(letters, 4), R"(["Q","q","R","r"])");
  EXPECT_EQ(classes("x,y\n1,1.1\n2,1.10\n3,1.2\n", 3), R"(["1.1","1.10","1.2"])");
  EXPECT_EQ(classes("x,y\n1,q\n2,Q\n", 2), R"(["Q","q"])");
  EXPECT_EQ(classes("x,y\n1,Yes\n2,yes\n3,no\n", 2), R"(["no","Yes"])");
  EXPECT_THAT(refusal([&] { classes(letters, 3); }), HasSubstr("set data.exact_labels"));
  const Batch batch = all_of(read(letters, {.exact_labels = true}).samples);
  EXPECT_THAT(std::vector(batch.integers("target").begin(), batch.integers("target").end()), ElementsAre(1, 0, 3, 2));
}

TEST_F(CsvColumns, AClassMayBeCalledNa) {
  const std::string regions = "x,y\n1,NA\n2,EU\n3,NA\n";
  EXPECT_EQ(read(regions).samples->notes().at("classes"), R"(["EU","NA"])");
  for (const std::string& text : {regions + "4,\n", std::string("x,y\n1,0\n2,1\n3,NA\n4,NA\n")})
    EXPECT_THAT(why_not(text), HasSubstr("means that the label is missing"));
}

TEST_F(CsvColumns, RemarksOnAWideTableAreShort) {
  const auto line = [](int row) {
    std::vector<int> cells(500);
    std::iota(cells.begin(), cells.end(), 7 * row);
    return fmt::format("{},{}", fmt::join(cells, ".5,"), row % 2);
  };
  const Data data = read(table_of(line(9), 3, line), {.layout = {.header = false}}).samples;
  EXPECT_THAT(data->remarks(), ElementsAre(HasSubstr("4 rows, each as 500 inputs"), HasSubstr("label: column 500"),
                                           testing::EndsWith("column 39 and 460 more")));
}

}  // namespace
}  // namespace troupe::test
