#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "core/descriptor.hpp"

namespace troupe {

/// While it lives, this thread's AtomicFiles change nothing on disk once `may_write` returns false, and throw instead.
/// It keeps a leader that was frozen in the middle of a write from replacing its successor's files.
class WriteGuard {
 public:
  explicit WriteGuard(std::function<bool()> may_write);
  WriteGuard(const WriteGuard&) = delete;
  WriteGuard& operator=(const WriteGuard&) = delete;
  ~WriteGuard();

  /// True on a thread without a guard.
  static bool allows_writing();

 private:
  std::function<bool()> may_write_;
  const WriteGuard* outer_;
};

/// Writes to "NAME.partial", and at the end syncs it and renames it, so that the path is either the old file or the
/// whole new one. Throws Error with the system's cause.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  template <class Values>
  void write(const Values& values) {
    write_bytes(std::as_bytes(std::span(values)));
  }
  template <class Plain>
  void write_one(const Plain& value) {
    write(std::span(&value, 1));
  }
  void commit();

 private:
  void write_bytes(std::span<const std::byte> bytes);
  void check(bool succeeded) const;
  void check_guard() const;

  std::filesystem::path path_;
  std::string partial_;
  Descriptor file_;
};

/// Returns false, with errno set, if it could not write them all.
bool write_all(const Descriptor& file, std::span<const std::byte> bytes);

}  // namespace troupe
