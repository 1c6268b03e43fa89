// The mlp workload with no runtime at all: on each of two threads, oneDNN's products for half of the batch and then a
// fused Adam for half of the weights. It checks nothing and can undo nothing.
// Usage: bench_onednn_mlp FOLDER SEED

#include <dnnl.h>
#include <omp.h>
#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <iostream>
#include <numeric>
#include <troupe/data.hpp>

namespace {

constexpr std::size_t batch = 128;
constexpr std::size_t half = batch / 2;
constexpr std::array<std::size_t, 4> widths = {784, 512, 256, 10};
constexpr std::size_t layers = widths.size() - 1;

/// Of a layer's matrix, which its biases follow.
constexpr std::size_t offset_of(std::size_t layer) {
  std::size_t offset = 0;
  for (std::size_t i = 0; i < layer; ++i) offset += (widths[i] + 1) * widths[i + 1];
  return offset;
}
constexpr std::size_t size = offset_of(layers);

void multiply(std::string_view transposed, std::array<std::size_t, 3> sizes, const float* left, const float* right,
              float* result) {
  const auto [rows, columns, depth] = std::bit_cast<std::array<dnnl_dim_t, 3>>(sizes);
  dnnl_sgemm(transposed[0], transposed[1], rows, columns, depth, 1, left, transposed[0] == 'T' ? rows : depth, right,
             transposed[1] == 'T' ? depth : columns, 0, result, columns);
}

troupe::Batch read_split(const std::string& prefix) {
  const troupe::Data data = troupe::read_idx(prefix + "-images-idx3-ubyte.gz", prefix + "-labels-idx1-ubyte.gz");
  std::vector<std::uint64_t> all(data->size());
  std::iota(all.begin(), all.end(), 0);
  troupe::Batch samples(data->schema(), all.size());
  data->read({.indices = all}, samples);
  return samples;
}

class Half {
 public:
  Half() {
    for (std::size_t i = 0; i <= layers; ++i) slopes_[i] = values_[i] = std::vector<float>(half * widths[i]);
  }

  /// Returns how many it got right.
  std::size_t forward(const float* weights, const troupe::Batch& data, std::span<const std::size_t> chosen) {
    rows_ = chosen.size();
    for (std::size_t row = 0; row < rows_; ++row)
      std::copy_n(&data.dense("input")[chosen[row] * widths[0]], widths[0], &values_[0][row * widths[0]]);
    for (std::size_t i = 0; i < layers; ++i) {
      const std::size_t out = widths[i + 1];
      const float* biases = weights + offset_of(i + 1) - out;
      const float least = i + 1 < layers ? 0 : -HUGE_VALF;
      multiply("NT", {rows_, out, widths[i]}, values_[i].data(), weights + offset_of(i), values_[i + 1].data());
      for (std::size_t row = 0; row < rows_; ++row) {
        float* values = &values_[i + 1][row * out];
        for (std::size_t j = 0; j < out; ++j) values[j] = std::max(values[j] + biases[j], least);
      }
    }
    std::size_t right = 0;
    for (std::size_t row = 0; row < rows_; ++row) right += score(row, data.integers("target")[chosen[row]]) ? 1 : 0;
    return right;
  }

  void backward(const float* weights) {
    for (std::size_t i = layers; i-- > 0;) {
      const std::size_t out = widths[i + 1];
      const float* above = slopes_[i + 1].data();
      multiply("TN", {out, widths[i], rows_}, above, values_[i].data(), &gradient_[offset_of(i)]);
      float* biases = &gradient_[offset_of(i + 1) - out];
      std::fill_n(biases, out, 0.0F);
      for (std::size_t row = 0; row < rows_; ++row)
        std::transform(biases, biases + out, above + (row * out), biases, std::plus());
      if (i == 0) return;
      multiply("NN", {rows_, widths[i], out}, above, weights + offset_of(i), slopes_[i].data());
      std::ranges::transform(slopes_[i], values_[i], slopes_[i].begin(),
                             [](float slope, float value) { return value > 0 ? slope : 0; });
    }
  }

  [[nodiscard]] const float* gradient() const { return gradient_.data(); }

 private:
  /// Sets the cross-entropy's slopes, and says whether the guess was right.
  bool score(std::size_t row, std::int64_t label) {
    const std::span logits(&values_[layers][row * widths[layers]], widths[layers]);
    const std::span slopes(&slopes_[layers][row * widths[layers]], widths[layers]);
    const auto top = std::ranges::max_element(logits);
    std::ranges::transform(logits, slopes.begin(), [&](float logit) { return std::exp(logit - *top); });
    const float sum = std::accumulate(slopes.begin(), slopes.end(), 0.0F);
    for (float& slope : slopes) slope /= sum;
    slopes[label] -= 1;
    return top - logits.begin() == label;
  }

  std::array<std::vector<float>, layers + 1> values_;
  std::array<std::vector<float>, layers + 1> slopes_;
  std::vector<float> gradient_ = std::vector<float>(size);
  std::size_t rows_ = 0;
};

struct State {
  explicit State(troupe::Random& random) {
    for (std::size_t i = 0; i < layers; ++i) {
      const float bound = 1 / std::sqrt(static_cast<float>(widths[i]));
      for (std::size_t j = offset_of(i); j < offset_of(i + 1); ++j) weights[j] = random.uniform(-bound, bound);
    }
  }

  void apply_adam(const std::array<Half, 2>& halves, std::size_t thread, float scale, double step) {
    const auto rate = static_cast<float>(1e-3 * std::sqrt(1 - std::pow(0.999, step)) / (1 - std::pow(0.9, step)));
#pragma omp simd
    for (std::size_t i = thread * size / 2; i < (thread + 1) * size / 2; ++i) {
      const float slope = (halves[0].gradient()[i] + halves[1].gradient()[i]) * scale;
      means[i] += 0.1F * (slope - means[i]);
      squares[i] += 0.001F * ((slope * slope) - squares[i]);
      weights[i] -= rate * means[i] / (std::sqrt(squares[i]) + 1e-8F);
    }
  }

  std::vector<float> weights = std::vector<float>(size);
  std::vector<float> means = weights;
  std::vector<float> squares = weights;
};

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const troupe::Batch train = read_split(std::string(arguments[1]) + "/train");
  troupe::Random random(std::stoul(arguments[2]));
  State state(random);
  std::array<Half, 2> halves;
  std::vector<std::size_t> order(train.size());
  std::iota(order.begin(), order.end(), 0);
  const std::size_t steps = (order.size() + batch - 1) / batch;
  double best_rate = 0;
  for (std::size_t epoch = 0; epoch < 3; ++epoch) {
    const auto began = std::chrono::steady_clock::now();
    std::ranges::shuffle(order, random);
    // Inside a parallel region, oneDNN keeps to the calling thread.
#pragma omp parallel num_threads(2) default(shared)
    for (std::size_t step = 0; step < steps; ++step) {
      _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
      const auto thread = static_cast<std::size_t>(omp_get_thread_num());
      const std::size_t rows = std::min(+batch, order.size() - (step * batch)) / 2;
      halves[thread].forward(state.weights.data(), train, {&order[(step * batch) + (thread * rows)], rows});
      halves[thread].backward(state.weights.data());
#pragma omp barrier
      state.apply_adam(halves, thread, 0.5F / static_cast<float>(rows),
                       static_cast<double>((epoch * steps) + step + 1));
#pragma omp barrier
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
    best_rate = std::max(best_rate, static_cast<double>(order.size()) / taken.count());
  }
  const troupe::Batch test = read_split(std::string(arguments[1]) + "/t10k");
  std::iota(order.begin(), order.end(), 0);
  std::size_t right = 0;
  for (std::size_t first = 0; first < test.size(); first += half)
    right += halves[0].forward(state.weights.data(), test, {&order[first], std::min(half, test.size() - first)});
  std::cout << R"({"samples_per_s": )" << best_rate << R"(, "accuracy": )"
            << static_cast<double>(right) / static_cast<double>(test.size()) << "}\n";
}
