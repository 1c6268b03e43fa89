// Every layer and loss on the GPU against the CPU, in each precision. Three steps cover a first call, a recording
// and a replay.

#include "tests/gpu/support.hpp"

namespace troupe::test {
namespace {

struct Case {
  const char* name;
  Shape input;
  std::vector<LayerFactory> layers;
  std::size_t batch = 12;
};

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
  double tf32 = 0.05;
  double bf16 = 0.2;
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

class GpuLayer : public WithGpu, public testing::WithParamInterface<Case> {};

TEST_P(GpuLayer, TrainsAsOnTheCpu) {
  std::vector<LayerFactory> layers = GetParam().layers;
  layers.insert(layers.end(), {flatten(), linear(5)});
  const Shape& input = GetParam().input;
  expect_as_on_the_cpu(job_for(sequential(input, layers, cross_entropy()), input, {}, GetParam().batch, 5));
}

// Kernels load 16 bytes at a time where a row allows it, so each comes with 3 and with 8 or 16 channels.
INSTANTIATE_TEST_SUITE_P(
    Layers, GpuLayer,
    testing::Values(
        Case{"linear", {7}, {linear(16), linear(3, false)}}, Case{"linear_on_rows", {2, 3, 5}, {linear(8), linear(3)}},
        Case{"linear_on_many_samples", {8}, {linear(264), relu(), linear(3), tanh()}, 3000},
        Case{"fused_activations", {7}, {linear(16), relu(), linear(9, false), tanh(), linear(8), sigmoid()}},
        Case{"lone_activations", {7}, {tanh(), linear(16), flatten(), relu(), sigmoid(), linear(3), flatten(), tanh()}},
        Case{"dropout", {2, 5, 5}, {dropout(0.1), conv2d({8, 2}), dropout(0.3), conv2d({3, 2}), dropout(0.5)}},
        Case{"conv2d", {3, 9, 8}, {conv2d({16, 3, 1, 1}), relu(), conv2d({8, 1}), conv2d({3, 3})}},
        Case{"conv2d_strided", {1, 13, 12}, {conv2d({8, 5, 2, 2, false}), conv2d({8, 1, 2}), conv2d({3, 2, 2, 1})}},
        Case{"max_pool2d", {2, 11, 9}, {conv2d({8, 1}), max_pool2d({3, 2, 1}), conv2d({3, 1}), max_pool2d({2})}},
        Case{"conv2d_grouped",
             {4, 7, 6},
             {conv2d({.out = 16, .kernel = 3, .groups = 2}),
              conv2d({.out = 16, .kernel = 3, .padding = 1, .groups = 16})}},
        Case{"ceil_mode",
             {2, 12, 10},
             {conv2d({8, 1}), max_pool2d({3, 2, 0, true}), conv2d({3, 1}), max_pool2d({2, 2, 1, true})}},
        Case{"adaptive_avg_pool2d",
             {2, 11, 9},
             {conv2d({8, 1}), adaptive_avg_pool2d(4), conv2d({3, 1}), adaptive_avg_pool2d(6), adaptive_avg_pool2d(1)}},
        Case{"local_response_norm",
             {2, 4, 3},
             {conv2d({8, 1}), local_response_norm({5, 2}), conv2d({3, 1}), local_response_norm({2, 3})}},
        Case{"avg_pool2d", {2, 11, 9}, {conv2d({8, 1}), avg_pool2d({3, 2, 1}), conv2d({3, 1}), avg_pool2d({2, 3})}},
        Case{"batch_norm",
             {3, 6, 5},
             {batch_norm(), conv2d({16, 3}), batch_norm(), tanh(), conv2d({3, 1}), batch_norm()}},
        Case{"batch_norm_and_relu",
             {2, 30, 30},
             {conv2d({8, 3}), batch_norm(), relu(), conv2d({3, 1}), batch_norm(), relu()}},
        Case{"batch_norm_on_vectors", {6}, {linear(520), batch_norm({.momentum = 0.5, .eps = 0.1}), relu()}}),
    [](const auto& each) { return each.param.name; });

using GpuNetwork = WithGpu;

TEST_F(GpuNetwork, HasEachLoss) {
  expect_as_on_the_cpu(job_for(sequential({6}, {linear(70)}, cross_entropy()), {6}, {}, 40, 70));
  expect_as_on_the_cpu(job_for(sequential({6}, {linear(1)}, logistic()), {6}, {}, 40, 2));
  expect_as_on_the_cpu(job_for(sequential({6}, {linear(35)}, logistic()), {6}, {35}, 40, 2));
  expect_as_on_the_cpu(job_for(sequential({2, 4, 4}, {conv2d({5, 2})}, mse()), {2, 4, 4}, {5, 3, 3}, 40, 9));
}

// A deep network magnifies rounding, through ReLUs that flip, so this takes one step and allows more.
TEST_F(GpuNetwork, HasResidualBlocks) {
  Job job = job_for(preset("resnet18", {3, 64, 48}, 10, cross_entropy()), {3, 64, 48}, {}, 16, 10);
  job.steps = 1;
  expect_as_on_the_cpu(job, {0.02, 0.25, 0.6});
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
    net.output(net.add("classes", linear(4), net.add("relu", relu(), hidden)), {cross_entropy(), "class"});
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
      {6}, {linear(8), batch_norm(), linear(8), batch_norm(), relu(), linear(3), linear(5)}, cross_entropy());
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
  // Each output of 2^30 floats is 4 GiB, and all are kept.
  const std::vector layers(100, max_pool2d({1}));
  std::vector<LayerFactory> network = {conv2d({1024, 1})};
  network.insert(network.end(), layers.begin(), layers.end());
  network.insert(network.end(), {avg_pool2d({32}), flatten()});
  Job job = job_for(sequential({1, 32, 32}, network, cross_entropy()), {1, 32, 32}, {}, 1024, 5);
  EXPECT_THAT(run_on_gpu(job).stop.detail, testing::ContainsRegex("cuda:0 is out of memory.* 4096.0 MiB more"));
  EXPECT_TRUE(run_on_gpu(network_job()).ok());
}

}  // namespace
}  // namespace troupe::test
