#include "core/memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "core/check.hpp"
#include "core/control_groups.hpp"

namespace troupe {
namespace {

double memory_limit() {
  double limit = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit own{}; getrlimit(resource, &own) == 0) limit = std::min(limit, static_cast<double>(own.rlim_cur));
  }
  return std::min(limit, memory_quota().value_or(limit));
}

}  // namespace

void require_memory(std::string_view what, double bytes) {
  constexpr double gibibyte = 1U << 30U;
  const double limit = memory_limit();
  require(bytes <= limit, "{} would need {:.1f} GiB of memory, but this process can have {:.1f} GiB", what,
          bytes / gibibyte, limit / gibibyte);
}

}  // namespace troupe
