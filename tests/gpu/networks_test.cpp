// Networks on the GPU against the CPU, in each precision. Three steps cover a first call, a recording and a replay.
// tests/graph has the single operations.

#include "tests/gpu/support.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe::test {
namespace {

Data noise(const Shape& input, const Shape& target, std::size_t count, std::uint64_t classes) {
  Random random(count);
  std::vector<float> targets(count * element_count(target));
  std::vector<float> weights(count);
  for (float& value : targets) value = static_cast<float>(random.below(classes));
  for (float& value : weights) value = random.uniform(0, 2);
  return arrays({{"input", {random_values(count * element_count(input), random), input}},
                 {"target", {targets, target}},
                 {"weight", {weights}}});
}

Job job_for(ModelFactory model, const Shape& input, const Shape& target, std::size_t batch, std::uint64_t classes) {
  return {.model = std::move(model),
          .train = noise(input, target, (3 * batch) + 5, classes),
          .validation = noise(input, target, batch + 3, classes),
          .epochs = 1,
          .batch = batch,
          .optimizer = Sgd{.lr = 0.01},
          .topology = Sync{.portions = 1}};
}

struct Tolerances {
  double float32 = 2e-4;
  double tf32 = 0.01;
  double bf16 = 0.03;
};

void expect_as_on_the_cpu(Job job, Tolerances shares = {}) {
  const Weights start = first_weights(job);
  const Result expected = run(job, {1});
  ASSERT_TRUE(expected.ok()) << expected.stop.detail;
  for (const auto& [precision, share] : {std::pair{Precision::float32, shares.float32},
                                         {Precision::tf32, shares.tf32},
                                         {Precision::bf16, shares.bf16}}) {
    SCOPED_TRACE(testing::Message() << "precision " << static_cast<int>(precision));
    job.precision = precision;
    const Result found = run_on_gpu(job);
    ASSERT_TRUE(found.ok()) << found.stop.detail;
    expect_same_moves(start, found.model, expected.model, share);
    for (const char* name : {"loss", "train_loss"})
      EXPECT_NEAR(found.evaluations[0][name] / expected.evaluations[0][name], 1, share / 5) << name;
  }
}

using GpuNetwork = WithGpu;

// Without ReLUs and maxima, whose choices rounding would change.
TEST_F(GpuNetwork, HasEachSmoothLayer) {
  const std::vector layers = {conv2d({16, 3, 1, 1}),
                              batch_norm(),
                              tanh(),
                              dropout(0.1),
                              conv2d({.out = 8, .kernel = 3, .groups = 2}),
                              local_response_norm({5, 2}),
                              avg_pool2d({3, 2, 1}),
                              sigmoid(),
                              adaptive_avg_pool2d(2),
                              flatten(),
                              linear(5)};
  expect_as_on_the_cpu(job_for(sequential({3, 9, 8}, layers, cross_entropy()), {3, 9, 8}, {}, 12, 5));
}

TEST_F(GpuNetwork, HasGraphSage) {
  expect_as_on_the_cpu(job_for(graph_sage({4, 9}, {.classes = 3, .width = 8}), {4, 9}, {}, 12, 3), {2e-4, 0.01, 0.1});
}

TEST_F(GpuNetwork, TakesAChangedDropout) {
  Job job = job_for(sequential({6}, {linear(9), dropout(0.1), linear(3)}, cross_entropy()), {6}, {}, 12, 3);
  job.changes[3]["model.layers[1].p"] = 0.6;
  expect_as_on_the_cpu(job);
}

TEST_F(GpuNetwork, NormalizesALoneLastSampleByTheRunningStatistics) {
  Job job = job_for(sequential({6}, {linear(9), batch_norm(), linear(3)}, cross_entropy()), {6}, {}, 12, 3);
  job.train = noise({6}, {}, 25, 3);
  expect_as_on_the_cpu(job);
}

TEST_F(GpuNetwork, HasEachLoss) {
  expect_as_on_the_cpu(job_for(sequential({6}, {linear(70)}, cross_entropy()), {6}, {}, 40, 70));
  expect_as_on_the_cpu(job_for(sequential({6}, {linear(1)}, logistic()), {6}, {}, 40, 2));
  expect_as_on_the_cpu(job_for(sequential({6}, {linear(35)}, logistic()), {6}, {35}, 40, 2));
  expect_as_on_the_cpu(job_for(sequential({2, 4, 4}, {conv2d({5, 2})}, mse()), {2, 4, 4}, {5, 3, 3}, 40, 9));
}

TEST_F(GpuNetwork, HasBranchesAndSeveralInputsAndOutputs) {
  const ModelFactory model = network([](Network& net) {
    const auto image = net.add("stem", conv2d({8, 1}), net.input("image", {2, 4, 3}));
    const auto other = net.input("input", {3, 4, 3});
    net.add("unused", conv2d({2, 1}), image);
    const auto joined = net.concat({other, net.add("branch", conv2d({5, 3, 1, 1}), image), image});
    const auto hidden = net.add("hidden", linear(6), net.add("flatten", flatten(), joined));
    const auto aside = net.add("dropout", dropout(0.2), net.add("norm", batch_norm(), hidden));
    net.output(net.add("guess", linear(4), aside), {cross_entropy(), "class", 0.3, true});
    net.output(hidden, {mse(), "target", 2});
    net.output(net.add("classes", linear(4), net.add("tanh", tanh(), hidden)), {cross_entropy(), "class"});
  });
  const auto data = [](std::size_t count) {
    Random random(count);
    std::vector<int> classes(count);
    for (int& each : classes) each = static_cast<int>(random.below(4));
    return arrays({{"image", {random_values(count * 24, random), {2, 4, 3}}},
                   {"input", {random_values(count * 36, random), {3, 4, 3}}},
                   {"target", {random_values(count * 6, random), {6}}},
                   {"class", {classes}}});
  };
  Job job = job_for(model, {1}, {}, 12, 4);
  job.train = data(41);
  job.validation = data(15);
  expect_as_on_the_cpu(job);
  EXPECT_EQ(run_on_gpu(job).evaluations.at(0)["class.accuracy"], run(job, {1}).evaluations.at(0)["class.accuracy"]);
}

TEST_F(GpuNetwork, HasFrozenLayersBeforeAndAmongTrainedOnes) {
  const ModelFactory model = sequential(
      {6}, {linear(8), batch_norm(), linear(8), batch_norm(), tanh(), linear(3), linear(5)}, cross_entropy());
  expect_as_on_the_cpu(job_for(frozen(model, {"0.*", "1.*", "3.*", "5.*"}), {6}, {}, 12, 5));
}

TEST_F(GpuNetwork, NoticesANanThatPassesAReluAndAPooling) {
  std::vector<float> inputs(32, 1);
  inputs[3] = NAN;
  for (const Precision precision : {Precision::float32, Precision::bf16}) {
    const Result result =
        run_on_gpu({.model = sequential({1, 4, 4}, {conv2d({8, 1}), relu(), max_pool2d({4}), flatten(), linear(2)},
                                        cross_entropy()),
                    .validation = arrays({inputs, {1, 4, 4}}, {std::vector{0, 1}}),
                    .steps = 0,
                    .precision = precision,
                    .listeners = {}});
    ASSERT_TRUE(result.validation) << result.stop.detail;
    EXPECT_TRUE(std::isnan((*result.validation)["loss"]));
  }
}

TEST_F(GpuNetwork, NamesTheSizeThatDidNotFit) {
  // Each output of 2^30 floats is 4 GiB, and all are kept for the backward pass.
  const std::vector layers(100, tanh());
  std::vector<LayerFactory> network = {conv2d({1024, 1})};
  network.insert(network.end(), layers.begin(), layers.end());
  network.insert(network.end(), {avg_pool2d({32}), flatten()});
  Job job = job_for(sequential({1, 32, 32}, network, cross_entropy()), {1, 32, 32}, {}, 1024, 5);
  EXPECT_THAT(run_on_gpu(job).stop.detail, testing::ContainsRegex("cuda:0 is out of memory.* 4096.0 MiB more"));
  EXPECT_TRUE(run_on_gpu(network_job()).ok());
}

}  // namespace
}  // namespace troupe::test
