#include "actors/topologies/population/strategies.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/check.hpp"
#include "core/overloaded.hpp"

namespace troupe {
namespace {

using Ranked = std::span<const Standing>;
using Replacements = std::vector<SelectionRule::Replacement>;

/// So many from each end, or fewer donors and more to replace if some are not fit. Both are empty if none is.
std::pair<Ranked, Ranked> best_and_worst(Ranked ranked, std::size_t count) {
  const auto fit = static_cast<std::size_t>(std::ranges::count_if(ranked, is_fit));
  count = std::min(count, ranked.size() / 2);
  if (fit == 0 || count == 0) return {};
  return {ranked.first(std::min(count, fit)), ranked.subspan(std::min(ranked.size() - count, fit))};
}

class PbtRule final : public SelectionRule {
 public:
  explicit PbtRule(const Pbt& options) : options_(options) {
    require(options.share > 0 && options.share <= 0.5, "topology.share must be above 0 and at most 0.5");
    require(options.redraw >= 0 && options.redraw <= 1, "topology.redraw must be from 0 to 1");
  }

  [[nodiscard]] Replacements select(Ranked ranked, const SearchSpace& space, Random& random) const override {
    const auto [best, worst] = best_and_worst(
        ranked, static_cast<std::size_t>(std::ceil(options_.share * static_cast<double>(ranked.size()))));
    Replacements replacements;
    for (const Standing& loser : worst) {
      const Standing& donor = best[random.below(best.size())];
      Hyperparameters settings;
      for (const auto& [name, dimension] : space) {
        settings[name] = random.uniform() < options_.redraw ? dimension.draw(random)
                                                            : dimension.perturb(donor.settings.at(name), random);
      }
      replacements.push_back({loser.member, donor.member, std::move(settings)});
    }
    return replacements;
  }

  [[nodiscard]] std::string description() const override {
    return fmt::format("pbt with share {} and redraw {}", options_.share, options_.redraw);
  }

 private:
  Pbt options_;
};

class TruncationRule final : public SelectionRule {
 public:
  explicit TruncationRule(const Truncation& options) : options_(options) {
    require(options.replaced > 0, "topology.replaced must be at least 1");
    require(options.deviation >= 0 && std::isfinite(options.deviation),
            "topology.deviation must be finite and at least 0");
  }

  [[nodiscard]] Replacements select(Ranked ranked, const SearchSpace& /*space*/, Random& /*random*/) const override {
    const auto [best, worst] = best_and_worst(ranked, options_.replaced);
    Replacements replacements;
    for (const Standing& loser : std::views::reverse(worst)) {
      const Standing& donor = best[replacements.size() % best.size()];
      replacements.push_back({loser.member, donor.member, donor.settings, options_.deviation});
    }
    return replacements;
  }

  [[nodiscard]] Start start(std::uint32_t member, const SearchSpace& space, Random& random) const override {
    return {SelectionRule::start(member, space, random).settings, options_.start_apart};
  }
  [[nodiscard]] bool uses_gradients() const override { return false; }
  [[nodiscard]] std::string description() const override {
    return fmt::format("truncation of {} with deviation {}, starting {}", options_.replaced, options_.deviation,
                       options_.start_apart ? "apart" : "equal");
  }

 private:
  Truncation options_;
};

class RestartsRule : public SelectionRule {
 public:
  [[nodiscard]] Replacements select(Ranked /*ranked*/, const SearchSpace& /*space*/,
                                    Random& /*random*/) const override {
    return {};
  }
  [[nodiscard]] bool copies_weights() const override { return false; }
  [[nodiscard]] std::string description() const override { return "restarts"; }
};

std::uint64_t value_count(const Dimension& dimension) {
  if (!dimension.choices.empty()) return dimension.choices.size();
  return dimension.values.empty() ? static_cast<std::uint64_t>(std::min(dimension.max - dimension.min, 0x1p31)) + 1
                                  : dimension.values.size();
}

class GridRule final : public RestartsRule {
 public:
  // The last name changes fastest.
  [[nodiscard]] Start start(std::uint32_t member, const SearchSpace& space, Random& /*random*/) const override {
    Start first{.has_own_seed = false};
    std::uint64_t rest = member;
    for (const auto& [name, dimension] : std::views::reverse(space)) {
      const std::uint64_t index = std::exchange(rest, rest / value_count(dimension)) % value_count(dimension);
      const double first_value = dimension.choices.empty() ? dimension.min : 0;
      first.settings[name] =
          dimension.values.empty() ? first_value + static_cast<double>(index) : dimension.values[index];
    }
    return first;
  }
  [[nodiscard]] std::string description() const override { return "grid"; }
};

}  // namespace

SelectionRule::Start SelectionRule::start(std::uint32_t /*member*/, const SearchSpace& space, Random& random) const {
  Start first;
  for (const auto& [name, dimension] : space) first.settings[name] = dimension.draw(random);
  return first;
}

std::shared_ptr<const SelectionRule> make_selection_rule(const Strategy& strategy) {
  using Shared = std::shared_ptr<const SelectionRule>;
  return std::visit(
      Overloaded{[](const Pbt& options) -> Shared { return std::make_shared<PbtRule>(options); },
                 [](const Truncation& options) -> Shared { return std::make_shared<TruncationRule>(options); },
                 [](const Evolution&) -> Shared { return nullptr; },
                 [](const Restarts&) -> Shared { return std::make_shared<RestartsRule>(); },
                 // The driver stops their members.
                 [](const Halving&) -> Shared { return std::make_shared<RestartsRule>(); },
                 [](const Hyperband&) -> Shared { return std::make_shared<RestartsRule>(); },
                 [](const Grid&) -> Shared { return std::make_shared<GridRule>(); },
                 [](const Shared& own) {
                   require(own != nullptr, "the population's selection rule is null");
                   return own;
                 }},
      strategy);
}

std::uint64_t grid_size(const SearchSpace& space) {
  std::uint64_t size = 1;
  for (const auto& [name, dimension] : space) {
    require(!dimension.values.empty() || !dimension.choices.empty() || dimension.integer,
            "topology.search: a grid needs a list of values for {}", name);
    size = std::min(size * value_count(dimension), std::uint64_t{1} << 32U);
  }
  return size;
}

bool is_fit(const Standing& standing) { return !standing.stopped && std::isfinite(standing.score); }

bool has_failed(const Standing& standing) {
  return standing.stopped &&
         (standing.stopped->reason == StopReason::non_finite || standing.stopped->reason == StopReason::failed);
}

void rank(std::vector<Standing>& standings, bool higher_is_better) {
  std::ranges::sort(standings, {}, [&](const Standing& standing) {
    const bool is_finite = std::isfinite(standing.score);
    const double cost = higher_is_better ? -standing.score : standing.score;
    return std::tuple(has_failed(standing), standing.stopped.has_value(), !is_finite, is_finite ? cost : 0,
                      standing.member);
  });
}

}  // namespace troupe
