#include "api/environment.hpp"

#include <charconv>
#include <cstdlib>

#include "core/check.hpp"

namespace troupe {
namespace {

std::optional<std::string> text_of(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is no other way to read it
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

std::optional<std::uint32_t> number_of(const char* name) {
  const std::optional<std::string> text = text_of(name);
  if (!text) return std::nullopt;
  std::uint32_t number = 0;
  const char* end = text->data() + text->size();
  const auto parsed = std::from_chars(text->data(), end, number);
  require(parsed.ec == std::errc() && parsed.ptr == end, "{} is \"{}\", which is not a whole number", name, *text);
  return number;
}

}  // namespace

std::optional<LaunchRole> role_from_environment() {
  const std::optional<std::string> coordinator = text_of("TROUPE_COORDINATOR");
  if (!coordinator) return std::nullopt;
  const auto rank = number_of("TROUPE_RANK");
  const auto nodes = number_of("TROUPE_NODES");
  if (!rank || !nodes) reject("TROUPE_COORDINATOR is set, so TROUPE_RANK and TROUPE_NODES must be too");
  return LaunchRole{*coordinator, *rank, *nodes, number_of("TROUPE_LOCAL_NODES").value_or(1),
                    number_of("TROUPE_LISTEN_FD")};
}

}  // namespace troupe
