#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

class Huber final : public Loss {
 public:
  explicit Huber(float delta) : delta_(delta) {}

  void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
               std::span<float> gradient) const override {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const float error = outputs[i] - batch.dense("target")[i];
      gradient[i] = std::clamp(error, -delta_, delta_);
      losses[i] = gradient[i] * (error - (gradient[i] / 2));
    }
  }

 private:
  float delta_;
};

class Scaling final : public Layer {
 public:
  explicit Scaling(float factor) : factor_(factor) {}

  LayerSpec build(const Shape& input) override { return {.output = input}; }
  void forward(const LayerPass& pass) override { scale(pass.input, pass.output); }
  void backward(const LayerPass& /*pass*/, const LayerGradients& gradients) override {
    scale(gradients.output, gradients.input);
  }

 private:
  void scale(std::span<const float> from, std::span<float> to) const {
    std::ranges::transform(from, to.begin(), [this](float value) { return factor_ * value; });
  }

  float factor_;
};

/// A line, but for one sample. It leaves its fingerprint to the default.
class Points final : public DataSource {
 public:
  explicit Points(std::uint64_t odd_one) : odd_one_(odd_one) {}

  [[nodiscard]] Schema schema() const override { return {{"input", ColumnType::dense, {1}}, {"target"}}; }
  [[nodiscard]] std::uint64_t size() const override { return 1000; }
  void read(const Selection& selection, Batch& batch) const override {
    for (std::size_t row = 0; row < batch.size(); ++row) {
      const float x = batch.dense("input")[row] = static_cast<float>(selection.indices[row]) / 1000;
      batch.dense("target")[row] = selection.indices[row] == odd_one_ ? 0 : x;
    }
  }

 private:
  std::uint64_t odd_one_;
};

Job hosts_job(float delta, float factor, std::uint64_t odd_one) {
  const LayerFactory scaling = [factor] { return std::make_unique<Scaling>(factor); };
  return {.model = sequential({1}, {linear(1), scaling}, std::make_shared<Huber>(delta)),
          .train = std::make_shared<Points>(odd_one),
          .steps = 4};
}

TEST(StartingPoint, AResumeNoticesChangesInAHostsOwnParts) {
  std::optional<Checkpoint> saved;
  Job first = hosts_job(1, 2, 7);
  capture_checkpoint(first, 2, saved);
  const Result calm = run(first);
  const auto resume = [&](Job job) {
    job.resume = saved;
    return run(job).model;
  };
  EXPECT_EQ(to_vector(resume(hosts_job(1, 2, 7)).values()), to_vector(calm.model.values()));
  EXPECT_THAT(refusal([&] { resume(hosts_job(1.01F, 2, 7)); }), HasSubstr("model.loss computes other values"));
  EXPECT_THAT(refusal([&] { resume(hosts_job(1, 2.01F, 7)); }), HasSubstr("model.layers[1] computes other values"));
  EXPECT_THAT(refusal([&] { resume(hosts_job(1, 2, 8)); }), HasSubstr("data.train"));
}

TEST(StartingPoint, ANodeThatJoinsPreparesItsTableByTheCoordinatorsNotes) {
  const Scratch scratch;
  const auto job_on = [&](const std::string& rows) {
    const Data data = read_csv(scratch.write("t.csv", "colour,kilos,kind\n" + rows + rows + rows + rows)).samples;
    return Job{.model = sequential(data->schema()[0].shape, {linear(2)}, cross_entropy()),
               .train = data,
               .steps = 60,
               .optimizer = Sgd{.lr = 0.5},
               .topology = Sync{2}};
  };
  const Weights first = run(job_on("red,3,cat\nblue,4,cat\ngrey,20,dog\nred,30,dog\n")).model;

  // By itself, this table would have fewer inputs and another scale.
  Job job = job_on("red,2,cat\nblue,5,cat\nblue,25,dog\nred,19,dog\n");
  Job coordinators = job;
  coordinators.init = first;
  Cluster cluster({1, 1});
  const troupe::Run leading = cluster[0].start(coordinators);
  job.starting_notes = cluster[1].starting_notes();
  const Result joined = cluster[1].start(job).wait();
  ASSERT_TRUE(joined.ok()) << joined.stop.detail;
  EXPECT_EQ(to_vector(leading.wait().model.values()), to_vector(run(coordinators).model.values()));
  EXPECT_THAT(Predictor(joined.model).answers("colour,kilos\ngrey,22\nblue,3\n"), ElementsAre("dog", "cat"));
}

}  // namespace
}  // namespace troupe::test
