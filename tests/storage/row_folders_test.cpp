#include "storage/tables/row_folders.hpp"

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

/// A node that is not the coordinator, with a working directory of its own.
class RowFoldersOfANode : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(scratch / "node");
    fs::current_path(scratch / "node");
  }
  void TearDown() override { fs::current_path(before); }

  static std::string name(std::uint64_t step) { return row_file_name(step, 7, 0); }

  static SavedTables save_at(const fs::path& file, const fs::path& named_folder) {
    const RowFile written = write_rows(file, [] { return std::nullopt; }, {1, 1, 1});
    return {named_folder, 0, {{"t"}}, {{{0}, {written}}}};
  }

  fs::path before = fs::current_path();
  Scratch scratch;
  fs::path own = scratch / "run" / "model.tables";
  fs::path other = scratch / "other" / "model.tables";
  RowFolders node{{.model_file = scratch / "run" / "model.safetensors"}, false, Log()};
};

TEST_F(RowFoldersOfANode, ItsOwnFoldersAreWrittenReadAndTidied) {
  ASSERT_EQ(node.place_to_write(own / name(1)), own / name(1));
  const SavedTables saved = save_at(own / name(1), own);
  EXPECT_FALSE(node.missing_file(saved, 0));
  EXPECT_FALSE(node.read_part(saved, 0)());
  node.remove(own, {}, 2);
  EXPECT_TRUE(fs::is_empty(own));
}

TEST_F(RowFoldersOfANode, AnotherRunsFolderIsLeftAloneByAnyPath) {
  fs::create_directories(own);
  save_at(other / name(1), other);
  fs::create_directory_symlink(other, own / "link");
  for (const fs::path& folder : {other, own / "../../other/model.tables", own / "link", "/../../.." / other}) {
    const SavedTables saved = save_at(other / name(1), folder);
    EXPECT_TRUE(node.missing_file(saved, 0));
    EXPECT_THAT(refusal([&] { node.read_part(saved, 0); }), HasSubstr("does not have the file"));
    EXPECT_THAT(node.place_to_write(folder / name(1)).lexically_normal().string(),
                testing::StartsWith("troupe-tables/"));
    node.remove(folder, {}, 2);
    EXPECT_TRUE(fs::exists(other / name(1)));
  }
}

TEST_F(RowFoldersOfANode, NamesThatLeaveTheFolderAreRefused) {
  using namespace std::string_literals;
  for (const fs::path& file : {own / "notes.txt", "../up" / fs::path(name(1)), fs::path("/..\0x"s) / name(1)})
    EXPECT_THAT(refusal([&] { node.place_to_write(file); }), HasSubstr(" is no "));
  SavedTables saved = save_at(other / name(1), own);
  saved.parts[0].files[0].name = "step-/../../../other/model.tables/" + name(1);
  EXPECT_THAT(refusal([&] { node.read_part(saved, 0); }), HasSubstr("makes no sense"));
  EXPECT_THAT(refusal([&] { node.reserve(other / name(2)); }), HasSubstr("only the coordinator"));
}

TEST_F(RowFoldersOfANode, AReservedFileIsWrittenButNothingBesideItIsRemoved) {
  save_at(other / name(1), other);
  RowFolders coordinator({}, true, Log());
  coordinator.reserve(other / name(2));
  coordinator.reserve(other / name(3));
  EXPECT_EQ(node.place_to_write(other / name(2)), other / name(2));
  EXPECT_NE(node.place_to_write(other / name(4)), other / name(4));
  node.remove(other, {}, 9);
  EXPECT_TRUE(fs::exists(other / name(1)));
  coordinator.remove(other, {name(2), name(3)}, 2);
  EXPECT_TRUE(fs::is_empty(other));
}

TEST_F(RowFoldersOfANode, OnADiskOfItsOwnItFindsItsRowsAgainAndRemovesOnlyThisRuns) {
  const fs::path first = node.place_to_write(other / name(1));
  const SavedTables saved = save_at(first, other);
  RowFolders later({}, false, Log());
  EXPECT_FALSE(later.missing_file(saved, 0));
  const fs::path second = later.place_to_write(other / name(2));
  save_at(second, other);
  later.remove(other, {}, 9);
  EXPECT_TRUE(fs::exists(first));
  EXPECT_FALSE(fs::exists(second));
}

TEST_F(RowFoldersOfANode, TheRowsOfTheFirstWeightsAreOnlyRead) {
  RowFolders warm({.listeners = {first_rows_beside(scratch / "other")}}, false, Log());
  EXPECT_FALSE(warm.missing_file(save_at(other / name(1), other), 0));
  EXPECT_NE(warm.place_to_write(other / name(2)), other / name(2));
  warm.remove(other, {}, 9);
  EXPECT_TRUE(fs::exists(other / name(1)));
}

}  // namespace
}  // namespace troupe::test
