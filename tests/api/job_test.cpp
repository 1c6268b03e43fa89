// What a host can supply, and what is refused.

#include <atomic>
#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

class Scale final : public Layer {
 public:
  LayerSpec build(const Shape& input) override { return {.output = input, .tensors = {{"factor"}}}; }
  void forward(const LayerPass& pass) override {
    for (std::size_t i = 0; i < pass.input.size(); ++i) pass.output[i] = pass.weights[0] * pass.input[i];
  }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    gradients.weights[0] = 0;
    for (std::size_t i = 0; i < pass.input.size(); ++i) gradients.weights[0] += gradients.output[i] * pass.input[i];
    for (std::size_t i = 0; i < gradients.input.size(); ++i) gradients.input[i] = gradients.output[i] * pass.weights[0];
  }
};

class AbsoluteError final : public Loss {
 public:
  void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
               std::span<float> gradient) const override {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const float error = outputs[i] - batch.dense("wanted")[i];
      losses[i] = std::abs(error);
      gradient[i] = std::copysign(1.0F, error);
    }
  }
};

/// Steps by the sum of the signs so far.
class SignSum final : public UpdateRule {
 public:
  [[nodiscard]] std::size_t state_count() const override { return 1; }
  void apply(const Update& update) const override {
    for (std::size_t i = 0; i < update.weights.size(); ++i) {
      update.state[0][i] += std::copysign(1.0F, update.gradient[i]);
      update.weights[i] -= update.lr * update.state[0][i];
    }
  }
};

TEST(Job, TakesAHostsLayerLossAndOptimizer) {
  std::optional<Checkpoint> checkpoint;
  Job job{.model = sequential({}, {[] { return std::make_unique<Scale>(); }}, std::make_shared<AbsoluteError>()),
          .train = arrays({{"input", {std::vector<float>{1, 2}}}, {"wanted", {std::vector<float>{50, 100}}}}),
          .steps = 4,
          .optimizer = CustomOptimizer{std::make_shared<SignSum>(), 0.5},
          .topology = Sync{2}};
  capture_checkpoint(job, 2, checkpoint);
  EXPECT_EQ(run(job, {1, 1}).model["0.factor"][0], 0.5 * (1 + 2 + 3 + 4));
  job.resume = checkpoint;
  EXPECT_EQ(run(job).model["0.factor"][0], 5);
}

class Unrepeatable final : public UpdateRule {
 public:
  void apply(const Update& update) const override { update.weights[0] = static_cast<float>(++calls_); }

 private:
  mutable std::atomic<int> calls_ = 0;
};

TEST(Job, FailsWhenTheReplicasDriftApart) {
  Job job = counting_job();
  job.steps = 1;
  job.optimizer = CustomOptimizer{std::make_shared<Unrepeatable>()};
  EXPECT_THAT(Cluster({1, 1}).run([&](std::size_t) { return job; })[1].stop.detail,
              HasSubstr("the weights on node 1 differ"));
}

TEST(Job, IsRefusedWithTheCause) {
  const auto message_if = [](const std::function<void(Job&)>& change) {
    Job job = network_job();
    change(job);
    return refusal([&] { std::ignore = Runtime().start(job); });
  };
  EXPECT_THAT(message_if([](Job& job) { job.model = nullptr; }), HasSubstr("no model"));
  EXPECT_THAT(message_if([](Job& job) { job.batch = 0; }), HasSubstr("batch must be"));
  EXPECT_THAT(message_if([](Job& job) { job.batch = 4; }),
              HasSubstr("topology.portions is 5, more than the batch of 4"));
  EXPECT_THAT(message_if([](Job& job) { job.optimizer = Sgd{.lr = NAN}; }), HasSubstr("optimizer.lr must be finite"));
  EXPECT_THAT(message_if([](Job& job) { job.optimizer = Sgd{.nesterov = true}; }), HasSubstr("needs a momentum"));
  EXPECT_THAT(message_if([](Job& job) { job.groups = {{"*.bais"}}; }), HasSubstr("\"*.bais\" matches no tensor"));
  EXPECT_THAT(message_if([](Job& job) { job.validation = numbered(3); }),
              HasSubstr("data.validation: the model needs"));
  EXPECT_THAT(message_if([](Job& job) { job.train = nullptr; }), HasSubstr("epochs needs training data"));
  EXPECT_THAT(message_if([](Job& job) { job.init = Weights({{"w"}}, {1}); }),
              HasSubstr("lack the model's tensor \"0.weight\""));
  EXPECT_THAT(message_if([](Job& job) { job.metrics = {accuracy()}; }), HasSubstr("\"accuracy\" is already in use"));
}

TEST(Job, DefaultsItsPortionsFromTheBatchAlone) {
  for (const auto& [batch, portions] : {std::pair{1U, "1"}, {63U, "1"}, {128U, "4"}, {255U, "4"}, {4096U, "16"}}) {
    EXPECT_EQ(describe({.model = counting_job().model, .batch = batch}).at("topology.portions"), portions);
  }
}

TEST(Job, ResumesWithOtherLimitsAndListenersButRefusesOtherChangesByKey) {
  std::optional<Checkpoint> checkpoint;
  Job saved = counting_job();
  saved.steps = 2;
  capture_checkpoint(saved, 2, checkpoint);
  run(saved);
  const auto resumed_with = [&](const std::function<void(Job&)>& change) {
    Job job = counting_job();
    job.epochs = 1;
    job.resume = checkpoint;
    change(job);
    return refusal([&] { EXPECT_EQ(run(job).model["w"][0], 10); });
  };
  EXPECT_THAT(resumed_with([](Job& job) { job.listeners.clear(); }), HasSubstr("accepted"));
  EXPECT_THAT(resumed_with([](Job& job) { job.optimizer = Sgd{.lr = 2}; }),
              HasSubstr("optimizer.lr is 2 in this job but 1 in the checkpoint"));
  EXPECT_THAT(resumed_with([](Job& job) { job.train = numbered(80, 1); }), HasSubstr("data.train is 80 samples"));
  EXPECT_THAT(resumed_with([](Job& job) { job.seed = 1; }), HasSubstr("seed is 1"));
  EXPECT_THAT(resumed_with([](Job& job) { job.init = Weights({{"w", {1}}}, {1}); }), HasSubstr("model.init is"));
}

TEST(Job, OfAnotherNodeIsRefusedByKeyWhileTheRunWaitsForTheRightOne) {
  Cluster cluster({1, 1});
  Job job = counting_job();
  job.steps = 3;
  const auto coordinator = cluster[0].start(job);
  Job other = job;
  other.batch = 16;
  other.train = numbered(81);
  const Stop refused = Runtime({.join = cluster[0].address()}).start(other).wait().stop;
  EXPECT_TRUE(refused.bad_input);
  EXPECT_THAT(refused.detail,
              HasSubstr("batch is 16 in this node's job but 8 in the coordinator's; data.train is 81 samples"));
  EXPECT_EQ(cluster[1].start(job).wait().model["w"][0], 3);
}

constexpr std::string_view job_text = R"(
[data]
format = "npy"
train = { inputs = "x.npy", labels = "y.npy" }
[model]
loss = "mse"
layers = [{ type = "linear", out = 1 }]
)";

std::string complaint_about(const std::string& change) {
  return refusal([&] { JobFile::parse(job_text, {change}); });
}

TEST(JobFile, NamesAnUnknownKeyAndTheNearestKnownOne) {
  EXPECT_THAT(complaint_about("optimizer.rl=1"),
              HasSubstr("optimizer.rl is not a known key; did you mean optimizer.lr?"));
  EXPECT_THAT(complaint_about("batch_size=1"), HasSubstr("did you mean batch?"));
  EXPECT_THAT(complaint_about("Epochs=1"), HasSubstr("did you mean epochs?"));
  EXPECT_THAT(complaint_about("model.layers[0].ot=1"), HasSubstr("did you mean model.layers[0].out?"));
  EXPECT_THAT(complaint_about("listeners.early_stopping.patients=1"),
              HasSubstr("did you mean listeners.early_stopping.patience?"));
  EXPECT_THAT(refusal([] { JobFile::parse("seed = 1\nsede = 2"); }), HasSubstr("the job:2: sede is not a known key"));
}

TEST(JobFile, NamesABadValue) {
  EXPECT_THAT(complaint_about("batch=-1"), HasSubstr("batch must be a whole number, at least 0, not -1"));
  EXPECT_THAT(complaint_about("batch=1.5"), HasSubstr("not 1.5"));
  EXPECT_THAT(complaint_about("batch=true"), HasSubstr("not true"));
  EXPECT_THAT(complaint_about("optimizer.lr=0,1"), HasSubstr("optimizer.lr must be a number, not '0,1'"));
  EXPECT_THAT(complaint_about("optimizer.type=adma"), HasSubstr("did you mean \"adam\"?"));
  EXPECT_THAT(complaint_about("model.layers[5].out=1"), HasSubstr("has no table model.layers[5]"));
  EXPECT_THAT(complaint_about("steps"), HasSubstr("KEY=VALUE"));
  EXPECT_THAT(refusal([] { JobFile::parse("seed = \n"); }), HasSubstr("the job:1:8: "));
}

TEST(JobFile, AnOverrideReplacesAnEntryOfAList) {
  EXPECT_THAT(JobFile::parse(job_text, {"model.layers[0]={type='tanh'}"}).text(), HasSubstr("tanh"));
  EXPECT_THAT(complaint_about("model.layers[5]={type='tanh'}"), HasSubstr("has no such entry"));
}

TEST(JobFile, TakesWhatPeopleType) {
  for (const char* change : {"steps=1e3", "optimizer.lr=1", "optimizer.type=AdamW", "model.init=w.safetensors",
                             "seed = 4", "listeners.checkpoint=false", "listeners.early_stopping=true"}) {
    EXPECT_THAT(complaint_about(change), HasSubstr("accepted")) << change;
  }
}

TEST(JobFile, AnchorsPathsToItselfAndOverridesToTheWorkingDirectory) {
  const Scratch scratch;
  const JobFile file = JobFile::load(scratch.write("job.toml", std::string(job_text)), {"data.train.labels=z.npy"});
  EXPECT_THAT(file.text(), HasSubstr((scratch / "x.npy").string()));
  EXPECT_THAT(file.text(), HasSubstr(std::filesystem::absolute("z.npy").string()));
  EXPECT_EQ(JobFile::parse(file.text()).text(), file.text());
}

TEST(JobFile, HoldsOutTheSameSamplesWhetherOrNotTheHostSuppliesTheOthers) {
  std::string table = "a,y\n";
  for (int row = 0; row < 200; ++row) table += fmt::format("{}.5,{}\n", row * 7 % 200, row % 2);
  const Scratch scratch;
  const std::string path = scratch.write("data", table);
  const ModelFactory model = network_job().model;
  for (const char* format : {"format = 'csv'", "format = 'text'\ncontext = 4"}) {
    const JobFile file = JobFile::parse(fmt::format("[data]\n{}\ntrain = '{}'\nvalidation_share = 0.25", format, path));
    const Job together = file.with({.model = model}).job("");
    const Job apart = file.with({.model = model, .train = together.train}).job("");
    EXPECT_EQ(together.validation->size(), apart.validation->size());
    EXPECT_EQ(together.validation->fingerprint(), apart.validation->fingerprint());
    EXPECT_EQ(together.validation->notes(), apart.validation->notes());
  }
}

TEST(JobFile, RefusesWhatIsTooLargeOrTooDeep) {
  std::string deep_key;
  for (int i = 0; i < 200000; ++i) deep_key += "a.";
  EXPECT_THAT(refusal([&] { JobFile::parse(deep_key + "a = 1"); }), HasSubstr("more than 256 parts"));
  EXPECT_THAT(refusal([] { JobFile::parse("a = " + std::string(100000, '[')); }), HasSubstr("nested"));
  EXPECT_THAT(refusal([] { JobFile::parse(std::string(2'000'000, ' ')); }), HasSubstr("at most 1 MiB"));
}

}  // namespace
}  // namespace troupe::test
