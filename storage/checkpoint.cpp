// The format is described in docs/formats.md.

#include "storage/checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/archive.hpp"
#include "core/hash.hpp"
#include "core/tensors.hpp"
#include "storage/atomic_file.hpp"
#include "storage/input_file.hpp"
#include "storage/tables/row_files.hpp"
#include "storage/tables/stored_tables.hpp"

namespace troupe {

static void serialize(Archive auto& archive, Tensor& tensor) { archive(tensor.name, tensor.shape, tensor.trained); }

namespace {

constexpr std::string_view checkpoint_magic = "TROUPECK";
constexpr std::uint64_t format_version = 2;

struct CheckpointHeader {
  std::uint64_t version = format_version;
  std::uint64_t checksum = 0;
  std::uint64_t manifest_bytes = 0;
  std::uint64_t bytes = 0;
  std::uint64_t vectors = 0;
  std::uint64_t vector_size = 0;
};

/// All that follows the header.
struct Body {
  std::string manifest{};
  /// Its vectors are all as long as the weights.
  Parcel state{};
  /// Format 1 lacks it.
  Parcel trainer_rows{};
};

std::uint64_t checksum(const Body& body) {
  Hash hash;
  hash.add(body.manifest).add(body.state.bytes);
  for (const Floats& tensor : body.state.tensors) hash.add(tensor.span());
  const Parcel& rows = body.trainer_rows;
  if (rows.bytes.empty()) return hash.value();
  hash.add(std::array{rows.bytes.size()}).add(rows.bytes).add(std::array{rows.tensors.size()});
  for (const Floats& tensor : rows.tensors) hash.add(std::array{tensor.size()}).add(tensor.span());
  return hash.value();
}

CheckpointHeader read_checkpoint_header(InputFile& input) {
  if (input.read_at_most(checkpoint_magic.size()) != checkpoint_magic) input.refuse("it is not a Troupe checkpoint");
  const auto header = input.read_number<CheckpointHeader>();
  if (header.version == 0 || header.version > format_version) {
    input.refuse(fmt::format("it has checkpoint format {}, and this Troupe reads formats 1 to {}", header.version,
                             format_version));
  }
  return header;
}

Floats read_vector(InputFile& input, std::uint64_t size) {
  if (size == 0) input.refuse("the file is damaged: it has an empty vector");
  input.expect(size, sizeof(float));
  const Floats vector = Floats::allocate(size);
  input.read(vector.data(), vector.span().size_bytes());
  return vector;
}

Body read_body(InputFile& input) {
  const CheckpointHeader header = read_checkpoint_header(input);
  Body body{.manifest = input.read_text(header.manifest_bytes), .state = {.bytes = input.read_text(header.bytes)}};
  for (std::uint64_t i = 0; i < header.vectors; ++i)
    body.state.tensors.push_back(read_vector(input, header.vector_size));
  if (header.version >= 2) {
    body.trainer_rows.bytes = input.read_text(input.read_number<std::uint64_t>());
    for (auto left = input.read_number<std::uint64_t>(); left > 0; --left)
      body.trainer_rows.tensors.push_back(read_vector(input, input.read_number<std::uint64_t>()));
  }
  input.expect_end();
  if (checksum(body) != header.checksum) input.refuse("the file is damaged: its checksum does not match");
  return body;
}

std::shared_ptr<const StoredTables> rows_of(const CheckpointContents& contents) {
  if (contents.rows || contents.tables.parts.empty()) return contents.rows;
  return std::make_shared<StoredTables>(contents.tables);
}

}  // namespace

Checkpoint Checkpoint::load(const std::filesystem::path& file) {
  InputFile input(file);
  const Body body = read_body(input);
  auto contents = std::make_shared<CheckpointContents>();
  try {
    unpack(body.state, contents->settings, contents->tensors, contents->progress, contents->state, contents->pedigree,
           contents->member_states, contents->replicas, contents->notes);
    if (!body.trainer_rows.bytes.empty()) unpack(body.trainer_rows, contents->replica_rows);
    if (total_size(contents->tensors) != contents->state.weights.size()) throw Error("its tensors have the wrong size");
  } catch (const std::exception& error) {
    input.refuse(fmt::format("the file is damaged: {}", error.what()));
  }
  if (!body.manifest.empty()) contents->tables = parse_manifest(body.manifest, file);
  contents->rows = rows_of(*contents);
  return Checkpoint(std::move(contents));
}

void Checkpoint::save(const std::filesystem::path& file) const {
  const Parcel parcel = pack(contents_->settings, contents_->tensors, contents_->progress, contents_->state,
                             contents_->pedigree, contents_->member_states, contents_->replicas, contents_->notes);
  const std::shared_ptr<const StoredTables> rows = rows_of(*contents_);
  const std::string manifest =
      rows ? manifest_text(rows->copy_files_to(std::filesystem::absolute(file).parent_path() / "tables"), file) : "";
  const Parcel trainer_rows = pack(contents_->replica_rows);
  const CheckpointHeader header{.checksum = checksum({manifest, parcel, trainer_rows}),
                                .manifest_bytes = manifest.size(),
                                .bytes = parcel.bytes.size(),
                                .vectors = parcel.tensors.size(),
                                .vector_size = contents_->state.weights.size()};
  AtomicFile output(file);
  output.write(checkpoint_magic);
  output.write_one(header);
  output.write(manifest);
  output.write(parcel.bytes);
  for (const Floats& tensor : parcel.tensors) output.write(tensor.span());
  output.write_one(trainer_rows.bytes.size());
  output.write(trainer_rows.bytes);
  output.write_one(trainer_rows.tensors.size());
  for (const Floats& tensor : trainer_rows.tensors) {
    output.write_one(tensor.size());
    output.write(tensor.span());
  }
  output.commit();
}

std::uint64_t Checkpoint::step() const { return contents_->progress.step; }

Weights Checkpoint::weights() const {
  return weights_of(std::make_shared<const std::vector<Tensor>>(contents_->tensors), contents_->state.weights, step())
      .with_notes(contents_->notes)
      .with_tables(rows_of(*contents_));
}

const Settings& Checkpoint::settings() const { return contents_->settings; }

Checkpoint on_host(const Checkpoint& checkpoint) {
  CheckpointContents contents = CheckpointContents::of(checkpoint);
  contents.state = contents.state.on_host();
  contents.rows = rows_of(contents);
  return std::move(contents).sealed();
}

bool is_checkpoint(const std::filesystem::path& file) {
  return InputFile(file).read_at_most(checkpoint_magic.size()) == checkpoint_magic;
}

std::set<std::string> row_files_needed_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != ".ckpt") continue;
    InputFile input(entry.path());
    const std::string manifest = input.read_text(read_checkpoint_header(input).manifest_bytes);
    if (!manifest.empty()) names.merge(file_names(parse_manifest(manifest, entry.path())));
  }
  return names;
}

std::string periodic_checkpoint_name(std::uint64_t step) { return fmt::format("step-{:08}.ckpt", step); }

std::optional<std::uint64_t> step_in_name(const std::filesystem::path& file) {
  const std::string name = file.filename();
  constexpr std::string_view prefix = "step-";
  std::uint64_t step = 0;
  if (!name.starts_with(prefix)) return std::nullopt;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
  return name == periodic_checkpoint_name(step) ? std::optional(step) : std::nullopt;
}

std::vector<std::filesystem::path> periodic_checkpoints(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  if (!std::filesystem::is_directory(folder)) return files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (step_in_name(entry.path())) files.push_back(entry.path());
  }
  std::ranges::sort(files, {}, step_in_name);
  return files;
}

std::optional<Checkpoint> latest_checkpoint(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files = periodic_checkpoints(folder);
  if (files.empty()) files = periodic_checkpoints(folder / "checkpoints");
  if (files.empty()) return std::nullopt;
  try {
    return Checkpoint::load(files.back());
  } catch (const InputError& error) {
    if (files.size() == 1) throw;
    throw InputError(
        fmt::format("{}; move it away to go on from {}", error.what(), files[files.size() - 2].filename().string()));
  }
}

}  // namespace troupe
