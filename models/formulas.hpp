#pragma once

// The arithmetic on single elements, which the CPU's loops and the GPU's kernels both call.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <variant>

#include "core/vector_math.hpp"
#include "troupe/random.hpp"

#ifdef __CUDACC__
#define TROUPE_ANYWHERE __host__ __device__
#else
#define TROUPE_ANYWHERE
#endif

namespace troupe::formula {

// Activations: the value, and the gradient by the input from that by the output.

struct Identity {
  TROUPE_ANYWHERE static float value(float input) { return input; }
  TROUPE_ANYWHERE static float chain(float /*output*/, float gradient) { return gradient; }
};

struct Relu {
  static constexpr const char* name = "relu";
  // In this form NaN passes through, so that the run notices it.
  TROUPE_ANYWHERE static float value(float input) { return input < 0 ? 0 : input; }
  TROUPE_ANYWHERE static float chain(float output, float gradient) { return output <= 0 ? 0 : gradient; }
};

struct Tanh {
  static constexpr const char* name = "tanh";
  TROUPE_ANYWHERE static float value(float input) { return std::tanh(input); }
  TROUPE_ANYWHERE static float chain(float output, float gradient) { return gradient * (1 - (output * output)); }
};

struct Sigmoid {
  static constexpr const char* name = "sigmoid";
  TROUPE_ANYWHERE static float value(float input) { return 1 / (1 + std::exp(-input)); }
  TROUPE_ANYWHERE static float chain(float output, float gradient) { return gradient * output * (1 - output); }
};

using Activation = std::variant<Identity, Relu, Tanh, Sigmoid>;

struct Dropout {
  float probability = 0;
  float scale = 1;

  /// Both directions draw the same numbers, so the mask is never stored.
  [[nodiscard]] TROUPE_ANYWHERE float factor(const Random& random, std::size_t element) const {
    return random.after(element).uniform() < probability ? 0 : scale;
  }
};

/// As in PyTorch, the first of equal values wins a max pooling, and NaN wins always.
TROUPE_ANYWHERE inline bool beats(float value, float best) { return !(value <= best) && !std::isnan(best); }

/// One channel of a batch norm.
struct Normalization {
  double mean = 0;
  double variance = 0;

  TROUPE_ANYWHERE static Normalization of_sums(double sum, double squares, double count) {
    const double average = sum / count;
    return {average, std::max((squares / count) - (average * average), 0.0)};
  }
  [[nodiscard]] TROUPE_ANYWHERE double inverse_deviation(double eps) const { return 1 / std::sqrt(variance + eps); }

  TROUPE_ANYWHERE void blend_into(float& running_mean, float& running_variance, double count, double momentum) const {
    running_mean = static_cast<float>(running_mean + (momentum * (mean - running_mean)));
    const double unbiased = variance * count / (count - 1);
    running_variance = static_cast<float>(running_variance + (momentum * (unbiased - running_variance)));
  }
};

TROUPE_ANYWHERE inline float normalized(float value, float mean, float scale, float shift) {
  return ((value - mean) * scale) + shift;
}

/// What a batch norm's gradient needs of its forward pass, as four rows with a number for each channel.
template <class Float>
struct Coefficients {
  Float* mean;
  Float* inverse_deviation;
  Float* scale;
  Float* shift;

  TROUPE_ANYWHERE Coefficients(Float* rows, std::size_t channels)
      : mean(rows), inverse_deviation(mean + channels), scale(mean + (2 * channels)), shift(mean + (3 * channels)) {}

  TROUPE_ANYWHERE void set(std::size_t channel, Normalization moments, double eps, float gain, float bias) const {
    const double inverse = moments.inverse_deviation(eps);
    mean[channel] = static_cast<float>(moments.mean);
    inverse_deviation[channel] = static_cast<float>(inverse);
    scale[channel] = static_cast<float>(gain * inverse);
    shift[channel] = bias;
  }
};

/// Each input of a batch norm also moves the mean and the deviation, which adds `normalized(input, mean, factor,
/// offset)` to its gradient.
struct NormalizationGradient {
  float by_gain;
  float factor;
  float offset;

  /// From the sums of the output's gradient, and of its products with the input less the mean. `share` is 1 / count
  /// in training.
  TROUPE_ANYWHERE static NormalizationGradient of(double sum, double products, double inverse_deviation, float scale,
                                                  double share) {
    const double gain = products * inverse_deviation;
    return {static_cast<float>(gain), static_cast<float>(-scale * share * gain * inverse_deviation),
            static_cast<float>(-scale * share * sum)};
  }
};

/// What a backward pass reads.
template <class Number>
struct Recorded {
  const Number* input;
  const Number* output;
  const Number* by_output;
};

/// y = x / d^beta, where d = k + share * the sum of x * x over `size` neighbouring channels, which come last.
struct LocalResponse {
  std::size_t channels = 0;
  std::size_t size = 0;
  float share = 0;
  float beta = 0;
  float k = 0;

  template <class Number>
  TROUPE_ANYWHERE float value(const Number* input, std::size_t i) const {
    const std::size_t own = i % channels;
    return static_cast<float>(input[i]) * std::pow(divisor(input + i - own, own), -beta);
  }

  template <class Number>
  [[nodiscard]] TROUPE_ANYWHERE float gradient(Recorded<Number> pass, std::size_t i) const {
    const std::size_t own = i % channels;
    const std::size_t pixel = i - own;
    float through_divisors = 0;
    for (std::size_t other = own - std::min(own, (size - 1) / 2); other < channels && other <= own + (size / 2);
         ++other) {
      through_divisors += static_cast<float>(pass.by_output[pixel + other]) *
                          static_cast<float>(pass.output[pixel + other]) / divisor(pass.input + pixel, other);
    }
    return (static_cast<float>(pass.by_output[i]) * std::pow(divisor(pass.input + pixel, own), -beta)) -
           (2 * beta * share * static_cast<float>(pass.input[i]) * through_divisors);
  }

 private:
  template <class Number>
  TROUPE_ANYWHERE float divisor(const Number* pixel, std::size_t own) const {
    float squares = 0;
    for (std::size_t other = own - std::min(own, size / 2); other < channels && other <= own + ((size - 1) / 2);
         ++other)
      squares += static_cast<float>(pixel[other]) * static_cast<float>(pixel[other]);
    return k + (share * squares);
  }
};

// Losses

struct LossAndDerivative {
  double loss;
  double derivative;
};

/// Works from the highest logit, and the total of `odds` over all classes.
struct CrossEntropy {
  TROUPE_ANYWHERE static float odds(float logit, float highest) { return std::exp(logit - highest); }
  TROUPE_ANYWHERE static float derivative(float odds, float total, bool is_right) {
    return (odds / total) - (is_right ? 1.0F : 0.0F);
  }
  TROUPE_ANYWHERE static float loss(float right_logit, float highest, float total) {
    return std::log(total) + (highest - right_logit);
  }

  /// A target that counts for nothing.
  double ignored = -100;
};

struct Logistic {
  TROUPE_ANYWHERE static LossAndDerivative of_pair(double output, double target) {
    return {std::max(output, 0.0) - (output * target) + std::log1p(std::exp(-std::abs(output))),
            (1 / (1 + std::exp(-output))) - target};
  }
};

struct SquaredError {
  TROUPE_ANYWHERE static LossAndDerivative of_pair(double output, double target) {
    return {(output - target) * (output - target), 2 * (output - target)};
  }
};

using Loss = std::variant<CrossEntropy, Logistic, SquaredError>;

/// One sample's loss on the CPU, and its derivative by each output. `target(i)` counts over all samples. A loss that
/// pairs each output with a target is their mean.
template <class Target>
float loss_of_sample(const Loss& loss, std::size_t sample, std::span<const float> outputs, const Target& target,
                     std::span<float> grads) {
  const std::size_t width = outputs.size();
  if (const auto* softmax = std::get_if<CrossEntropy>(&loss)) {
    std::ranges::fill(grads, 0.0F);
    if (target(sample) == softmax->ignored) return 0;
    const auto right = static_cast<std::size_t>(target(sample));
    const float highest = std::ranges::max(outputs);
    float total = 0;
    for (std::size_t i = 0; i < width; ++i) total += grads[i] = CrossEntropy::odds(outputs[i], highest);
    for (std::size_t i = 0; i < width; ++i) grads[i] = CrossEntropy::derivative(grads[i], total, i == right);
    return CrossEntropy::loss(outputs[right], highest, total);
  }
  const auto of_pair = std::holds_alternative<Logistic>(loss) ? Logistic::of_pair : SquaredError::of_pair;
  double sum = 0;
  for (std::size_t i = 0; i < width; ++i) {
    const LossAndDerivative pair = of_pair(outputs[i], target((sample * width) + i));
    sum += pair.loss;
    grads[i] = static_cast<float>(pair.derivative / static_cast<double>(width));
  }
  return static_cast<float>(sum / static_cast<double>(width));
}

// Optimizers. They use only correctly rounded operations, so that every processor gets the same bits.

/// What turns a summed gradient into its mean.
TROUPE_ANYWHERE inline double mean_scale(double weight) { return weight > 0 ? 1 / weight : 0; }

/// With PyTorch's guard against dividing by zero.
TROUPE_ANYWHERE inline double clipped_scale(double scale, double sum_of_squares, double most_norm) {
  return most_norm > 0 ? scale * std::min(1.0, most_norm / ((scale * std::sqrt(sum_of_squares)) + 1e-6)) : scale;
}

/// The check comes first, because clamping would hide an infinity.
TROUPE_ANYWHERE inline float mean_gradient(float sum, float scale, float bound, FiniteCheck& check) {
  const float mean = sum * scale;
  check.see(mean);
  return std::min(std::max(mean, -bound), bound);
}

struct Descent {
  static constexpr std::size_t slots = 0;
  float lr;
  float decay;

  TROUPE_ANYWHERE void operator()(float& w, float g, float& /*unused*/, float& /*unused*/) const {
    w -= lr * (g + (decay * w));
  }
};

struct Momentum {
  static constexpr std::size_t slots = 1;
  float lr;
  float decay;
  float momentum;
  float of_gradient;
  float of_velocity;

  TROUPE_ANYWHERE void operator()(float& w, float g, float& velocity, float& /*unused*/) const {
    g += decay * w;
    velocity = (momentum * velocity) + g;
    w -= lr * ((of_gradient * g) + (of_velocity * velocity));
  }
};

struct Adam {
  static constexpr std::size_t slots = 2;
  float lr;
  float eps;
  float decay;
  float shrink;
  float mean_rate;
  float square_keep;
  float square_rate;

  TROUPE_ANYWHERE void operator()(float& w, float g, float& mean, float& square) const {
    g += decay * w;
    mean += mean_rate * (g - mean);
    square = (square_keep * square) + (square_rate * g * g);
    w = (shrink * w) - (lr * mean / (std::sqrt(square) + eps));
  }
};

struct AdaGrad {
  static constexpr std::size_t slots = 1;
  float lr;
  float eps;
  float decay;

  TROUPE_ANYWHERE void operator()(float& w, float g, float& squares, float& /*unused*/) const {
    g += decay * w;
    squares += g * g;
    w -= lr * g / (std::sqrt(squares) + eps);
  }
};

using Step = std::variant<Descent, Momentum, Adam, AdaGrad>;

}  // namespace troupe::formula
