#include "storage/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>

#include "core/text.hpp"
#include "troupe/error.hpp"

namespace troupe {

bool write_all(const Descriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return true;
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_(path_.string() + ".partial"),
      file_(::open(partial_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  check(static_cast<bool>(file_));
}

AtomicFile::~AtomicFile() {
  if (!partial_.empty()) ::unlink(partial_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = system_message(errno);
  throw Error(fmt::format("cannot write {}: {}", path_.string(), cause));
}

void AtomicFile::write_bytes(std::span<const std::byte> bytes) { check(write_all(file_, bytes)); }

void AtomicFile::commit() {
  check(::fsync(file_.get()) == 0);
  check(::rename(partial_.c_str(), path_.c_str()) == 0);
  partial_.clear();
  // Makes the new name outlast a power cut, on the file systems that can.
  const Descriptor folder(::open(std::filesystem::absolute(path_).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  ::fsync(folder.get());
}

}  // namespace troupe
