// Trains a LibTorch module on the data, optimizer and topology of a job file, whose own [model] it replaces.
//
//   libtorch examples/jobs/mlp.toml runs/torch cpu epochs=1
//   troupe launch --processes 2 -- libtorch examples/jobs/pbt.toml runs/torch cpu

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/loss.h>

#include <iostream>
#include <troupe/torch.hpp>
#include <troupe/troupe.hpp>

namespace {

struct Classifier : torch::nn::Module {
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(28 * 28, 64));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(64));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.1));
  torch::nn::Linear classes = register_module("classes", torch::nn::Linear(64, 10));

  torch::Tensor forward(const torch::Tensor& images) {
    return classes(dropout(norm(hidden(images.flatten(1))).relu()));
  }
};

}  // namespace

int main(int count, char** arguments) try {
  if (count < 4) throw troupe::InputError("usage: libtorch JOB_FILE OUT_FOLDER cpu|cuda [KEY=VALUE]...");
  const troupe::ModelFactory model = troupe::torch_model([] { return std::make_shared<Classifier>(); },
                                                         torch::nn::CrossEntropyLoss(), {troupe::accuracy()});
  const troupe::JobFile file =
      troupe::JobFile::load(arguments[1], {arguments + 4, arguments + count}).with({.model = model});

  troupe::Runtime runtime({.device = arguments[3]});
  const troupe::Result result =
      runtime.start(runtime.is_coordinator() ? file.job(arguments[2]) : file.job_for_joining({}, arguments[2])).wait();
  if (!result.ok()) throw troupe::Error(result.stop.detail);
  if (runtime.is_coordinator() && result.validation)
    std::cout << "accuracy " << (*result.validation)["accuracy"] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
