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
  /// A descriptor that stays open in the child.
  int inherited = -1;
  /// Its standard input, output and error; -1 shares this process's.
  std::array<int, 3> streams = {-1, -1, -1};
  /// Keeps the terminal's Ctrl-C from reaching it, and ends its own children with it.
  bool own_group = false;
  /// So that it can still save when whoever reads its output has gone.
  bool ignores_broken_pipes = false;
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
  void signal(int number) const;

 private:
  pid_t pid_ = -1;
  bool own_group_;
  std::optional<int> status_;
};

/// This program's file.
std::string own_path();

}  // namespace troupe::cli
