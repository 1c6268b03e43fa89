#include <atomic>
#include <thread>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

Weights line_of(float slope) { return {{{"0.weight", {1, 1}}, {"0.bias", {1}}}, {slope, slope}}; }

Batch batch_of(const std::vector<float>& inputs) {
  Batch batch({{"input", ColumnType::dense, {1}}}, inputs.size());
  std::ranges::copy(inputs, batch.dense("input").begin());
  return batch;
}

TEST(Predictor, EachCallSeesOneVersionOfTheWeights) {
  Predictor predictor(sequential({1}, {linear(1)}, mse()), line_of(1));
  std::atomic<int> mixed = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (std::vector<float> outputs{0}; outputs[0] != 500;) {
          outputs = predictor.outputs(batch_of({0, 2}));
          mixed += outputs[1] == 3 * outputs[0] ? 0 : 1;
        }
      });
    }
    for (int slope = 2; slope <= 500; ++slope) predictor.swap_in(line_of(static_cast<float>(slope)));
  }
  EXPECT_EQ(mixed, 0);
}

TEST(Predictor, RowsAreCodedForTheWeightsThatAnswerThem) {
  const Scratch scratch;
  const auto identity = [&](const std::string& table, float deviation) {
    return line_of(deviation).with_notes(
        read_csv(scratch.write("t.csv", table), {.regression = true, .standardize_label = false}).samples->notes());
  };
  // Each has a mean of 1 deviation, so both answer x with x.
  const std::array models = {identity("x,y\n0,0\n2,2\n", 1), identity("x,y\n0,0\n8,8\n", 4)};
  Predictor predictor(sequential({1}, {linear(1)}, mse()), models[0]);
  const std::jthread swapper([&](const std::stop_token& stop) {
    for (std::size_t i = 0; !stop.stop_requested(); ++i) predictor.swap_in(models.at(i % 2));
  });
  for (int call = 0; call < 1000; ++call) ASSERT_THAT(predictor.answers("12"), ElementsAre("12"));
}

TEST(Predictor, KeepsItsWeightsWhenOthersDoNotFit) {
  Predictor predictor(sequential({1}, {linear(1)}, mse()), line_of(2));
  EXPECT_THAT(refusal([&] { predictor.swap_in({{{"other"}}, {1}}); }), HasSubstr("0.weight"));
  EXPECT_THAT(refusal([&] { predictor.swap_in({}); }), HasSubstr("empty"));
  EXPECT_THAT(predictor.answers(batch_of({1, 0.25})), ElementsAre("4", "2.5"));
}

TEST(Predictor, AnswersFromALiveRunInTheFilesOwnLabels) {
  const Scratch scratch;
  const Data pets = read_csv(scratch.write("pets.csv", "kilos,kind\n3,Cat\n4,Cat\n20,Dog\n30,Dog\n")).samples;
  const Job job{.model = sequential({1}, {linear(2)}, cross_entropy()), .train = pets, .optimizer = Sgd{.lr = 1}};
  Runtime runtime({.trainers = 1});
  const troupe::Run run = runtime.start(job);
  ASSERT_TRUE(eventually([&] { return run.snapshot().step() > 50; }));
  const Predictor predictor(job.model, run.snapshot());
  EXPECT_THAT(predictor.answers("2\n40"), ElementsAre("Cat", "Dog"));
}

}  // namespace
}  // namespace troupe::test
