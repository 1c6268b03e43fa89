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

/// Its sums are the negative and the positive weight in each bin of the logit.
class Auc final : public Metric {
 public:
  [[nodiscard]] std::string name() const override { return "auc"; }
  [[nodiscard]] std::size_t sum_count() const override { return 2 * bins; }

  void add(std::span<const float> outputs, const Batch& batch, std::span<double> sums) const override {
    const Targets targets(batch);
    require(outputs.size() == targets.size(), "auc: it needs one output for each target, not {} for {}", outputs.size(),
            targets.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (std::isnan(outputs[i])) {
        sums[0] = std::numeric_limits<double>::quiet_NaN();
        continue;
      }
      sums[(2 * bin_of(outputs[i])) + (targets[i] > 0.5 ? 1 : 0)] += targets.weight(i);
    }
  }

  [[nodiscard]] double value(std::span<const double> sums) const override {
    double negatives = 0;
    double positives = 0;
    double ordered_pairs = 0;
    for (std::size_t i = 0; i < sums.size(); i += 2) {
      ordered_pairs += sums[i + 1] * (negatives + (sums[i] / 2));
      negatives += sums[i];
      positives += sums[i + 1];
    }
    return ordered_pairs / (negatives * positives);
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
