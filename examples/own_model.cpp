// A model of one's own: a straight line, fitted by least squares.

#include <cmath>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

class Line final : public troupe::Model {
 public:
  [[nodiscard]] troupe::ModelSpec spec() const override { return {.tensors = {{"slope"}, {"offset"}}}; }

  // The loss and the gradient are sums over the samples, not means.
  double gradient(troupe::Pass& pass, std::span<float> gradient) override {
    const std::span<const float> x = pass.batch.dense("input");
    const std::span<const float> y = pass.batch.dense("target");
    double loss = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const float error = (pass.weights[0] * x[i]) + pass.weights[1] - y[i];
      loss += error * error;
      gradient[0] += 2 * error * x[i];
      gradient[1] += 2 * error;
    }
    return loss;
  }
};

}  // namespace

int main() {
  std::vector<float> x;
  std::vector<float> y;
  troupe::Random random(1);
  while (x.size() < 1000) y.push_back((3 * x.emplace_back(random.normal())) - 2);

  troupe::Runtime runtime;
  const troupe::Run run = runtime.start({
      .model = [] { return std::make_unique<Line>(); },
      .train = troupe::arrays({x}, {y}),
      .epochs = 20,
      .optimizer = troupe::Sgd{.lr = 0.1},
  });
  const troupe::Result result = run.wait();
  if (!result.ok()) {
    std::cerr << result.stop.detail << '\n';
    return 1;
  }
  // Every node has the same result, so one of them is enough to report it.
  if (runtime.is_coordinator())
    std::cout << "slope " << result.model["slope"][0] << ", offset " << result.model["offset"][0] << '\n';
}
