// The format is described in docs/formats.md.

#include "storage/checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/archive.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/tensors.hpp"
#include "storage/atomic_file.hpp"
#include "storage/old_checkpoints.hpp"
#include "storage/tables/row_files.hpp"
#include "storage/tables/stored_tables.hpp"

namespace troupe {
namespace {

constexpr std::string_view checkpoint_magic = "TROUPECK";
constexpr std::uint64_t format_version = 3;

/// Passes the bytes that follow the header to `write`, piece by piece.
void write_body(const CheckpointBody& body, const auto& write) {
  const auto write_number = [&](std::uint64_t number) { write(std::as_bytes(std::span(&number, 1))); };
  const auto write_with_size = [&](const auto& values) {
    write_number(values.size());
    write(std::as_bytes(std::span(values)));
  };
  write(std::as_bytes(std::span(body.manifest)));
  write_number(body.sections.size());
  for (const auto& [name, section] : body.sections) {
    write_with_size(name);
    write_number(section.version);
    write_with_size(section.payload.bytes);
    write_number(section.payload.tensors.size());
    for (const Floats& tensor : section.payload.tensors) write_with_size(tensor.span());
  }
}

std::uint64_t checksum(const CheckpointBody& body) {
  Hash hash;
  write_body(body, [&](std::span<const std::byte> bytes) { hash.add(bytes); });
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

CheckpointBody read_body(InputFile& input) {
  const CheckpointHeader header = read_checkpoint_header(input);
  if (header.version < format_version) return read_old_checkpoint(input, header);
  const auto number = [&] { return input.read_number<std::uint64_t>(); };
  CheckpointBody body{input.read_text(header.manifest_bytes)};
  for (std::uint64_t sections = number(); sections > 0; --sections) {
    Section& section = body.sections[input.read_text(number())];
    section.version = number();
    section.payload.bytes = input.read_text(number());
    for (std::uint64_t vectors = number(); vectors > 0; --vectors)
      section.payload.tensors.push_back(read_vector(input, number()));
  }
  input.expect_end();
  if (checksum(body) != header.checksum) input.refuse("the file is damaged: its checksum does not match");
  return body;
}

/// Moves one of the sections that every checkpoint has into its values.
void take_section(Sections& sections, const std::string& name, auto&... values) {
  const Payload* payload = find_section(sections, name, 1);
  if (payload == nullptr) throw Error("it has no section " + name);
  unpack(*payload, values...);
  sections.erase(name);
}

std::shared_ptr<const StoredTables> rows_of(const CheckpointContents& contents) {
  if (contents.rows || contents.tables.parts.empty()) return contents.rows;
  return std::make_shared<StoredTables>(contents.tables);
}

}  // namespace

const Payload* find_section(const Sections& sections, const std::string& name, std::uint64_t version) {
  const auto found = sections.find(name);
  if (found == sections.end()) return nullptr;
  require(found->second.version == version, "the checkpoint's section {} has version {}, and this Troupe reads {}",
          name, found->second.version, version);
  return &found->second.payload;
}

Checkpoint Checkpoint::load(const std::filesystem::path& file) {
  InputFile input(file);
  CheckpointBody body = read_body(input);
  auto contents = std::make_shared<CheckpointContents>();
  try {
    take_section(body.sections, "job", contents->settings, contents->tensors, contents->notes);
    take_section(body.sections, "progress", contents->progress);
    take_section(body.sections, "model", contents->state);
    if (total_size(contents->tensors) != contents->state.weights.size()) throw Error("its tensors have the wrong size");
  } catch (const InputError& error) {
    input.refuse(error.what());
  } catch (const std::exception& error) {
    input.refuse(fmt::format("the file is damaged: {}", error.what()));
  }
  contents->sections = std::move(body.sections);
  if (!body.manifest.empty()) contents->tables = parse_manifest(body.manifest, file);
  contents->rows = rows_of(*contents);
  return Checkpoint(std::move(contents));
}

void Checkpoint::save(const std::filesystem::path& file) const {
  CheckpointBody body{.sections = contents_->sections};
  body.sections["job"] = {1, pack(contents_->settings, contents_->tensors, contents_->notes)};
  body.sections["progress"] = {1, pack(contents_->progress)};
  body.sections["model"] = {1, pack(contents_->state)};
  if (const std::shared_ptr<const StoredTables> rows = rows_of(*contents_))
    body.manifest = manifest_text(rows->copy_files_to(std::filesystem::absolute(file).parent_path() / "tables"), file);
  AtomicFile output(file);
  output.write(checkpoint_magic);
  output.write_one(CheckpointHeader{format_version, checksum(body), body.manifest.size()});
  write_body(body, [&](std::span<const std::byte> bytes) { output.write(bytes); });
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
    const CheckpointHeader header = read_checkpoint_header(input);
    // The older formats have three more numbers before the manifest.
    if (header.version < format_version) input.read_number<std::array<std::uint64_t, 3>>();
    const std::string manifest = input.read_text(header.manifest_bytes);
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
