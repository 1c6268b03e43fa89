// The mlp and cnn workloads as a plain LibTorch loop on two threads.
// Usage: libtorch_dense mlp|cnn FOLDER SEED, with Fashion-MNIST unpacked in the folder.

#include <torch/data/datasets/mnist.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/pooling.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <chrono>
#include <cstdint>
#include <iostream>

namespace {

namespace nn = torch::nn;

nn::Sequential build(const std::string& name) {
  if (name == "mlp")
    return nn::Sequential(nn::Flatten(), nn::Linear(784, 512), nn::ReLU(), nn::Linear(512, 256), nn::ReLU(),
                          nn::Linear(256, 10));
  const auto convolution = [](std::int64_t in, std::int64_t out) {
    nn::Conv2d layer(nn::Conv2dOptions(in, out, 3).padding(1));
    layer->weight.set_data(layer->weight.detach().clone(torch::MemoryFormat::ChannelsLast));
    return layer;
  };
  return nn::Sequential(convolution(1, 32), nn::ReLU(), nn::MaxPool2d(2), convolution(32, 64), nn::ReLU(),
                        nn::MaxPool2d(2), nn::Flatten(), nn::Linear(3136, 128), nn::ReLU(), nn::Linear(128, 10));
}

}  // namespace

int main(int count, char** arguments) {
  using torch::data::datasets::MNIST;
  if (count != 4) return 2;
  torch::set_num_threads(2);
  at::Context::setFlushDenormal(true);
  torch::manual_seed(std::stoul(arguments[3]));
  const MNIST train(arguments[2]);
  nn::Sequential model = build(arguments[1]);
  torch::optim::Adam optimizer(model->parameters());
  const std::int64_t samples = train.images().size(0);
  double best_rate = 0;
  for (int epoch = 0; epoch < 3; ++epoch) {
    const auto began = std::chrono::steady_clock::now();
    for (const torch::Tensor& batch : torch::randperm(samples).split(128)) {
      optimizer.zero_grad();
      torch::cross_entropy_loss(model->forward(train.images().index_select(0, batch)),
                                train.targets().index_select(0, batch))
          .backward();
      optimizer.step();
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
    best_rate = std::max(best_rate, static_cast<double>(samples) / taken.count());
  }
  const torch::NoGradGuard no_gradients;
  const MNIST test(arguments[2], MNIST::Mode::kTest);
  std::vector<torch::Tensor> guesses;
  for (const torch::Tensor& part : test.images().split(500)) guesses.push_back(model->forward(part).argmax(1));
  std::cout << R"({"samples_per_s": )" << best_rate << R"(, "accuracy": )"
            << torch::cat(guesses).eq(test.targets()).to(torch::kFloat).mean().item<float>() << "}\n";
}
