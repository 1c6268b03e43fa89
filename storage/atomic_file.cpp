#include "storage/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>

#include "core/descriptor.hpp"
#include "core/text.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

bool write_all(const Descriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return true;
}

}  // namespace

void write_atomically(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts) {
  const std::string partial = path.string() + ".partial";
  const auto check = [&](bool succeeded) {
    if (succeeded) return;
    const std::string cause = system_message(errno);
    ::unlink(partial.c_str());
    throw Error(fmt::format("cannot write {}: {}", path.string(), cause));
  };
  const Descriptor file(::open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  check(static_cast<bool>(file));
  for (const auto part : parts) check(write_all(file, part));
  check(::fsync(file.get()) == 0);
  check(::rename(partial.c_str(), path.c_str()) == 0);
  // Makes the new name outlast a power cut, on the file systems that can.
  const Descriptor folder(::open(std::filesystem::absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  ::fsync(folder.get());
}

}  // namespace troupe
