#include "core/control_groups.hpp"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace troupe {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& list, const std::string& name) {
  return ("," + list + ",").find("," + name + ",") != std::string::npos;
}

/// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (std::size_t at = path.find('\\'); at != std::string::npos && at + 3 < path.size(); at = path.find('\\', at + 1))
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  return path;
}

/// This process's group in the hierarchy of a controller. That of version 2 has an empty name.
fs::path own_group(const fs::path& root, const std::string& controller) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  for (std::string group; std::getline(std::getline(std::getline(file, number, ':'), controllers, ':'), group);) {
    if (lists(controllers, controller)) return group;
  }
  return {};
}

/// The folders of this process's groups, and of those above them as far as they are mounted.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE TOP MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS
    std::istringstream text(line);
    const std::vector<std::string> words(std::istream_iterator<std::string>(text), {});
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 6 || words.end() - dash < 4) continue;
    const bool is_unified = dash[1] == "cgroup2";
    if (!is_unified && (dash[1] != "cgroup" || !lists(dash[3], controller))) continue;
    // A container may see only a part of the hierarchy, with its own group as the top.
    const fs::path below = own_group(root, is_unified ? "" : controller).lexically_relative(unescaped(words[3]));
    if (below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / fs::path(unescaped(words[4])).relative_path());
    for (const fs::path& name : below) folders.push_back(folders.back() / name);
  }
  return folders;
}

/// The numbers that a file begins with. "max" and -1, which mean that there is no limit, end them.
std::vector<double> limits_in(const fs::path& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  std::vector<double> numbers;
  for (double number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

void keep_lowest(std::optional<double>& lowest, double limit) { lowest = std::min(lowest.value_or(limit), limit); }

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> cores;
  for (const fs::path& folder : group_folders(root, "cpu")) {
    std::vector<double> time_and_period;
    for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"})
      std::ranges::copy(limits_in(folder / name), std::back_inserter(time_and_period));
    if (time_and_period.size() == 2) keep_lowest(cores, time_and_period[0] / time_and_period[1]);
  }
  return cores;
}

std::optional<double> memory_quota(const fs::path& root) {
  std::optional<double> bytes;
  for (const fs::path& folder : group_folders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      for (const double limit : limits_in(folder / name)) keep_lowest(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace troupe
