#include "storage/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <utility>

#include "core/text.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

thread_local const WriteGuard* write_guard = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

}  // namespace

WriteGuard::WriteGuard(std::function<bool()> may_write)
    : may_write_(std::move(may_write)), outer_(std::exchange(write_guard, this)) {}

WriteGuard::~WriteGuard() { write_guard = outer_; }

bool WriteGuard::allows_writing() { return write_guard == nullptr || write_guard->may_write_(); }

bool write_all(const Descriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return true;
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)), partial_(path_.string() + ".partial") {
  check_guard();
  // An earlier writer may still have the old file open.
  std::error_code absent;
  if (std::filesystem::is_regular_file(partial_, absent)) ::unlink(partial_.c_str());
  file_ = Descriptor(::open(partial_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  check(static_cast<bool>(file_));
}

AtomicFile::~AtomicFile() {
  if (!partial_.empty() && WriteGuard::allows_writing()) ::unlink(partial_.c_str());
}

void AtomicFile::check_guard() const {
  if (!WriteGuard::allows_writing())
    throw Error(fmt::format("cannot write {}: this node no longer leads the run", path_.string()));
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = system_message(errno);
  throw Error(fmt::format("cannot write {}: {}", path_.string(), cause));
}

void AtomicFile::write_bytes(std::span<const std::byte> bytes) { check(write_all(file_, bytes)); }

void AtomicFile::commit() {
  check(::fsync(file_.get()) == 0);
  check_guard();
  check(::rename(partial_.c_str(), path_.c_str()) == 0);
  partial_.clear();
  // Makes the new name outlast a power cut, on the file systems that can.
  const Descriptor folder(::open(std::filesystem::absolute(path_).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  ::fsync(folder.get());
}

}  // namespace troupe
