#include "tests/support/checks.hpp"
#include "tests/support/tables.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

/// A run of ten steps, which is then resumed until none of its first row files is needed.
class SavedRows : public testing::Test {
 protected:
  Result train_to(std::uint64_t steps) {
    Job job = click_job();
    job.steps = steps;
    job.model_file = model;
    job.listeners = {checkpoints({.folder = checkpoint_folder, .keep = 1, .best = ""})};
    job.resume = latest_checkpoint(checkpoint_folder);
    return Cluster({2}, {.shards = 2}).run(job);
  }

  void expect_first_rows(const Weights& weights) const { EXPECT_EQ(rows_of(weights, "embedding"), first_rows); }

  [[nodiscard]] std::ptrdiff_t files_of_models() const {
    return std::distance(fs::directory_iterator(scratch / "model.tables"), {});
  }

  Scratch scratch;
  fs::path model = scratch / "model.safetensors";
  fs::path checkpoint_folder = scratch / "checkpoints";
  std::map<std::uint64_t, std::vector<float>> first_rows = rows_of(train_to(10).model, "embedding");
};

TEST_F(SavedRows, ALoadedModelOutlastsAResume) {
  const Weights loaded = load_weights(model);
  const Weights of_checkpoint = load_weights(checkpoint_folder);
  EXPECT_NE(rows_of(train_to(20).model, "embedding"), first_rows);
  EXPECT_EQ(files_of_models(), 2);
  expect_first_rows(loaded);
  expect_first_rows(of_checkpoint);
  const auto& [key, row] = *first_rows.begin();
  EXPECT_EQ(loaded.tables()->look_up("embedding", {&key, 1}), row);

  export_safetensors(loaded, scratch / "export.safetensors");
  expect_first_rows(load_weights(scratch / "export.safetensors"));
  save_weights(loaded, model);
  expect_first_rows(load_weights(model));
}

TEST_F(SavedRows, ALoadedModelWarmStartsAJobOnceItsFilesHaveGone) {
  Job job = click_job();
  job.steps = 0;
  job.init = load_weights(model);
  fs::remove_all(scratch / "model.tables");
  expect_first_rows(run(job).model);
}

TEST_F(SavedRows, ALoadedCheckpointOutlastsPruningAndTakesItsRowsAlong) {
  const Checkpoint loaded = latest_checkpoint(checkpoint_folder).value();
  const Scratch elsewhere;
  loaded.save(elsewhere / "early.ckpt");
  train_to(20);
  expect_first_rows(loaded.weights());
  expect_first_rows(load_weights(elsewhere / "early.ckpt"));
}

TEST_F(SavedRows, ACopyBesideTheModelKeepsItsRowsUntilItGoes) {
  fs::copy(model, scratch / "model.bak");
  save_weights(train_to(20).model, model);
  expect_first_rows(load_weights(scratch / "model.bak"));
  fs::remove(scratch / "model.bak");
  train_to(30);
  EXPECT_EQ(files_of_models(), 2);
}

TEST_F(SavedRows, AModelAndItsFolderCanBeCopiedUnderAnotherName) {
  const Scratch elsewhere;
  fs::copy(model, elsewhere / "first.safetensors");
  fs::copy(scratch / "model.tables", elsewhere / "first.tables");
  train_to(20);
  expect_first_rows(load_weights(elsewhere / "first.safetensors"));
}

TEST_F(SavedRows, ANodeWhoseJobNamesNoFolderSavesOnASharedDiskAndKeepsItsResult) {
  const Scratch shared;
  const std::vector<Result> results = Cluster({1, 1}, {.copies = 1}).run([&](std::size_t node) {
    Job job = click_job();
    job.steps = 10;
    if (node == 0) job.model_file = shared / "model.safetensors";
    return job;
  });
  expect_first_rows(load_weights(shared.path()));
  EXPECT_EQ(std::distance(fs::directory_iterator(shared / "model.tables"), {}), 2);
  fs::remove_all(shared / "model.tables");
  for (const Result& result : results) expect_first_rows(result.model);
}

}  // namespace
}  // namespace troupe::test
