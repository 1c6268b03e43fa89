#include <algorithm>

#include "tests/support/checks.hpp"
#include "tests/support/tables.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class TableSaving : public testing::Test {
 protected:
  static Result on_shards(const Job& job, std::uint32_t shards) { return Cluster({2}, {.shards = shards}).run(job); }

  /// With all that a shard keeps beside its rows: optimizer state, keys that wait, and counts.
  static Job job_of(std::uint64_t steps) {
    Job job = click_job();
    job.steps = steps;
    job.tables["embedding"] = {
        .optimizer = Adam{.lr = 0.05}, .admit_after = 2, .shrink = {.every_steps = 16, .min_count = 2}};
    return job;
  }

  static void expect_same(const Weights& found, const Weights& expected) {
    EXPECT_EQ(to_vector(found.values()), to_vector(expected.values()));
    EXPECT_EQ(rows_of(found, "embedding"), rows_of(expected, "embedding"));
  }

  /// By step.
  [[nodiscard]] std::vector<fs::path> row_files() const {
    std::vector<fs::path> files(fs::directory_iterator(scratch / "tables"), {});
    std::ranges::sort(files);
    return files;
  }

  Scratch scratch;
};

TEST_F(TableSaving, ASaveOfThreeShardsResumesOnAnyNumberUnlessItIsIncomplete) {
  Job job = job_of(20);
  job.listeners = {checkpoints({.folder = scratch.path(), .best = ""})};
  const Result saved = on_shards(job, 3);
  expect_same(load_weights(scratch.path()), saved.model);
  ASSERT_EQ(row_files().size(), 3);

  job = job_of(40);
  const Weights unbroken = on_shards(job, 1).model;
  job.resume = latest_checkpoint(scratch.path());
  for (const std::uint32_t shards : {1, 2, 3, 5}) expect_same(on_shards(job, shards).model, unbroken);

  const fs::path lost = row_files()[1];
  fs::remove(lost);
  const Result refused = on_shards(job, 3);
  EXPECT_TRUE(refused.stop.bad_input);
  EXPECT_THAT(refused.stop.detail, testing::AllOf(HasSubstr("incomplete"), HasSubstr(lost.string())));
  EXPECT_THAT(refusal([&] { rows_of(load_weights(scratch.path()), "embedding"); }), HasSubstr(lost.string()));
}

TEST_F(TableSaving, ADamagedFileIsRefusedByName) {
  Job job = job_of(5);
  job.listeners = {checkpoints({.folder = scratch.path(), .best = ""})};
  on_shards(job, 1);
  const fs::path file = row_files().at(0);
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(100) << "oops";
  job.steps = 6;
  job.resume = latest_checkpoint(scratch.path());
  EXPECT_THAT(on_shards(job, 2).stop.detail, HasSubstr(file.string() + ": the file is damaged"));
  EXPECT_EQ(latest_checkpoint(scratch.path())->step(), 5);
}

TEST_F(TableSaving, AChainOfChangedRowsResumesAsAWholeSaveDoes) {
  Job job = job_of(46);
  const Weights unbroken = on_shards(job, 1).model;
  for (const std::uint64_t steps : {14, 18, 38}) {
    const Scratch own;
    job = job_of(steps);
    job.listeners = {checkpoints({.folder = own.path(), .every_steps = 2, .keep = 1, .best = "", .whole_every = 5})};
    const Result saved = on_shards(job, 2);
    expect_same(load_weights(own.path()), saved.model);
    job = job_of(46);
    job.resume = latest_checkpoint(own.path());
    expect_same(on_shards(job, 3).model, unbroken);
  }
}

TEST_F(TableSaving, OnlyChangedRowsAreWrittenAndOnlyNeededFilesStay) {
  Job job = table_job(one_key_each(7000));
  job.batch = 1000;
  job.listeners = {checkpoints({.folder = scratch.path(), .every_steps = 1, .keep = 1, .best = "", .whole_every = 4})};
  on_shards(job, 1);
  constexpr std::size_t bytes_in_a_row = 20;
  std::vector<std::size_t> thousands;
  for (const fs::path& file : row_files()) thousands.push_back(fs::file_size(file) / bytes_in_a_row / 1000);
  EXPECT_THAT(thousands, ElementsAre(5, 1, 1));
  EXPECT_EQ(rows_of(load_weights(scratch.path())).size(), 7000);
}

TEST_F(TableSaving, TheBestRowsOutlastAResume) {
  Job job = table_job(keyed({{{1}, {1}}, {{1, 3}, {-5, 1}}, {{2}, {1}}, {{1}, {-1}}}));
  job.validation = keyed({{{1}}});
  job.validate_every = 1;
  job.steps = 2;
  job.listeners = {early_stopping({}), checkpoints({.folder = scratch.path()})};
  on_shards(job, 2);
  job.steps = 4;
  job.resume = latest_checkpoint(scratch.path());
  job.model_file = scratch / "model.safetensors";
  const Result result = on_shards(job, 3);
  for (const Weights& best : {result.model, load_weights(job.model_file), load_weights(scratch / "best.ckpt")})
    EXPECT_THAT(rows_of(best), ElementsAre(testing::Pair(1, ElementsAre(-1))));
}

TEST_F(TableSaving, AModelWarmStartsAnotherJobFromAFolderThatHasMoved) {
  Job job = job_of(20);
  job.model_file = scratch / "first" / "model.safetensors";
  const Result first = on_shards(job, 3);
  fs::rename(scratch / "first", scratch / "moved");
  save_weights(first.model, scratch / "copy.safetensors");

  job = click_job();
  job.steps = 0;
  for (const Weights& init :
       {load_weights(scratch / "moved"), load_weights(scratch / "copy.safetensors"), first.model}) {
    job.init = init;
    const Result second = on_shards(job, 2);
    expect_same(second.model, first.model);
    EXPECT_EQ(second.validation.value().values, first.validation.value().values);
  }
}

TEST_F(TableSaving, AnExportHasEveryRow) {
  const Result result = on_shards(table_job(keyed({{{~0ULL}, {0.25}}}), 2), 2);
  export_word2vec(*result.model.tables(), "t", scratch / "rows.txt");
  EXPECT_EQ(scratch.read("rows.txt"), "1 2\n18446744073709551615 -0.25 -0.5\n");
  export_safetensors(result.model, scratch / "rows.safetensors");
  EXPECT_EQ(rows_of(load_weights(scratch / "rows.safetensors")), rows_of(result.model));
}

TEST_F(TableSaving, AnExportPredictsAsItsModelDoesAlsoForKeysWithoutARow) {
  Job job = job_of(3);
  job.seed = 5;
  const Result result = on_shards(job, 2);
  export_safetensors(result.model, scratch / "all.safetensors");
  const Weights imported = load_weights(scratch / "all.safetensors");
  expect_same(imported, result.model);
  const std::array<std::uint64_t, 2> keys = {1, 123456};
  EXPECT_EQ(imported.tables()->look_up("embedding", keys), result.model.tables()->look_up("embedding", keys));
}

TEST_F(TableSaving, AHostsOwnRowsWarmStartAJob) {
  struct Own final : Tables {
    std::vector<Table> tables = {{"t"}};
    [[nodiscard]] const std::vector<Table>& list() const override { return tables; }
    [[nodiscard]] std::uint64_t size(std::string_view /*table*/) const override { return 1; }
    [[nodiscard]] std::vector<float> look_up(std::string_view /*table*/,
                                             std::span<const std::uint64_t> keys) const override {
      return std::vector<float>(keys.size(), 40);
    }
    void visit(std::string_view /*table*/, const Visitor& visitor) const override { visitor(0, std::array{40.0F}); }
  };
  Job job = table_job(one_key_each(2));
  job.init = Weights().with_tables(std::make_shared<Own>());
  EXPECT_THAT(rows_of(on_shards(job, 2).model),
              ElementsAre(testing::Pair(0, ElementsAre(41)), testing::Pair(1, ElementsAre(1))));
}

}  // namespace
}  // namespace troupe::test
