#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace troupe::cli {

struct ChildOptions {
  std::vector<std::string> command{};
  /// Added to this process's own.
  std::map<std::string, std::string> environment{};
  /// Descriptors that stay open in the child.
  std::vector<int> inherited{};
  /// Its standard input, output and error; -1 shares this process's.
  std::array<int, 3> streams = {-1, -1, -1};
  /// Keeps the terminal's Ctrl-C from reaching it, and ends its own children with it. Without this it ignores SIGHUP,
  /// which this process passes on as SIGTERM.
  bool own_group = false;
};

/// A process that cannot outlive this object, nor this process however that ends.
class Child {
 public:
  /// Throws InputError if the program cannot be run.
  explicit Child(const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Once it has ended: its exit status, or 128 and the signal that killed it.
  std::optional<int> status();
  std::optional<int> wait_until(std::chrono::steady_clock::time_point deadline);
  /// Once it has ended: "ended with status 137 (SIGKILL)".
  [[nodiscard]] std::string ending() const;
  void signal(int number) const;

 private:
  pid_t pid_ = -1;
  bool own_group_;
  std::optional<int> status_;
  const char* fatal_signal_ = nullptr;
};

/// This program's file.
std::string own_path();

}  // namespace troupe::cli
