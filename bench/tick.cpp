// Times the ticks of examples/game.hpp, with and without training, and counts their allocations and locks.
// It counts those of a network's steady gradient and of a Predictor's calls too, and fails if there are any.
// Usage: bench_tick [TICKS]

#include <dlfcn.h>
#include <pthread.h>

#include <iostream>
#include <thread>

#include "../examples/game.hpp"

namespace {

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): the C library's functions take no context
thread_local std::uint64_t heap_calls = 0;
thread_local std::uint64_t locks = 0;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

using Clock = std::chrono::steady_clock;

/// Returns the allocations and locks of the acting.
std::uint64_t measure(const char* what, std::size_t ticks, bool trains) {
  using namespace std::chrono_literals;
  const auto moves = Game::stream();
  troupe::Runtime runtime({.trainers = 1});
  const troupe::Run run = runtime.start(Game::job(moves));
  troupe::Follower follower = run.follow();
  while (follower.latest().empty()) std::this_thread::yield();

  Game game;
  std::vector<double> microseconds(ticks);
  std::uint64_t forbidden = 0;
  for (double& taken : microseconds) {
    const auto began = Clock::now();
    const std::uint64_t before = heap_calls + locks;
    game.tick(follower.latest());
    forbidden += heap_calls + locks - before;
    if (trains) game.hand_over_moves(*moves);
    taken = std::chrono::duration<double, std::micro>(Clock::now() - began).count();
  }
  std::ranges::sort(microseconds);
  std::cout << "| " << what << " | " << microseconds[ticks / 2] << " | " << microseconds[ticks * 99 / 100] << " | "
            << microseconds[ticks * 999 / 1000] << " | " << follower.latest().step() << " | " << forbidden << " |\n";
  return forbidden;
}

/// Returns the allocations and locks of an agent with memory, masks and both kinds of action, from its first move on.
std::uint64_t in_a_recurrent_agent() {
  const troupe::Policy policy{.inputs = 3, .actions = {{2, 3}, {-1}, {1}}, .memory = 16};
  troupe::Runtime runtime({.trainers = 1});
  const troupe::Weights weights =
      runtime.start({.model = troupe::ppo({.policies = {policy}}), .steps = 0}).wait().model;
  troupe::LiveAgent agent({policy}, policy.name, 4);
  troupe::Player player(policy);
  troupe::Random random;
  const std::array seen = {1.0F, 2.0F, 3.0F};
  const std::uint64_t before = heap_calls + locks;
  for (int move = 0; move < 20; ++move) {
    agent.reward(agent.draw(weights, seen, random, std::array{true, true, false, true, true}).numbers[0]);
    agent.reward(player.choose(weights, seen).numbers[0]);
    if (move % 7 == 0) move % 2 == 0 ? agent.end() : agent.cut_off(seen);
  }
  return heap_calls + locks - before;
}

/// Returns the allocations and locks of a model's gradient, from its second call for each size on.
std::uint64_t in_a_steady_gradient(const troupe::ModelFactory& make, const troupe::Shape& input) {
  const std::unique_ptr<troupe::Model> model = make();
  std::size_t size = 0;
  for (const troupe::Tensor& tensor : model->spec().tensors) size += troupe::element_count(tensor.shape);
  std::vector<float> weights(size);
  std::vector<float> gradient(size);
  std::vector<double> statistics(model->spec().statistics);
  troupe::Random random(1);
  model->initialize(weights, random);
  std::uint64_t forbidden = 0;
  for (const std::size_t samples : {8, 5}) {
    troupe::Batch batch({{"input", troupe::ColumnType::dense, input}, {"target"}}, samples);
    for (float& value : batch.dense("input")) value = random.normal();
    std::ranges::fill(batch.dense("target"), 1.0F);
    troupe::Pass pass{.weights = weights, .batch = batch, .training = true, .statistics = statistics};
    model->gradient(pass, gradient);
    const std::uint64_t before = heap_calls + locks;
    model->gradient(pass, gradient);
    forbidden += heap_calls + locks - before;
  }
  return forbidden;
}

/// Serving does not call it, so it must make no difference.
struct HostLoss final : troupe::Loss {
  [[nodiscard]] std::string name() const override { return "own"; }
  void compute(std::span<const float> outputs, const troupe::Batch& batch, std::span<float> losses,
               std::span<float> gradient) const override {
    troupe::mse()->compute(outputs, batch, losses, gradient);
  }
};

/// Returns the allocations and locks of a predictor's first calls on a new thread, also after a swap.
std::uint64_t in_predictions(const troupe::ModelFactory& make) {
  const std::unique_ptr<troupe::Model> model = make();
  std::size_t size = 0;
  for (const troupe::Tensor& tensor : model->spec().tensors) size += troupe::element_count(tensor.shape);
  std::vector<float> values(size);
  troupe::Random random(1);
  model->initialize(values, random);
  troupe::Predictor predictor(make, {model->spec().tensors, values});
  const std::size_t width =
      troupe::Predictor(make, predictor.weights()).outputs(troupe::Batch(predictor.columns(), 1)).size();
  std::uint64_t forbidden = 0;
  for (const std::size_t samples : {3, 1, 9, 40, 7, 300}) {
    troupe::Batch batch(predictor.columns(), samples);
    for (float& value : batch.dense("input")) value = static_cast<float>(random.below(2));
    std::vector<float> outputs(samples * width);
    std::jthread([&] {
      const std::uint64_t before = heap_calls + locks;
      predictor.outputs(batch, outputs);
      forbidden += heap_calls + locks - before;
    }).join();
    if (samples == 9) predictor.swap_in({model->spec().tensors, values});
  }
  return forbidden;
}

}  // namespace

// These stand in for the C library's, in all of the process.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
void __libc_free(void* memory);

void* malloc(std::size_t size) noexcept { return ++heap_calls, __libc_malloc(size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ++heap_calls, __libc_memalign(alignment, size);
}
void free(void* memory) noexcept { ++heap_calls, __libc_free(memory); }

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto real = reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return ++locks, real(mutex);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

int main(int count, char** arguments) {
  const std::size_t ticks = std::max<std::size_t>(count > 1 ? std::strtoull(arguments[1], nullptr, 10) : 2'000'000, 1);
  std::cout << "| Microseconds a tick | Median | p99 | p99.9 | Steps trained | Allocations and locks in acting "
               "|\n|---|---|---|---|---|---|\n";
  const std::uint64_t forbidden =
      measure("without training", ticks, false) + measure("with training", ticks, true) + in_a_recurrent_agent();
  const troupe::Shape image = {3, 32, 32};
  const std::uint64_t in_gradients =
      in_a_steady_gradient(troupe::preset("resnet18", image, 2, troupe::cross_entropy()), image) +
      in_a_steady_gradient(troupe::preset("cifar10", image, 2, troupe::cross_entropy()), image);
  std::cout << "\nAllocations and locks in steady gradients: " << in_gradients << '\n';
  using namespace troupe;
  const std::uint64_t in_calls =
      in_predictions(sequential({128}, {linear(256), relu(), linear(256), relu(), linear(10)}, cross_entropy())) +
      in_predictions(preset("resnet18", image, 2, cross_entropy())) +
      in_predictions(preset("cifar10", image, 2, cross_entropy())) +
      in_predictions(gpt({.tokens = 9, .context = 30, .depth = 1, .width = 32})) +
      in_predictions(sequential({6}, {embedding({9, 8}), lstm({16}), mean_position()}, mse())) +
      in_predictions(sequential({8}, {linear(4)}, std::make_shared<HostLoss>()));
  std::cout << "Allocations and locks in predictions: " << in_calls << '\n';
  // Starting a run does both, so zeros here would mean that nothing was being counted.
  return forbidden + in_gradients + in_calls == 0 && heap_calls > 0 && locks > 0 ? 0 : 1;
}
