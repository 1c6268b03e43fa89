#include "hosts_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "troupe/error.hpp"

namespace troupe::cli {
namespace {

constexpr std::size_t most_hosts = 1024;

/// ssh would take a leading dash for an option.
bool is_name(const std::string& word) {
  return !word.starts_with('-') && std::ranges::all_of(word, [](char letter) {
    return std::isalnum(letter, std::locale::classic()) ||
           std::string_view("._-:@%").find(letter) != std::string_view::npos;
  });
}

}  // namespace

std::vector<Host> read_hosts(const std::filesystem::path& file) {
  std::ifstream input(file);
  if (!input) throw InputError(fmt::format("{}: {}", file.string(), std::generic_category().message(errno)));
  std::vector<Host> hosts;
  std::size_t number = 0;
  for (std::string line; std::getline(input, line);) {
    if (++number == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    std::istringstream words(line.substr(0, line.find('#')));
    Host host;
    std::string extra;
    words >> host.login >> host.address >> extra;
    if (!is_name(host.login) || !is_name(host.address) || !extra.empty() || line.find('\r') != std::string::npos) {
      throw InputError(
          fmt::format("{}:{}: expected [user@]host, and optionally its address; repeat a line for more processes",
                      file.string(), number));
    }
    if (!host.login.empty()) hosts.push_back(host);
    if (hosts.size() > most_hosts)
      throw InputError(fmt::format("{}: there can be at most {} hosts", file.string(), most_hosts));
  }
  if (hosts.empty()) throw InputError(fmt::format("{}: it lists no hosts", file.string()));
  return hosts;
}

}  // namespace troupe::cli
