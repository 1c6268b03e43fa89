#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "models/targets.hpp"
#include "troupe/metric.hpp"

namespace troupe {
namespace {

class Accuracy final : public Metric {
 public:
  [[nodiscard]] std::string name() const override { return "accuracy"; }

  void add(std::span<const float> outputs, const Batch& batch, std::span<double> sums) const override {
    const Targets targets(batch);
    require(!outputs.empty() && outputs.size() % targets.size() == 0,
            "accuracy: the model gave {} outputs for {} targets; does its score() fill pass.outputs?", outputs.size(),
            targets.size());
    const std::size_t classes = outputs.size() / targets.size();
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const std::span<const float> scores = outputs.subspan(i * classes, classes);
      const auto highest = std::ranges::max_element(scores);
      const bool right = classes == 1 ? (*highest > 0) == (targets[i] > 0.5)
                                      : static_cast<double>(highest - scores.begin()) == targets[i];
      if (right && !std::isnan(*highest)) sums[0] += targets.weight(i);
      sums[1] += targets.weight(i);
    }
  }
};

class TopKAccuracy final : public Metric {
 public:
  explicit TopKAccuracy(std::size_t k) : k_(k) { require(k > 0, "top_k must be at least 1"); }

  [[nodiscard]] std::string name() const override { return fmt::format("top{}_accuracy", k_); }

  void add(std::span<const float> outputs, const Batch& batch, std::span<double> sums) const override {
    const Targets targets(batch);
    require(outputs.size() > targets.size() && outputs.size() % targets.size() == 0,
            "{}: it needs an output for each class", name());
    const std::size_t classes = outputs.size() / targets.size();
    for (std::size_t i = 0; i < targets.size(); ++i) {
      require(targets[i] >= 0 && targets[i] < static_cast<double>(classes), "{}: the label {} is not a class", name(),
              targets[i]);
      const std::span<const float> scores = outputs.subspan(i * classes, classes);
      const auto right = static_cast<std::size_t>(targets[i]);
      // As for accuracy, the first of equals wins.
      std::size_t ahead = 0;
      for (std::size_t other = 0; other < classes; ++other)
        ahead += scores[other] > scores[right] || (scores[other] == scores[right] && other < right) ? 1 : 0;
      if (ahead < k_ && !std::isnan(scores[right])) sums[0] += targets.weight(i);
      sums[1] += targets.weight(i);
    }
  }

 private:
  std::size_t k_;
};

/// The share of pairs in which the positive sample ranks above the negative one. A tie counts half.
class Area {
 public:
  /// Takes the weights of equal outputs, which are above all before them.
  void add(double negative, double positive) {
    ordered_pairs_ += positive * (negatives_ + (negative / 2));
    negatives_ += negative;
    positives_ += positive;
  }
  [[nodiscard]] double value() const { return ordered_pairs_ / (negatives_ * positives_); }

 private:
  double negatives_ = 0;
  double positives_ = 0;
  double ordered_pairs_ = 0;
};

class Auc final : public Metric {
 public:
  [[nodiscard]] std::string name() const override { return "auc"; }
  [[nodiscard]] bool needs_ranks() const override { return true; }

  [[nodiscard]] std::vector<RankedOutput> to_rank(std::span<const float> outputs, const Batch& batch) const override {
    const Targets targets(batch);
    require(outputs.size() == targets.size(), "auc: it needs one output for each target, not {} for {}", outputs.size(),
            targets.size());
    std::vector<RankedOutput> ranked(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      ranked[i].output = outputs[i];
      (targets[i] > 0.5 ? ranked[i].positive : ranked[i].negative) = static_cast<float>(targets.weight(i));
    }
    return ranked;
  }

  [[nodiscard]] double value_of_ranks(std::span<const RankedOutput> ranked) const override {
    Area area;
    for (const RankedOutput& each : ranked) area.add(each.negative, each.positive);
    return area.value();
  }

  // For a host that calls it as any other metric, the sums are the negative and the positive weight in each bin.

  [[nodiscard]] std::size_t sum_count() const override { return 2 * bins; }

  void add(std::span<const float> outputs, const Batch& batch, std::span<double> sums) const override {
    for (const auto& [output, negative, positive] : to_rank(outputs, batch)) {
      if (std::isnan(output)) {
        sums[0] = std::numeric_limits<double>::quiet_NaN();
        continue;
      }
      sums[2 * bin_of(output)] += negative;
      sums[(2 * bin_of(output)) + 1] += positive;
    }
  }

  [[nodiscard]] double value(std::span<const double> sums) const override {
    Area area;
    for (std::size_t i = 0; i < sums.size(); i += 2) area.add(sums[i], sums[i + 1]);
    return area.value();
  }

 private:
  static constexpr std::size_t bins = 8192;

  // Unlike a sigmoid, this squashing still tells confident scores apart.
  static std::size_t bin_of(float logit) {
    const double bounded = std::clamp(logit, -1e9F, 1e9F);
    return static_cast<std::size_t>((1 + (bounded / (1 + std::abs(bounded)))) * bins / 2);
  }
};

}  // namespace

std::shared_ptr<const Metric> accuracy() { return std::make_shared<Accuracy>(); }
std::shared_ptr<const Metric> top_k_accuracy(std::size_t k) { return std::make_shared<TopKAccuracy>(k); }
std::shared_ptr<const Metric> auc() { return std::make_shared<Auc>(); }

}  // namespace troupe
