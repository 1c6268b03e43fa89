// The format is described in docs/formats.md.

#include "storage/checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/archive.hpp"
#include "core/hash.hpp"
#include "core/tensors.hpp"
#include "storage/atomic_file.hpp"
#include "storage/input_file.hpp"

namespace troupe {

static void serialize(Archive auto& archive, Tensor& tensor) { archive(tensor.name, tensor.shape, tensor.trained); }

namespace {

constexpr std::string_view magic = "TROUPECK";
constexpr std::uint64_t format_version = 1;

struct Header {
  std::uint64_t version = format_version;
  std::uint64_t checksum = 0;
  std::uint64_t bytes = 0;
  std::uint64_t vectors = 0;
  std::uint64_t vector_size = 0;
};

std::uint64_t checksum(const Parcel& parcel) {
  Hash hash;
  hash.add(parcel.bytes);
  for (const Floats& tensor : parcel.tensors) hash.add(tensor.span());
  return hash.value();
}

Parcel read_parcel(InputFile& input) {
  if (input.read_at_most(magic.size()) != magic) input.refuse("it is not a Troupe checkpoint");
  const auto header = input.read_number<Header>();
  if (header.version != format_version) {
    input.refuse(
        fmt::format("it has checkpoint format {}, and this Troupe reads format {}", header.version, format_version));
  }
  Parcel parcel{.bytes = input.read_text(header.bytes)};
  if (header.vector_size == 0) input.refuse("the file is damaged: it has no weights");
  for (std::uint64_t i = 0; i < header.vectors; ++i) {
    input.expect(header.vector_size, sizeof(float));
    const Floats& vector = parcel.tensors.emplace_back(Floats::allocate(header.vector_size));
    input.read(vector.data(), vector.span().size_bytes());
  }
  input.expect_end();
  if (checksum(parcel) != header.checksum) input.refuse("the file is damaged: its checksum does not match");
  return parcel;
}

std::optional<std::uint64_t> step_in_name(std::string_view name) {
  constexpr std::string_view prefix = "step-";
  std::uint64_t step = 0;
  if (!name.starts_with(prefix)) return std::nullopt;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
  return name == periodic_checkpoint_name(step) ? std::optional(step) : std::nullopt;
}

}  // namespace

Checkpoint Checkpoint::load(const std::filesystem::path& file) {
  InputFile input(file);
  const Parcel parcel = read_parcel(input);
  auto contents = std::make_shared<Contents>();
  try {
    unpack(parcel, contents->settings, contents->tensors, contents->progress, contents->state);
    if (total_size(contents->tensors) != contents->state.weights.size()) throw Error("its tensors have the wrong size");
  } catch (const std::exception& error) {
    input.refuse(fmt::format("the file is damaged: {}", error.what()));
  }
  return Checkpoint(std::move(contents));
}

void Checkpoint::save(const std::filesystem::path& file) const {
  const Parcel parcel = pack(contents_->settings, contents_->tensors, contents_->progress, contents_->state);
  const Header header{.checksum = checksum(parcel),
                      .bytes = parcel.bytes.size(),
                      .vectors = parcel.tensors.size(),
                      .vector_size = contents_->state.weights.size()};
  std::vector parts = {std::as_bytes(std::span(magic)), std::as_bytes(std::span<const Header>(&header, 1)),
                       std::as_bytes(std::span(parcel.bytes))};
  for (const Floats& tensor : parcel.tensors) parts.push_back(std::as_bytes(tensor.span()));
  write_atomically(file, parts);
}

std::uint64_t Checkpoint::step() const { return contents_->progress.step; }

Weights Checkpoint::weights() const {
  return weights_of(std::make_shared<const std::vector<Tensor>>(contents_->tensors), contents_->state.weights, step());
}

const Settings& Checkpoint::settings() const { return contents_->settings; }

Checkpoint on_host(const Checkpoint& checkpoint) {
  Checkpoint::Contents contents = checkpoint.contents();
  contents.state = contents.state.on_host();
  return Checkpoint(std::make_shared<const Checkpoint::Contents>(std::move(contents)));
}

bool is_checkpoint(const std::filesystem::path& file) { return InputFile(file).read_at_most(magic.size()) == magic; }

std::string periodic_checkpoint_name(std::uint64_t step) { return fmt::format("step-{:08}.ckpt", step); }

std::vector<std::filesystem::path> periodic_checkpoints(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  if (!std::filesystem::is_directory(folder)) return files;
  const auto step_of = [](const std::filesystem::path& file) { return step_in_name(file.filename().string()); };
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (step_of(entry.path())) files.push_back(entry.path());
  }
  std::ranges::sort(files, {}, step_of);
  return files;
}

std::optional<Checkpoint> latest_checkpoint(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::path> files = periodic_checkpoints(folder);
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
