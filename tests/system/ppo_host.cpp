// PPO in a maze, for test_ppo.py. It saves the weights after each step in FOLDER.
// Usage: ppo_host moves|stream|cluster MEMORY FOLDER. The first two print the moves, as JSON.

#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>
#include <troupe/troupe.hpp>

#include "../support/mazes.hpp"

namespace {

using namespace troupe;
using test::Maze;

/// Prints each move, with what was seen before and after it.
class PrintingMaze final : public Maze {
 public:
  explicit PrintingMaze(int number) : move_{{"agent", number}} {}

  void reset(Observation first, Random& random) override {
    Maze::reset(first, random);
    see(first);
  }

  Outcome step(Action action, Observation next, Random& random) override {
    const Outcome outcome = Maze::step(action, next, random);
    move_.update({{"choices", action.choices},
                  {"number", action.numbers[0]},
                  {"reward", outcome.reward},
                  {"ended", outcome.ended},
                  {"cut_off", outcome.cut_off},
                  {"next", next.values}});
    std::cout << move_ << '\n';
    see(next);
    return outcome;
  }

 private:
  void see(Observation seen) { move_.update({{"seen", seen.values}, {"allowed", seen.allowed}}); }

  nlohmann::json move_;
};

/// Slow enough for a test to kill a process in the middle of the run.
struct SlowMaze final : Maze {
  Outcome step(Action action, Observation next, Random& random) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return Maze::step(action, next, random);
  }
};

struct SaveEachStep final : Listener {
  explicit SaveEachStep(std::filesystem::path into) : folder(std::move(into)) {}

  [[nodiscard]] ListenerSpec spec() const override { return {.name = "save_each_step"}; }
  void on_validation(const ValidationEvent& event, Control& /*control*/) override {
    save_weights(event.weights, folder / (std::to_string(event.evaluation.step) + ".safetensors"));
  }

  std::filesystem::path folder;
};

/// With so little noise that no action is clipped, so that the test knows what was drawn.
Weights first_weights(Job job, Runtime& runtime) {
  job.steps = 0;
  const Weights made = runtime.start(job).wait().model;
  std::vector values(made.values().begin(), made.values().end());
  values.at(made["policy.log_deviation"].data() - made.values().data()) = -2;
  return {made.tensors(), values};
}

/// All moves are made with the first weights, and so grow older with each step.
Data stream_of_moves(const PpoOptions& options, const Weights& weights) {
  const std::shared_ptr<Stream> moves = stream(LiveAgent::schema(options.policies));
  LiveAgent agent(options.policies, "policy", options.rollout);
  PrintingMaze maze(0);
  Random random;
  std::array<float, 3> seen{};
  std::array<bool, 5> allowed{};
  Outcome outcome{.ended = true};
  for (int pushes = 0; pushes < 3;) {
    if (outcome.ended || outcome.cut_off) maze.reset({seen, (allowed.fill(true), allowed)}, random);
    const Action action = agent.draw(weights, seen, random, allowed);
    allowed.fill(true);
    outcome = maze.step(action, {seen, allowed}, random);
    agent.reward(outcome.reward);
    if (outcome.ended) agent.end();
    if (outcome.cut_off && !outcome.ended) agent.cut_off(seen);
    if (const Batch* batch = agent.take_moves()) pushes += moves->push(*batch) ? 1 : 0;
  }
  moves->close();
  return moves;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) throw Error("usage: ppo_host moves|stream|cluster MEMORY FOLDER");
  const std::string mode = arguments[1];
  const std::filesystem::path folder = arguments[3];
  PpoOptions options = test::in_mazes(std::stoul(arguments[2]));
  int mazes = 0;
  options.environment = [&]() -> std::unique_ptr<Environment> {
    if (mode == "cluster") return std::make_unique<SlowMaze>();
    return std::make_unique<PrintingMaze>(mazes++);
  };
  Job job{.model = ppo(options),
          .steps = 4,
          .validate_every = 1,
          .optimizer = Adam{.lr = 0.02, .eps = 1e-5},
          .topology = Sync{4},
          .listeners = {std::make_shared<SaveEachStep>(folder)}};
  Runtime runtime({.trainers = 1});
  if (mode == "cluster") {
    job.steps = 60;
    job.batch = 8;
  } else {
    save_weights(job.init = first_weights(job, runtime), folder / "0.safetensors");
    if (mode == "stream") job.train = stream_of_moves(options, job.init);
  }
  const Result result = runtime.start(job).wait();
  if (!result.ok()) throw Error(result.stop.detail);
  if (!runtime.is_coordinator()) return 0;
  save_weights(result.model, folder / "model.safetensors");
  std::cerr << "nodes: " << result.nodes.size() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
