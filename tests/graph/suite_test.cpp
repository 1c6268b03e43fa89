// Every operation of every device against the reference, and its gradient against the reference's finite differences.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/graph/cases.hpp"
#include "tests/graph/devices.hpp"
#include "troupe/error.hpp"

namespace troupe::test {
namespace {

struct Outcome {
  /// The output, and then the gradients of the inputs that want one.
  std::vector<std::vector<double>> results;
  std::vector<double> gradient;
  std::vector<double> statistics;
};

double length_of(std::span<const double> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

/// As a share of the expected length. It is NaN if any number is.
double relative_error(std::vector<double> found, std::span<const double> expected) {
  if (found.size() != expected.size()) return NAN;
  std::ranges::transform(found, expected, found.begin(), std::minus());
  return length_of(found) / (length_of(expected) + 1e-9);
}

template <class Number>
std::shared_ptr<void> upload_as(DeviceUnderTest& device, const std::vector<double>& values) {
  const std::vector<Number> numbers(values.begin(), values.end());
  return device.upload(std::as_bytes(std::span(numbers)));
}

template <class Number>
std::vector<double> download_as(DeviceUnderTest& device, const void* from, std::size_t count) {
  std::vector<Number> numbers(count);
  device.download(from, std::as_writable_bytes(std::span(numbers)));
  return {numbers.begin(), numbers.end()};
}

Outcome run_on(DeviceUnderTest& device, const Example& example, bool optimizes = true) {
  const Arguments& arguments = example.arguments;
  const graph::Graph lowered =
      graph::lower(example.graph,
                   {.differentiates = true, .bf16 = device.bf16(), .chains = device.chains(), .optimizes = optimizes});
  std::vector<std::shared_ptr<void>> held(lowered.inputs.size());
  std::vector<const void*> inputs(held.size());
  for (const graph::Value& value : example.graph.values) {
    if (value.place != graph::Place::input) continue;
    const auto upload = value.type == graph::Type::int64 ? upload_as<std::int64_t> : upload_as<float>;
    inputs[value.offset] = (held[value.offset] = upload(device, arguments.inputs[value.offset])).get();
  }
  const auto weights = upload_as<float>(device, arguments.weights);
  const auto gradient = upload_as<float>(device, std::vector<double>(lowered.weights, NAN));
  const auto statistics = upload_as<double>(device, std::vector<double>(lowered.statistics));
  const auto random = device.upload(std::as_bytes(std::span(&arguments.random, 1)));

  const std::unique_ptr<graph::Executable> executable = device.compile(lowered);
  const Batch no_batch;
  // First on fewer samples, in case a run leaves something behind or its buffers do not grow.
  for (const Range samples : {Range{0, 1}, Range{0, arguments.samples}}) {
    executable->run({{.weights = {}, .batch = no_batch},
                     {&samples, 1},
                     static_cast<const Random*>(random.get()),
                     inputs,
                     static_cast<const float*>(weights.get()),
                     static_cast<float*>(gradient.get()),
                     static_cast<double*>(statistics.get())});
  }
  Outcome outcome{{},
                  download_as<float>(device, gradient.get(), lowered.weights),
                  download_as<double>(device, statistics.get(), lowered.statistics)};
  for (std::size_t i = 0; i < lowered.results.size(); ++i) {
    const graph::Value& value = lowered.values[lowered.results[i]];
    const auto download = value.type == graph::Type::float64 ? download_as<double> : download_as<float>;
    outcome.results.push_back(download(device, executable->result(i), value.size() * arguments.samples));
  }
  return outcome;
}

/// Makes the output the graph's result, and returns the random gradient that its backward pass begins with. That is
/// zero where the gradient is within `margin` of a jump, which rounding could cross.
std::vector<double> seed(Example& example, graph::ValueId output, const Exact& exact, double margin) {
  example.graph.results = {output};
  // A loss has begun it already.
  if (example.graph.nodes.back().is<op::Seed>()) return std::vector<double>(exact.values.size(), 1);
  const graph::ValueId grad = example.input(example.shape_of(output));
  example.graph.values[grad].wants_gradient = false;
  example.graph.add(op::Seed{}, {grad, output});
  for (std::size_t i = 0; i < exact.margins.size(); ++i)
    example.arguments.inputs.back()[i] *= exact.margins[i] < margin ? 0 : 1;
  return example.arguments.inputs.back();
}

struct Tolerances {
  double output;
  double gradient;
  double margin;
};

void expect_as_the_reference(DeviceUnderTest& device, Example& example, graph::ValueId output, Tolerances tolerances) {
  const std::vector<Exact> exact = evaluate(example.graph, example.arguments);
  const std::vector<double> grad = seed(example, output, exact[output], tolerances.margin);
  const Outcome found = run_on(device, example);
  EXPECT_LT(relative_error(found.results[0], exact[output].values), tolerances.output);

  const auto loss_of = [&](const std::vector<Exact>& all) {
    return std::inner_product(grad.begin(), grad.end(), all[output].values.begin(), 0.0);
  };
  // Along a random direction, any wrong number shows. A gradient that should vanish is held to a share of the gradient.
  const auto expect_grads = [&](std::span<double> variables, std::span<const double> gradient) {
    constexpr double nudge = 1e-8;
    const std::vector<double> before(variables.begin(), variables.end());
    double expected = 0;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      const double direction = example.chance(0.5F) ? 1 : -1;
      variables[i] += nudge * direction;
      expected += gradient[i] * direction;
    }
    const double change = (loss_of(evaluate(example.graph, example.arguments)) - loss_of(exact)) / nudge;
    std::ranges::copy(before, variables.begin());
    EXPECT_NEAR(change, expected, tolerances.gradient * (length_of(gradient) + (0.1 * length_of(grad)) + 1e-6));
  };
  std::vector<double> of_the_rest = found.gradient;
  for (std::size_t id = 0, next = 1; id < exact.size(); ++id) {
    SCOPED_TRACE(testing::Message() << "value " << id);
    const graph::Value& value = example.graph.values[id];
    const Range own{value.offset, value.offset + value.size()};
    if (value.place == graph::Place::statistics && own.end <= found.statistics.size()) {
      const std::span sums = own.of(std::span(found.statistics));
      EXPECT_LT(relative_error({sums.begin(), sums.end()}, exact[id].values), tolerances.output);
    }
    if (!value.wants_gradient) continue;
    if (value.place == graph::Place::input) {
      expect_grads(example.arguments.inputs[value.offset], found.results.at(next++));
    } else {
      expect_grads(own.of(std::span(example.arguments.weights)), own.of(std::span(found.gradient)));
      std::ranges::fill(own.of(std::span(of_the_rest)), 0.0);
    }
  }
  EXPECT_EQ(length_of(of_the_rest), 0);
}

class OnADevice : public testing::Test {
 protected:
  void open(const DeviceChoice& choice) {
    device = choice.open();
    if (!device) GTEST_SKIP() << "this machine lacks the device";
  }

  std::unique_ptr<DeviceUnderTest> device;
};

class EveryOperation : public OnADevice, public testing::WithParamInterface<std::tuple<DeviceChoice, OperationCase>> {
  void SetUp() override { open(std::get<0>(GetParam())); }
};

TEST_P(EveryOperation, IsAsTheReference) {
  const OperationCase& operation = std::get<1>(GetParam());
  // bf16 has 8 significant bits, so each rounding is off by up to 0.4%.
  const Tolerances tolerances = device->bf16() != nullptr ? Tolerances{0.01, 0.04, 0.1} : Tolerances{5e-6, 5e-5, 1e-4};
  for (int trial = 0; trial < operation.trials && !HasFailure(); ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    Example example(trial);
    const graph::ValueId output = operation.build(example);
    expect_as_the_reference(*device, example, output, tolerances);
  }
}

INSTANTIATE_TEST_SUITE_P(Graph, EveryOperation,
                         testing::Combine(testing::ValuesIn(devices_under_test()),
                                          testing::ValuesIn(operation_cases())),
                         [](const auto& each) {
                           return std::get<0>(each.param).name + "_" + std::get<1>(each.param).name;
                         });

class RandomGraphs : public OnADevice, public testing::WithParamInterface<DeviceChoice> {
  void SetUp() override { open(GetParam()); }
};

TEST_P(RandomGraphs, AreAsTheReference) {
  const Tolerances tolerances = device->bf16() != nullptr ? Tolerances{0.02, 0.15, 0} : Tolerances{1e-5, 2e-4, 0};
  for (int trial = 0; trial < 25 && !HasFailure(); ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    Example example(trial);
    const graph::ValueId output = build_random_graph(example, true);
    expect_as_the_reference(*device, example, output, tolerances);
  }
}

TEST_P(RandomGraphs, GiveTheSameWithThePassesOnAndOff) {
  // Fused nodes round less often, so in bf16 a ReLU or a pooling could choose otherwise.
  const bool rounds = device->bf16() != nullptr;
  for (int trial = 0; trial < 100 && !HasFailure(); ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    Example example(1000 + trial);
    seed(example, build_random_graph(example, rounds), {}, 0);
    const Outcome on = run_on(*device, example, true);
    const Outcome off = run_on(*device, example, false);
    const double tolerance = rounds ? 0.04 : 1e-5;
    for (std::size_t i = 0; i < on.results.size(); ++i)
      EXPECT_LT(relative_error(on.results[i], off.results.at(i)), tolerance);
    EXPECT_LT(relative_error(on.gradient, off.gradient), tolerance);
    EXPECT_LT(relative_error(on.statistics, off.statistics), tolerance);
  }
}

TEST_P(RandomGraphs, PassANanOn) {
  for (const OperationCase& operation : operation_cases()) {
    Example example(1);
    const graph::ValueId output = operation.build(example);
    std::ranges::fill(example.arguments.inputs[0], NAN);
    seed(example, output, {}, 0);
    EXPECT_TRUE(std::isnan(length_of(run_on(*device, example).results[0]))) << operation.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Graph, RandomGraphs, testing::ValuesIn(devices_under_test()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace troupe::test
