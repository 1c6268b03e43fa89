#pragma once

// Successive halving (Jamieson and Talwalkar, 2016), and Hyperband over it (Li et al., 2018).

#include "troupe/population.hpp"

namespace troupe {

/// Who is stopped when. Brackets go side by side, and each has a run of the members' numbers.
class Rungs {
 public:
  /// With one bracket, it is plain halving. `members` may be 0, for the usual number. Throws InputError.
  Rungs(std::uint32_t reduction, bool has_brackets, std::uint64_t first_rung, std::uint64_t steps,
        std::uint32_t members);

  [[nodiscard]] std::uint32_t members() const { return bracket_ends_.back(); }
  [[nodiscard]] std::string description() const;
  /// The first that is further.
  [[nodiscard]] std::uint64_t rung_after(std::uint64_t step) const;
  /// Those that go no further than this step. Once they are stopped, it gives none.
  [[nodiscard]] std::vector<std::pair<std::uint32_t, Stop>> losers(std::span<const Standing> ranked,
                                                                   std::uint64_t step) const;

 private:
  /// Those at or before the step.
  [[nodiscard]] std::uint32_t rungs_up_to(std::uint64_t step) const;

  std::uint32_t reduction_;
  std::uint64_t first_rung_;
  std::vector<std::uint32_t> bracket_ends_;
};

}  // namespace troupe
