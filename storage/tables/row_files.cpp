// The formats are described in docs/formats.md.

#include "storage/tables/row_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <nlohmann/json.hpp>

#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "storage/atomic_file.hpp"

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Table, name, width, initial_range)         // NOLINT(misc-use-internal-linkage)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowFile, name, bytes, whole)               // NOLINT(misc-use-internal-linkage)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedPart, sizes, files)                   // NOLINT(misc-use-internal-linkage)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedTables, folder, seed, tables, parts)  // NOLINT(misc-use-internal-linkage)

namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "TROUPERW";
constexpr std::uint64_t rows_version = 1;
constexpr std::string_view name_prefix = "step-";

/// One with no records ends the file.
struct BlockHeader {
  std::uint32_t map = 0;
  std::uint32_t stride = 0;
  std::uint64_t records = 0;
  std::uint64_t checksum = 0;
};

/// Reads from a place of its own, so that several can share an open file.
class RowInput {
 public:
  explicit RowInput(LocalRowFile file) : file_(std::move(file)) {
    if (!file_.descriptor) file_ = LocalRowFile::opened(file_.path);
    if (!file_.descriptor) refuse(system_message(errno));
  }

  /// Less than `size` only at the end of the file.
  std::size_t read_at_most(void* data, std::size_t size) {
    std::size_t done = 0;
    while (done < size) {
      const ssize_t got = ::pread(file_.descriptor->get(), static_cast<char*>(data) + done, size - done, place_);
      if (got == 0) break;
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) refuse(system_message(errno));
      done += static_cast<std::size_t>(got);
      place_ += got;
    }
    return done;
  }
  void read(void* data, std::size_t size) {
    if (read_at_most(data, size) < size) refuse("the file is truncated");
  }
  template <class Plain>
  Plain read_one() {
    Plain value{};
    read(&value, sizeof value);
    return value;
  }
  [[noreturn]] void refuse(std::string_view cause) const { reject("{}: {}", file_.path.string(), cause); }

 private:
  LocalRowFile file_;
  off_t place_ = 0;
};

/// It covers the file's name, so that one shard's file cannot pass for another's.
std::uint64_t rows_checksum(const fs::path& file, const RowBlock& block) {
  return Hash()
      .add(file.filename().native())
      .add(std::array{block.map, block.stride})
      .add(block.records.span())
      .value();
}

std::optional<RowBlock> read_block(RowInput& input, const fs::path& file, std::size_t maps) {
  constexpr std::uint64_t most_floats = 1U << 22U;
  const auto header = input.read_one<BlockHeader>();
  if (header.records == 0) {
    if (char more = 0; input.read_at_most(&more, 1) > 0) input.refuse("the file is longer than its header says");
    return std::nullopt;
  }
  if (header.map >= maps || header.stride < RowHead::floats || header.records > most_floats / header.stride)
    input.refuse("the file is damaged: a block's header makes no sense");
  RowBlock block{header.map, header.stride, Floats::allocate(header.records * header.stride)};
  input.read(block.records.data(), block.records.span().size_bytes());
  if (rows_checksum(file, block) != header.checksum) input.refuse("the file is damaged: a checksum does not match");
  return block;
}

RowSource read_file(LocalRowFile file, std::vector<bool> wanted_maps) {
  return [file = std::move(file), wanted_maps = std::move(wanted_maps), input = std::optional<RowInput>()]() mutable {
    if (!input) {
      if (!std::ranges::equal(input.emplace(file).read_one<std::array<char, magic.size()>>(), magic))
        input->refuse("it is not a file of Troupe's rows");
      if (const auto version = input->read_one<std::uint64_t>(); version != rows_version)
        input->refuse(fmt::format("it has row format {}, and this Troupe reads format {}", version, rows_version));
    }
    std::optional<RowBlock> block = read_block(*input, file.path, wanted_maps.size());
    while (block && !wanted_maps[block->map]) block = read_block(*input, file.path, wanted_maps.size());
    return block;
  };
}

}  // namespace

LocalRowFile LocalRowFile::opened(fs::path path) {
  // A pipe of that name would block.
  Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return {std::move(path), descriptor ? std::make_shared<const Descriptor>(std::move(descriptor)) : nullptr};
}

bool LocalRowFile::has_size(std::uint64_t bytes) const {
  struct stat status{};
  const int failed = descriptor ? ::fstat(descriptor->get(), &status) : ::stat(path.c_str(), &status);
  return failed == 0 && std::cmp_equal(status.st_size, bytes);
}

bool is_row_file_name(std::string_view name) {
  return name.starts_with(name_prefix) && name.ends_with(".rows") &&
         std::ranges::none_of(name, [](char letter) { return letter == '/' || letter == '\0'; });
}

std::string row_file_name(std::uint64_t step, std::uint64_t save, std::uint32_t shard) {
  return fmt::format("{}{:08}-{:016x}-{}.rows", name_prefix, step, save, shard);
}

RowFile write_rows(const fs::path& file, const RowSource& source, std::vector<std::uint8_t> whole) {
  fs::create_directories(file.parent_path());
  AtomicFile output(file);
  output.write(magic);
  output.write_one(rows_version);
  while (const std::optional<RowBlock> block = source()) {
    output.write_one(BlockHeader{block->map, block->stride, block->size(), rows_checksum(file, *block)});
    output.write(block->records.span());
  }
  output.write_one(BlockHeader{});
  output.commit();
  return {file.filename(), fs::file_size(file), std::move(whole)};
}

RowSource read_part(const SavedTables& saved, std::size_t part, const RowFileFinder& find) {
  const std::vector<RowFile>& files = saved.parts.at(part).files;
  std::vector<RowSource> sources(files.size());
  // A map begins at the last file that has all of it.
  std::vector<bool> wanted(saved.tables.size() * maps_in_a_table, true);
  for (std::size_t i = files.size(); i-- > 0;) {
    sources[i] = read_file(find(files[i]), wanted);
    for (std::size_t map = 0; map < wanted.size(); ++map) wanted[map] = wanted[map] && files[i].whole[map] == 0;
  }
  return joined(std::move(sources));
}

void copy_row_file(const LocalRowFile& file, const fs::path& folder) {
  RowInput input(file);
  fs::create_directories(folder);
  AtomicFile output(folder / file.path.filename());
  std::vector<char> bytes(1U << 20U);
  while (const std::size_t count = input.read_at_most(bytes.data(), bytes.size()))
    output.write(std::span(bytes).first(count));
  output.commit();
}

std::set<std::string> file_names(const SavedTables& saved) {
  std::set<std::string> names;
  for (const SavedPart& part : saved.parts) {
    for (const RowFile& file : part.files) names.insert(file.name);
  }
  return names;
}

// Servers that share a disk all do this at once, so a file may have gone already.
void remove_row_files(const fs::path& folder, const std::set<std::string>& kept, std::uint64_t step) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    const std::string finished = entry.path().extension() == ".partial" ? entry.path().stem().string() : name;
    if (!is_row_file_name(finished) || kept.contains(name)) continue;
    std::uint64_t saved_at = step;
    std::from_chars(name.data() + name_prefix.size(), name.data() + name.size(), saved_at);
    if (saved_at < step || kept.contains(finished)) fs::remove(entry.path(), ignored);
  }
}

void check_manifest(const SavedTables& saved) {
  constexpr std::size_t widest = 1U << 16U;
  require(!saved.tables.empty() && !saved.parts.empty(), "it lists no tables, or no files");
  for (const Table& table : saved.tables) require(table.width > 0 && table.width <= widest, "a width makes no sense");
  for (const SavedPart& part : saved.parts) {
    require(part.sizes.size() == saved.tables.size() && !part.files.empty(), "a shard's entry is incomplete");
    for (const RowFile& file : part.files) {
      require(file.whole.size() == saved.tables.size() * maps_in_a_table && is_row_file_name(file.name),
              "a file's entry makes no sense");
    }
  }
}

std::string manifest_text(const SavedTables& saved, const fs::path& holder) {
  nlohmann::json json = saved;
  json["version"] = rows_version;
  json["folder"] = fs::relative(saved.folder, fs::absolute(holder).parent_path()).string();
  return json.dump();
}

SavedTables parse_manifest(const std::string& text, const fs::path& holder) {
  try {
    const auto json = nlohmann::json::parse(text);
    require(json.at("version") == rows_version, "it has format {}, and this Troupe reads format {}",
            json.at("version").get<std::uint64_t>(), rows_version);
    auto saved = json.get<SavedTables>();
    check_manifest(saved);
    saved.folder = fs::weakly_canonical(fs::canonical(holder).parent_path() / saved.folder);
    return saved;
  } catch (const std::exception& error) {
    reject("{}: cannot read its list of tables: {}", holder.string(), error.what());
  }
}

}  // namespace troupe
