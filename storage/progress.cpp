#include "storage/progress.hpp"

namespace troupe {

void DataPosition::use(std::uint64_t key, Range samples) {
  std::vector<Range> gaps;
  for (const Range gap : unused(key, {0, std::max(used[key], samples.end)})) {
    for (const Range rest :
         {Range{gap.begin, std::min(gap.end, samples.begin)}, Range{std::max(gap.begin, samples.end), gap.end}}) {
      if (rest.begin < rest.end) gaps.push_back(rest);
    }
  }
  used[key] = std::max(used[key], samples.end);
  owed[key] = std::move(gaps);
}

std::vector<Range> DataPosition::unused(std::uint64_t key, Range held) const {
  std::vector<Range> runs = owed.contains(key) ? owed.at(key) : std::vector<Range>();
  runs.push_back({used.contains(key) ? used.at(key) : 0, held.end});
  for (Range& run : runs) run = {std::max(run.begin, held.begin), std::min(run.end, held.end)};
  std::erase_if(runs, [](Range run) { return run.begin >= run.end; });
  return runs;
}

std::uint64_t DataPosition::count_unused(std::uint64_t key, Range held) const {
  std::uint64_t count = 0;
  for (const Range run : unused(key, held)) count += run.size();
  return count;
}

}  // namespace troupe
