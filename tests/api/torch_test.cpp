#include "troupe/torch.hpp"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/loss.h>
#include <torch/optim/sgd.h>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

namespace nn = torch::nn;
using testing::FloatNear;
using testing::Pointwise;

/// Has every kind of tensor.
struct Awkward : nn::Module {
  nn::Linear first = register_module("first", nn::Linear(4, 4));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(4));
  nn::Linear again = register_module("again", first);
  nn::Linear tied = register_module("tied", nn::Linear(4, 4));
  nn::Linear frozen = register_module("frozen", nn::Linear(4, 4));
  nn::Linear unused = register_module("unused", nn::Linear(4, 1));
  torch::Tensor mask = register_buffer("mask", torch::tensor({0.0F, 0.0F, 0.0F, -INFINITY}));

  Awkward() {
    tied->weight.set_data(first->weight);
    frozen->weight.requires_grad_(false);
  }

  torch::Tensor forward(const torch::Tensor& x) { return frozen(tied(again(norm(first(x.mul_(2))).tanh()))) + mask; }
};

torch::Tensor as_tensor(std::span<const float> values) { return detail::torch_view(values, torch::kCPU).clone(); }

std::vector<float> as_floats(const torch::Tensor& tensor) {
  const torch::Tensor floats = tensor.detach().to(torch::kFloat32).contiguous();
  return {floats.data_ptr<float>(), floats.data_ptr<float>() + floats.numel()};
}

class Torch : public testing::Test {
 protected:
  Torch() {
    Random random(1);
    for (float& value : inputs) value = random.normal();
    for (std::size_t i = 0; i < classes.size(); ++i)
      classes[i] = (inputs[4 * i] > 0 ? 1 : 0) + (inputs[(4 * i) + 1] > 0 ? 1 : 0);
    job = {.model = torch_model([] { return std::make_shared<Awkward>(); }, nn::CrossEntropyLoss(), {accuracy()}),
           .train = arrays({inputs, {4}}, {classes}),
           .steps = 5,
           .batch = samples,
           .shuffle = false,
           .optimizer = Sgd{.lr = 0.1},
           .topology = Sync{.portions = 1}};
    job.validation = job.train;
  }

  [[nodiscard]] torch::Tensor x() const { return as_tensor(inputs).view({-1, 4}); }
  [[nodiscard]] torch::Tensor y() const { return torch::tensor(classes).to(torch::kInt64); }

  [[nodiscard]] Weights first_weights() const {
    Job none = job;
    none.steps = 0;
    return run(none).model;
  }

  static void load(Awkward& module, const Weights& weights) {
    auto tensors = module.named_parameters();
    tensors.update(module.named_buffers());
    for (const Tensor& tensor : weights.tensors())
      tensors[tensor.name].detach().view(-1).copy_(as_tensor(weights[tensor.name]));
  }

  static void expect_same(const Awkward& module, const Weights& weights) {
    auto tensors = module.named_parameters();
    tensors.update(module.named_buffers());
    for (const Tensor& tensor : weights.tensors())
      EXPECT_THAT(to_vector(weights[tensor.name]), Pointwise(FloatNear(2e-5F), as_floats(tensors[tensor.name])))
          << tensor.name;
  }

  void step_alone(Awkward& module, int steps) const {
    std::vector<torch::Tensor> each_once = module.parameters();
    std::erase_if(each_once, [&](const torch::Tensor& tensor) {
      return tensor.is_same(module.first->weight) || tensor.is_same(module.first->bias);
    });
    each_once.insert(each_once.end(), {module.first->weight, module.first->bias});
    torch::optim::SGD optimizer(each_once, 0.1);
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      nn::CrossEntropyLoss()(module.forward(x()), y()).backward();
      optimizer.step();
    }
  }

  static constexpr std::size_t samples = 64;
  std::vector<float> inputs = std::vector<float>(4 * samples);
  std::vector<int> classes = std::vector<int>(samples);
  Job job;
};

TEST_F(Torch, NamesEachTensorOnce) {
  std::vector<std::string> names;
  for (const Tensor& tensor : job.model()->spec().tensors) names.push_back(tensor.name + (tensor.trained ? "" : "*"));
  EXPECT_THAT(names, testing::ElementsAre("first.weight", "first.bias", "norm.weight", "norm.bias", "tied.bias",
                                          "frozen.weight*", "frozen.bias", "unused.weight", "unused.bias",
                                          "norm.running_mean*", "norm.running_var*", "norm.num_batches_tracked*"));
}

TEST_F(Torch, TrainsScoresAndPredictsAsAPlainLoopDoes) {
  Awkward module;
  load(module, first_weights());
  step_alone(module, 5);
  const Result result = run(job);
  ASSERT_TRUE(result.ok()) << result.stop.detail;
  expect_same(module, result.model);
  EXPECT_EQ(result.model["norm.num_batches_tracked"][0], 5);

  module.eval();
  const torch::Tensor logits = module.forward(x());
  EXPECT_NEAR((*result.validation)["loss"], nn::CrossEntropyLoss()(logits, y()).item<double>(), 1e-5);
  EXPECT_EQ((*result.validation)["accuracy"], logits.argmax(1).eq(y()).sum().item<double>() / samples);
  Batch batch({{"input", ColumnType::dense, {4}}}, samples);
  std::ranges::copy(inputs, batch.dense("input").begin());
  const torch::Tensor served = as_tensor(Predictor(job.model, result.model).outputs(batch));
  EXPECT_TRUE(served.allclose(logits.view(-1), 1e-4, 1e-5));
}

TEST_F(Torch, BuffersMoveByTheMeanOverPortions) {
  job.steps = 1;
  job.topology = Sync{.portions = 4};
  Awkward module;
  load(module, first_weights());
  const torch::Tensor parts = module.first(x() * 2).view({4, -1, 4});
  const Weights after = run(job).model;
  EXPECT_THAT(to_vector(after["norm.running_mean"]),
              Pointwise(FloatNear(1e-6F), as_floats(0.1 * parts.mean(1).mean(0))));
  EXPECT_THAT(to_vector(after["norm.running_var"]),
              Pointwise(FloatNear(1e-6F), as_floats(0.9 + (0.1 * parts.var(torch::IntArrayRef{1}, true).mean(0)))));
}

TEST_F(Torch, DropoutEndsInTheSameBitsOnAnyClusterAndLeavesTheHostsGeneratorAlone) {
  job.model = torch_model([] { return nn::Sequential(nn::Linear(4, 32), nn::Dropout(0.5), nn::Linear(32, 3)); },
                          nn::CrossEntropyLoss());
  job.steps = 30;
  job.topology = Sync{.portions = 4};
  torch::manual_seed(7);
  const torch::Tensor expected = torch::rand({3});
  torch::manual_seed(7);
  const std::vector<float> alone = to_vector(run(job, {1}).model.values());
  EXPECT_TRUE(torch::rand({3}).equal(expected));
  EXPECT_EQ(to_vector(run(job, {3}).model.values()), alone);
  EXPECT_EQ(to_vector(run(job, {1, 2}).model.values()), alone);
  job.seed = 1;
  EXPECT_NE(to_vector(run(job, {1}).model.values()), alone);
}

struct Scale : nn::Module {
  torch::Tensor factor = register_parameter("factor", torch::full({}, 3.0F));
  [[nodiscard]] torch::Tensor forward(const TorchColumns& columns) const { return factor * columns.at("x"); }
};

TEST(TorchLoss, ValuesForEachSampleAreWeightedAndAMeanIsRefused) {
  Batch batch({{"x"}, {"weight"}}, 2);
  std::ranges::copy(std::array{1.0F, 2.0F}, batch.dense("x").begin());
  std::ranges::copy(std::array{10.0F, 1.0F}, batch.dense("weight").begin());
  const std::array weights{3.0F};
  std::array gradient{0.0F};
  Pass pass{.weights = weights, .batch = batch, .training = true};
  const auto make = [] { return std::make_shared<Scale>(); };
  const auto squares =
      torch_model(make, [](const torch::Tensor& outputs, const TorchColumns&) { return outputs.square(); })();
  EXPECT_EQ(squares->gradient(pass, gradient), (10 * 9) + 36);
  EXPECT_EQ(gradient[0], (10 * 6) + 24);
  const auto mean =
      torch_model(make, [](const torch::Tensor& outputs, const TorchColumns&) { return outputs.mean(); })();
  EXPECT_THAT([&] { mean->gradient(pass, gradient); },
              testing::ThrowsMessage<InputError>(HasSubstr("for each sample")));
}

struct Clamping : nn::Module {
  bool is_hidden = false;
  nn::Linear linear = register_module("linear", nn::Linear(4, 3));
  torch::Tensor forward(const torch::Tensor& x) {
    is_hidden ? linear->bias.data().clamp_(2, 3) : linear->bias.detach().clamp_(-1, 1);
    return linear(x);
  }
};

struct Observing : nn::Module {
  torch::Tensor least = register_buffer("least", torch::full({}, INFINITY));
  nn::Linear linear = register_module("linear", nn::Linear(4, 3));
  torch::Tensor forward(const torch::Tensor& x) {
    least.copy_(torch::min(least, x.min()));
    return linear(x);
  }
};

TEST_F(Torch, ARegressionsTargetsTakeTheShapeOfItsOutputs) {
  std::vector<float> targets(samples);
  for (std::size_t i = 0; i < samples; ++i) targets[i] = 3 * inputs[4 * i];
  job.model = torch_model([] { return nn::Linear(4, 1); }, nn::MSELoss());
  job.train = job.validation = arrays({inputs, {4}}, {targets});
  job.steps = 200;
  EXPECT_THAT(to_vector(run(job).model["weight"]), Pointwise(FloatNear(1e-4F), {3, 0, 0, 0}));
}

TEST_F(Torch, APartThatWasPutInEvalModeStaysThere) {
  const auto make = [] {
    auto module = std::make_shared<Awkward>();
    module->norm->eval();
    return module;
  };
  job.model = torch_model(make, nn::CrossEntropyLoss());
  EXPECT_THAT(to_vector(run(job).model["norm.running_var"]), ElementsAre(1, 1, 1, 1));
}

TEST_F(Torch, MistakesAreNamed) {
  job.model = torch_model([] { return std::make_shared<Observing>(); }, nn::CrossEntropyLoss());
  EXPECT_THAT(run(job).stop.detail, HasSubstr("forward changed the buffer \"least\""));
  job.model = torch_model([] { return nn::Linear(4, 3); },
                          [](const torch::Tensor& outputs, const torch::Tensor&) { return outputs.detach().mean(); });
  EXPECT_THAT(run(job).stop.detail, HasSubstr("detached"));
  job.model = torch_model([] { return nn::Linear(5, 3); }, nn::CrossEntropyLoss());
  EXPECT_THAT(run(job).stop.detail,
              testing::AllOf(HasSubstr("cannot be multiplied"), testing::Not(HasSubstr("frame #"))));
  job.model = torch_model([] { return std::make_shared<Clamping>(); }, nn::CrossEntropyLoss());
  EXPECT_THAT(run(job).stop.detail, HasSubstr("forward changed the parameter \"linear.bias\""));
  const auto hiding = [] {
    auto module = std::make_shared<Clamping>();
    module->is_hidden = true;
    return module;
  };
  job.model = torch_model(hiding, nn::CrossEntropyLoss());
  EXPECT_THAT(run(job, {1}).stop.detail, HasSubstr("through .data()"));
  const auto in_double = [] {
    nn::Linear linear(4, 3);
    linear->to(torch::kFloat64);
    return linear;
  };
  EXPECT_THAT(torch_model(in_double, nn::CrossEntropyLoss()),
              testing::ThrowsMessage<InputError>(HasSubstr("\"weight\" is not float32")));
}

}  // namespace
}  // namespace troupe::test
