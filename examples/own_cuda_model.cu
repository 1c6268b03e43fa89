// A model with its own CUDA kernel: a line, fitted by least squares.

#include <iostream>
#include <troupe/troupe.hpp>

namespace {

// One warp takes the whole portion, so that its sums come in a fixed order.
__global__ void fit(const float* line, const float* x, const float* y, std::size_t samples, double* loss,
                    float* gradient) {
  float3 sums = {0, 0, 0};
  for (std::size_t i = threadIdx.x; i < samples; i += warpSize) {
    const float error = (line[0] * x[i]) + line[1] - y[i];
    sums = {sums.x + (error * error), sums.y + (2 * error * x[i]), sums.z + (2 * error)};
  }
  for (unsigned distance = warpSize / 2; distance > 0; distance /= 2) {
    sums.x += __shfl_down_sync(~0U, sums.x, distance);
    sums.y += __shfl_down_sync(~0U, sums.y, distance);
    sums.z += __shfl_down_sync(~0U, sums.z, distance);
  }
  if (threadIdx.x > 0) return;
  *loss = sums.x;
  if (gradient == nullptr) return;
  gradient[0] = sums.y;
  gradient[1] = sums.z;
}

class Line final : public troupe::CudaModel {
 public:
  [[nodiscard]] troupe::ModelSpec spec() const override { return {.tensors = {{"slope"}, {"offset"}}}; }
  [[nodiscard]] bool is_replayable() const override { return true; }

  void cuda_gradient(troupe::CudaPass& pass, std::span<float> gradient) override {
    fit<<<1, 32, 0, pass.stream>>>(pass.weights.data(), pass.dense.at("input").data(), pass.dense.at("target").data(),
                                   pass.host.batch.size(), pass.loss, gradient.data());
  }
  void cuda_score(troupe::CudaPass& pass) override { cuda_gradient(pass, {}); }
};

}  // namespace

int main() {
  if (troupe::cuda_cards() == 0) {
    std::cout << "there is no GPU\n";
    return 2;
  }
  troupe::Random random(1);
  std::vector<float> x(1000);
  std::vector<float> y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = random.normal();
    y[i] = (3 * x[i]) - 2;
  }

  troupe::Runtime runtime({.device = "cuda"});
  const troupe::Run run = runtime.start({.model = [] { return std::make_unique<Line>(); },
                                         .train = troupe::arrays({x}, {y}),
                                         .epochs = 20,
                                         .optimizer = troupe::Sgd{.lr = 0.1}});
  const troupe::Result result = run.wait();
  if (!result.ok()) {
    std::cout << result.stop.detail << '\n';
    return 1;
  }
  std::cout.precision(3);
  std::cout << "slope " << result.model["slope"][0] << ", offset " << result.model["offset"][0] << '\n';
}
