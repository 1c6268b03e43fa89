// A host of version 0.2 that trains with PPO, with what it saved in stored_0_2/ppo. Later releases must build it as it
// is, and go on from its files. Usage: compatibility_host_0_2 save|check FOLDER

#include <algorithm>
#include <cmath>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

/// Its episodes outlast a rollout, so the checkpoint has some that are unfinished.
struct Line final : troupe::Environment {
  void reset(troupe::Observation first, troupe::Random& random) override {
    first.values[0] = place = random.uniform(-5, 5);
    moves = 0;
  }
  troupe::Outcome step(troupe::Action action, troupe::Observation next, troupe::Random& /*random*/) override {
    next.values[0] = place += action.numbers[0];
    return {.reward = -std::abs(place - 3), .cut_off = ++moves == 23};
  }
  float place = 0;
  int moves = 0;
};

troupe::Weights train(const troupe::Job& job) {
  troupe::Runtime runtime({.trainers = 2});
  const troupe::Result result = runtime.start(job).wait();
  if (!result.ok()) throw troupe::Error(result.stop.detail);
  return result.model;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) throw troupe::Error("usage: compatibility_host_0_2 save|check FOLDER");
  const std::filesystem::path folder = std::filesystem::path(arguments[2]) / "ppo";
  const troupe::Policy policy{.inputs = 1,
                              .layers = {troupe::linear(4), troupe::tanh(), troupe::linear(1)},
                              .actions = troupe::continuous(1, -1, 1),
                              .memory = 2};
  troupe::Job job{
      .model = troupe::ppo(
          {.policies = {policy}, .environment = [] { return std::make_unique<Line>(); }, .rollout = 256, .passes = 2}),
      .steps = 3};
  if (arguments[1] == std::string("save")) {
    job.listeners = {troupe::checkpoints({.folder = folder, .every_steps = 2, .best = ""})};
    job.model_file = folder / "model.safetensors";
    train(job);
    return 0;
  }
  job.resume = troupe::Checkpoint::load(folder / "step-00000002.ckpt");
  const troupe::Weights saved = troupe::load_weights(folder / "model.safetensors");
  const auto is_near = [](float one, float other) { return std::abs(one - other) < 1e-4F * (1 + std::abs(one)); };
  if (!std::ranges::equal(train(job).values(), saved.values(), is_near))
    throw troupe::Error(folder.string() + " leads to another model");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
