#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace troupe::cli {

struct Host {
  /// What ssh is given: "name" or "user@name".
  std::string login;
  /// What the other nodes dial, if the file says.
  std::string address;

  [[nodiscard]] std::string name() const { return login.substr(login.rfind('@') + 1); }
};

/// One "[user@]host [address]" on each line; # begins a comment. Throws InputError with the file and the line.
std::vector<Host> read_hosts(const std::filesystem::path& file);

}  // namespace troupe::cli
