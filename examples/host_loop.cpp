// An application that keeps its own loop: it watches a run, uses its latest weights, and stops it when they are
// good enough.

#include <atomic>
#include <cmath>
#include <iostream>
#include <troupe/troupe.hpp>

using namespace std::chrono_literals;

namespace {

class LatestLoss final : public troupe::Listener {
 public:
  [[nodiscard]] troupe::ListenerSpec spec() const override { return {.mode = troupe::ListenerMode::watch}; }
  void on_step(const troupe::StepEvent& event, troupe::Control& /*control*/) override { loss_ = event.loss; }
  [[nodiscard]] double loss() const { return loss_; }

 private:
  std::atomic<double> loss_ = NAN;
};

troupe::Data sine_data() {
  std::vector<float> x;
  std::vector<float> y;
  troupe::Random random(1);
  while (x.size() < 4096) y.push_back(std::sin(x.emplace_back(random.uniform(-3, 3))));
  return troupe::arrays({x, {1}}, {y});
}

/// The application's own test of some weights.
float worst_error(const troupe::Predictor& predictor) {
  troupe::Batch probes({{"input", troupe::ColumnType::dense, {1}}}, 11);
  const std::span<float> x = probes.dense("input");
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = -2.5F + (0.5F * static_cast<float>(i));
  const std::vector<float> y = predictor.outputs(probes);
  float worst = 0;
  for (std::size_t i = 0; i < x.size(); ++i) worst = std::max(worst, std::abs(y[i] - std::sin(x[i])));
  return worst;
}

}  // namespace

int main() {
  const troupe::ModelFactory network =
      troupe::sequential({1}, {troupe::linear(64), troupe::tanh(), troupe::linear(1)}, troupe::mse());
  const auto latest = std::make_shared<LatestLoss>();
  troupe::Runtime runtime({.trainers = 1});  // the other cores stay with the application
  // With no limit, the job runs until it is stopped.
  const troupe::Run run = runtime.start({.model = network, .train = sine_data(), .listeners = {latest}});

  while (!run.wait_for(100ms)) {
    const troupe::Weights weights = run.snapshot();
    if (weights.empty()) continue;
    const float error = worst_error(troupe::Predictor(network, weights));
    std::cout << "step " << weights.step() << "  loss " << latest->loss() << "  worst error " << error << '\n';
    if (error < 0.1F) run.set("optimizer.lr", 3e-4);
    if (error < 0.05F) run.stop();
  }
  const troupe::Result result = run.wait();
  std::cout << result.stop.detail << " after " << result.steps << " steps\n";
  return result.stop.reason == troupe::StopReason::cancelled ? 0 : 1;
}
