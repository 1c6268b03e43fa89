#include <algorithm>

#include "core/check.hpp"
#include "core/range.hpp"
#include "core/text.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

struct Candidate {
  /// In the column "input".
  Range features;
  float label = 0;
  double score = 0;
};

class RankingPerceptron final : public Model {
 public:
  explicit RankingPerceptron(std::size_t features) : features_(features) {}

  [[nodiscard]] ModelSpec spec() const override {
    return {.tensors = {{"weight", {features_}}},
            .settings = {{"type", "ranking_perceptron"}},
            .scores = {{"accuracy", true}},
            .architecture = R"({"preset":"ranking_perceptron"})"};
  }

  void check(const Schema& schema) const override {
    for (const char* name : {"input", "candidates"}) {
      require(std::ranges::count(schema, Column{name, ColumnType::keys}) == 1,
              "the ranking perceptron needs data in the format rankings, but this has {}", to_text(schema));
    }
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    const KeyColumn& input = pass.batch.keys("input");
    double errors = 0;
    for (std::size_t query = 0; query < pass.batch.size(); ++query) {
      const auto [right, rival] = contest(pass, query);
      const float weight = pass.batch.sample_weights().empty() ? 1 : pass.batch.sample_weights()[query];
      if (rival == nullptr) {
        // No answer is right or wrong. It still counts in the batch, so that the step's size does not depend on it.
        if (gradient.empty()) pass.weight -= weight;
        continue;
      }
      const bool is_wrong = rival->score >= right->score;
      pass.records["accuracy"].add(is_wrong ? 0 : 1);
      if (!is_wrong) continue;
      errors += weight;
      for (const auto& [candidate, sign] : {std::pair{right, -weight}, {rival, weight}}) {
        for (std::size_t i = candidate->features.begin; !gradient.empty() && i < candidate->features.end; ++i)
          gradient[input.keys[i]] += sign * input.value(i);
      }
    }
    return errors;
  }

  double score(Pass& pass) override {
    predict(pass);
    return gradient(pass, {});
  }

  void predict(Pass& pass) override {
    pass.outputs.clear();
    for (std::size_t query = 0; query < pass.batch.size(); ++query) {
      score_candidates(pass, query);
      pass.outputs.push_back(
          static_cast<float>(std::ranges::max_element(candidates_, {}, &Candidate::score) - candidates_.begin()));
    }
  }

 private:
  void score_candidates(const Pass& pass, std::size_t query) {
    const KeyColumn& input = pass.batch.keys("input");
    const KeyColumn& listed = pass.batch.keys("candidates");
    candidates_.clear();
    Range features{0, input.begin_of(query)};
    for (std::size_t entry = listed.begin_of(query); entry < listed.end_of(query); ++entry) {
      require(listed.keys[entry] <= input.end_of(query) - features.end,
              "a query's candidates have more features than its input");
      features = {features.end, features.end + listed.keys[entry]};
      Candidate& candidate = candidates_.emplace_back(Candidate{features, listed.value(entry)});
      for (std::size_t i = features.begin; i < features.end; ++i) {
        require(input.keys[i] < features_, "the model has {} features, and no number {}", features_, input.keys[i]);
        candidate.score += double{pass.weights[input.keys[i]]} * input.value(i);
      }
    }
  }

  /// The best of those with the highest label, and of the others, if there are any.
  std::pair<const Candidate*, const Candidate*> contest(const Pass& pass, std::size_t query) {
    score_candidates(pass, query);
    const auto right = std::ranges::max_element(
        candidates_, {}, [](const Candidate& each) { return std::pair(each.label, each.score); });
    const Candidate* rival = nullptr;
    for (const Candidate& each : candidates_) {
      if (each.label < right->label && (rival == nullptr || each.score > rival->score)) rival = &each;
    }
    return {std::to_address(right), rival};
  }

  std::size_t features_;
  std::vector<Candidate> candidates_;
};

}  // namespace

ModelFactory ranking_perceptron(std::size_t features) {
  return [features] { return std::make_unique<RankingPerceptron>(features); };
}

}  // namespace troupe
