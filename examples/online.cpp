// An ad server that learns from its own traffic, and predicts from the live shards meanwhile. Each process of
// `troupe launch --processes 3 -- example_online` has other traffic, and all share one model.

#include <array>
#include <iostream>
#include <thread>
#include <troupe/troupe.hpp>

using namespace std::chrono_literals;

namespace {

/// The world, in which each of four kinds of user clicks on one kind of ad.
void draw_requests(troupe::Batch& requests, troupe::Random& random) {
  requests.reset(64);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const std::uint64_t user = random.below(200);
    const std::uint64_t ad = 1000 + random.below(40);
    requests.set_keys("user", i, std::array{user});
    requests.set_keys("ad", i, std::array{ad});
    requests.dense("target")[i] = user % 4 == ad % 4 ? 1 : 0;
  }
}

double share_right(const std::vector<float>& logits, std::span<const float> clicks) {
  double right = 0;
  for (std::size_t i = 0; i < clicks.size(); ++i) right += (logits[i] > 0) == (clicks[i] > 0) ? 1 : 0;
  return right / static_cast<double>(clicks.size());
}

}  // namespace

int main() {
  const troupe::Schema schema = {{"user", troupe::ColumnType::keys}, {"ad", troupe::ColumnType::keys}, {"target"}};
  const troupe::ModelFactory model = troupe::click_model(schema);
  const std::shared_ptr<troupe::Stream> samples = troupe::stream(schema, {.capacity = 1024});
  troupe::Runtime runtime({.trainers = 1, .copies = 2});
  const troupe::Run run = runtime.start({.model = model,
                                         .train = samples,
                                         .batch = 64,
                                         .optimizer = troupe::Adam{.lr = 0.003},
                                         .tables = {{"embedding", {.optimizer = troupe::AdaGrad{.lr = 0.1}}}},
                                         .topology = troupe::ParameterServer{}});

  std::optional<troupe::Predictor> predictor;
  troupe::Random random(runtime.rank());
  troupe::Batch requests(schema);
  double recently_right = 0;
  for (int learnt = 0; learnt < 1500 && !run.wait_for(0s);) {
    draw_requests(requests, random);
    if (const troupe::Weights weights = run.snapshot(); !weights.empty()) {
      if (!predictor) predictor.emplace(model, weights);
      predictor->swap_in(weights);
      const double right = share_right(predictor->outputs(requests), requests.dense("target"));
      recently_right += 0.02 * (right - recently_right);
    }
    // Serving never waits for training: when the queue is full, these samples are not learnt from.
    if (samples->push(requests)) {
      ++learnt;
    } else {
      std::this_thread::sleep_for(1ms);
    }
  }
  samples->close();
  const troupe::Result result = run.wait();
  std::cout << result.stop.detail << " after " << result.samples << " samples; served accuracy " << recently_right
            << '\n';
  return result.ok() ? 0 : 1;
}
