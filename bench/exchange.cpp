// Takes steps of a model that computes nothing, and prints their median times and their bytes.
// Usage: troupe launch --processes N -- bench_exchange BYTES STEPS, or mpirun -n N bench_exchange BYTES STEPS mpi

#include <algorithm>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

class Constant final : public troupe::Model {
 public:
  explicit Constant(std::size_t size) : size_(size) {}

  [[nodiscard]] troupe::ModelSpec spec() const override {
    return {.tensors = {{"w", {size_}}}, .overwrites_gradient = true};
  }
  double gradient(troupe::Pass& /*pass*/, std::span<float> gradient) override {
    std::ranges::fill(gradient, 1.0F);
    return 0;
  }

 private:
  std::size_t size_;
};

struct Steps final : troupe::Listener {
  void on_step(const troupe::StepEvent& event, troupe::Control& /*control*/) override {
    // All that is not arithmetic, as the exchange alone leaves out what arrived early, and the commit.
    exchanges.push_back(event.exchange_seconds + event.wait_seconds);
    wholes.push_back(event.compute_seconds + event.exchange_seconds + event.wait_seconds);
    bytes.push_back(static_cast<double>(event.bytes_sent));
  }

  std::vector<double> exchanges;
  std::vector<double> wholes;
  std::vector<double> bytes;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3 && count != 4) return 2;
  const std::size_t size = std::stoul(arguments[1]) / sizeof(float);
  const auto steps = std::make_shared<Steps>();
  troupe::Runtime runtime({.exchange = count == 4 ? troupe::Exchange::mpi : troupe::Exchange::host, .trainers = 1});
  const troupe::Result result = runtime
                                    .start({.model = [size] { return std::make_unique<Constant>(size); },
                                            .steps = std::stoul(arguments[2]),
                                            .batch = runtime.nodes(),
                                            .optimizer = troupe::Sgd{.lr = 1},
                                            .topology = troupe::Sync{runtime.nodes()},
                                            .listeners = {steps}})
                                    .wait();
  if (!result.ok() || result.model["w"].back() != -static_cast<float>(result.steps)) return 1;
  if (!runtime.is_coordinator()) return 0;
  std::cout << R"({"exchange_ms": )" << 1e3 * median(steps->exchanges) << R"(, "step_ms": )"
            << 1e3 * median(steps->wholes) << R"(, "bytes_sent": )" << median(steps->bytes) << "}\n";
}
