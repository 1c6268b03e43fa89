#include "tests/graph/cases.hpp"

#include <array>
#include <cmath>

#include "tests/graph/sequence_cases.hpp"

namespace troupe::test {
namespace {

using graph::ValueId;

ValueId activated(Example& e, ValueId x, bool is_smooth = false) {
  const std::array<formula::Activation, 3> functions = {formula::Tanh(), formula::Sigmoid(), formula::Relu()};
  return e.add(op::Activation{functions.at(e.random.below(is_smooth ? 2 : 3))}, {x});
}

ValueId perhaps_activated(Example& e, ValueId x) { return e.chance(0.6F) ? activated(e, x) : x; }

ValueId multiplied(Example& e, ValueId x, std::size_t out) {
  const std::size_t depth = e.shape_of(x).back();
  const bool transposed = e.chance(0.7F);
  std::vector inputs = {x, e.parameter(transposed ? Shape{out, depth} : Shape{depth, out}, 1 / std::sqrt(depth))};
  if (e.chance(0.6F)) inputs.push_back(e.parameter({out}));
  return e.add(op::Product{transposed}, inputs);
}

graph::Window window_on(const Shape& image, std::size_t kernel, std::size_t stride, std::size_t padding) {
  return {image[0], image[1], image[2], kernel, stride, padding};
}

ValueId convolved(Example& e, ValueId x, const op::Filters& filters) {
  std::vector inputs = {x, e.parameter(filters.shape(), 1 / std::sqrt(filters.channels() * filters.window.taps()))};
  if (e.chance(0.5F)) inputs.push_back(e.parameter({filters.out}));
  return e.add(op::Convolution{filters}, inputs);
}

ValueId any_convolution(Example& e, std::size_t channels, std::size_t out, std::size_t groups) {
  e.arguments.samples = e.between(1, 4);
  const std::size_t kernel = e.between(1, 5);
  const Shape image = {channels, kernel + e.between(0, 6), kernel + e.between(0, 6)};
  return perhaps_activated(
      e, convolved(e, e.input(image), {window_on(image, kernel, e.between(1, 3), e.between(0, 3)), out, groups}));
}

/// With an input for it.
std::pair<graph::Window, ValueId> any_pooling(Example& e) {
  e.arguments.samples = e.between(1, 5);
  const std::size_t kernel = e.between(1, 4);
  const Shape image = {e.channels(), kernel + e.between(0, 8), kernel + e.between(0, 8)};
  return {window_on(image, kernel, e.between(1, 4), e.between(0, kernel / 2)), e.input(image)};
}

ValueId normalized(Example& e, ValueId x, bool training) {
  const std::size_t channels = e.graph.values[x].channels();
  const ValueId gain = e.parameter({channels});
  const ValueId bias = e.parameter({channels});
  const ValueId running = e.parameter({(2 * channels) + 1}, 1, false);
  for (double& variance : std::span(e.arguments.weights).last(channels + 1)) variance = 0.5F + e.random.uniform();
  return e.add(op::BatchNorm{{.eps = 0.01}, training, e.graph.statistics}, {x, gain, bias, running});
}

ValueId batch_norm_case(Example& e, const Shape& shape) {
  ValueId y = normalized(e, e.input(shape), e.chance(0.75F));
  if (e.chance(0.4F)) y = e.add(op::Add{}, {e.input(shape), y});
  return perhaps_activated(e, y);
}

Shape any_shape(Example& e) {
  e.arguments.samples = e.between(1, 9);
  return e.chance(0.3F) ? Shape{e.between(1, 9000)} : Shape{e.channels(), e.between(1, 6), e.between(1, 6)};
}

ValueId loss_case(Example& e) {
  const std::array<formula::Loss, 3> losses = {formula::CrossEntropy(), formula::Logistic(), formula::SquaredError()};
  const formula::Loss loss = losses.at(e.random.below(3));
  const bool takes_classes = loss.index() == 0;
  const std::size_t positions = takes_classes && e.chance(0.7F) ? e.between(2, 9) : 1;
  e.arguments.samples = e.between(1, 70 / positions);
  const std::size_t width = e.between(2, 100);
  const Layout layout = positions > 1 && e.chance(0.5F) ? Layout::channels_last : Layout::channels_first;
  std::vector inputs = {e.input(layout == Layout::channels_last ? Shape{width, positions} : Shape{positions, width})};
  inputs.push_back(
      e.whole_numbers({{takes_classes ? positions : width}, e.chance(0.5F) ? graph::Type::int64 : graph::Type::float32},
                      takes_classes ? width : 2));
  for (double& target : e.arguments.inputs.back()) target = positions > 1 && e.chance(0.2F) ? -100 : target;
  if (e.chance(0.5F)) inputs.push_back(e.whole_numbers({}, 4));
  const std::vector<ValueId> outputs = e.graph.add(op::Loss{loss, 0.5F, positions, layout}, inputs);
  e.graph.add(op::Seed{}, {outputs[1], inputs[0]});
  return outputs[0];
}

/// Something of the same height and width as `x`.
ValueId grow(Example& e, const std::vector<ValueId>& earlier, bool is_smooth) {
  const ValueId x = e.chance(0.7F) ? earlier.back() : earlier[e.random.below(earlier.size())];
  const ValueId other = earlier[e.random.below(earlier.size())];
  const Shape shape = e.shape_of(x);
  const graph::Window same = window_on(shape, 3, 1, 1);
  switch (e.random.below(11)) {
    case 0: return convolved(e, x, {same, e.chance(0.5F) ? shape[0] : e.between(1, 18)});
    case 1: return convolved(e, x, {same, shape[0], shape[0]});
    case 2: return normalized(e, x, e.chance(0.8F));
    case 3: return multiplied(e, x, shape[2]);
    case 4: return is_smooth ? e.add(op::Means{same.down(), same.across(), shape}, {x}) : e.add(op::MaxPool{same}, {x});
    case 5:
      return e.add(
          op::Dropout{0.25, "", earlier.size(), e.chance(0.5F) ? Layout::channels_first : Layout::channels_last}, {x});
    case 6: return shape[0] > 20 ? e.add(op::Reshape{shape}, {x}) : e.add(op::Concat{}, {x, other});
    case 7: {
      const ValueId tied = e.parameter({shape[2], shape[2]}, 0.5);
      return e.add(op::Product{false}, {activated(e, e.add(op::Product{}, {x, tied}), is_smooth), tied});
    }
    case 8: return activated(e, x, is_smooth);
    default: return e.shape_of(other) == shape ? e.add(op::Add{}, {x, other}) : activated(e, x, is_smooth);
  }
}

}  // namespace

std::size_t Example::channels() {
  return std::array{between(1, 7), 8 * between(1, 9), between(9, 80)}.at(random.below(3));
}

ValueId Example::input(const Shape& shape, float density) {
  for (double& number : arguments.inputs.emplace_back(element_count(shape) * arguments.samples))
    number = chance(density) ? random.normal() : 0;
  return graph.input("", {.shape = shape, .wants_gradient = true});
}

ValueId Example::whole_numbers(graph::Value value, std::size_t bound) {
  for (double& number : arguments.inputs.emplace_back(value.size() * arguments.samples))
    number = static_cast<double>(random.below(bound));
  return graph.input("", std::move(value));
}

ValueId Example::parameter(const Shape& shape, double deviation, bool trained) {
  // Tensors may begin anywhere in the flat vector, and something else may lie between them.
  arguments.weights.resize(arguments.weights.size() + random.below(3));
  const ValueId id = graph.parameter(shape, arguments.weights.size(), trained);
  for (std::size_t i = 0; i < element_count(shape); ++i)
    arguments.weights.push_back(static_cast<float>(deviation * random.normal()));
  return id;
}

const std::vector<OperationCase>& operation_cases() {
  static const std::vector<OperationCase> cases = {
      {"activation", [](Example& e) { return activated(e, e.input(any_shape(e))); }},
      {"dropout",
       [](Example& e) {
         return e.add(op::Dropout{0.25, "", 3, e.chance(0.5F) ? Layout::channels_first : Layout::channels_last},
                      {e.input(any_shape(e))});
       }},
      {"add",
       [](Example& e) {
         const Shape shape = any_shape(e);
         const ValueId x = e.input(shape);
         return e.add(op::Add{}, {x, e.chance(0.3F) ? x : e.input(shape)});
       }},
      {"concat_and_reshape",
       [](Example& e) {
         Shape shape = any_shape(e);
         std::vector<ValueId> parts(e.between(1, 4));
         for (ValueId& part : parts) {
           part = e.input(shape);
           shape[0] = e.channels();
         }
         const ValueId whole = e.add(op::Concat{}, parts);
         return e.add(op::Reshape{{e.graph.values[whole].size()}}, {whole});
       }},
      {"product",
       [](Example& e) {
         e.arguments.samples = e.between(1, e.chance(0.3F) ? 3 : 20);
         const Shape shape = e.chance(0.6F) ? Shape{e.between(1, 210)} : Shape{e.between(1, 4), e.channels()};
         return perhaps_activated(e, multiplied(e, e.input(shape), e.between(1, 140)));
       },
       24},
      {"product_in_tiles_with_zeros",
       [](Example& e) {
         e.arguments.samples = e.between(100, 310);
         const ValueId x = e.input({e.between(130, 270)}, e.chance(0.5F) ? 0.1F : 0.4F);
         return e.add(op::Activation{formula::Relu()}, {multiplied(e, x, e.between(200, 300))});
       },
       2},
      {"product_of_many_rows",
       [](Example& e) {
         e.arguments.samples = e.between(20, 30);
         return multiplied(e, e.input({e.between(60, 90), e.between(30, 40)}), e.between(30, 40));
       },
       2},
      // Every second row has a gradient of zeros, as padding does.
      {"product_with_unused_rows",
       [](Example& e) {
         const Shape used = {e.between(2, 5), e.between(64, 70)};
         const ValueId x = multiplied(e, e.input({2 * used[0], 3}), e.between(64, 70));
         const auto view = graph::View::of(used, {static_cast<std::ptrdiff_t>(2 * used[1]), 1}, used[1]);
         return e.add(op::Rearrange{view, {used}}, {multiplied(e, x, used[1])});
       },
       4},
      {"convolution", [](Example& e) { return any_convolution(e, e.channels(), e.between(1, 20), 1); }, 20},
      {"convolution_in_groups",
       [](Example& e) {
         const std::size_t groups = e.between(2, 4);
         return any_convolution(e, groups * e.between(1, 18), groups * e.between(1, 9), groups);
       }},
      {"convolution_depthwise",
       [](Example& e) {
         const std::size_t channels = e.channels() + 1;
         return any_convolution(e, channels, channels, channels);
       }},
      {"convolution_3x3",
       [](Example& e) {
         e.arguments.samples = e.between(3, 4);
         const Shape image = {e.between(16, 40), e.between(7, 11), e.between(7, 11)};
         return perhaps_activated(
             e, convolved(e, e.input(image), {window_on(image, 3, 1, e.between(0, 2)), e.between(16, 40)}));
       },
       6},
      {"convolution_in_tiles",
       [](Example& e) {
         // Many channels in, many out, or many pixels.
         const std::array<Shape, 3> sizes = {
             Shape{e.between(195, 215), 20, 6}, {18, e.between(165, 280), 6}, {17, 19, 24}};
         const Shape& size = sizes.at(e.random.below(3));
         e.arguments.samples = 3;
         const Shape image = {size[0], size[2], size[2]};
         const std::size_t kernel = e.chance(0.8F) ? 3 : 1;
         return convolved(e, e.input(image), {window_on(image, kernel, e.chance(0.7F) ? 1 : 2, kernel / 2), size[1]});
       },
       8},
      {"convolution_and_pooling",
       [](Example& e) {
         e.arguments.samples = e.between(1, 3);
         const Shape image = {e.chance(0.5F) ? 1U : 16U, e.between(6, 9), e.between(6, 9)};
         const ValueId y = convolved(e, e.input(image), {window_on(image, 3, 1, 1), 8 * e.between(2, 8)});
         return e.add(op::MaxPool{window_on(e.shape_of(y), 2, 2, 0)}, {e.add(op::Activation{formula::Relu()}, {y})});
       },
       5},
      {"convolution_and_pooling_in_tiles",
       [](Example& e) {
         e.arguments.samples = e.between(18, 22);
         const Shape image = {1, 34, 34};
         const ValueId y = convolved(e, e.input(image), {window_on(image, 2, 1, 0), e.between(21, 32)});
         return e.add(op::MaxPool{window_on(e.shape_of(y), 2, 3, 0)}, {y});
       },
       1},
      {"max_pool",
       [](Example& e) {
         auto [window, x] = any_pooling(e);
         window.ceil_mode = e.chance(0.5F);
         return e.add(op::MaxPool{window}, {e.chance(0.4F) ? e.add(op::Activation{formula::Relu()}, {x}) : x});
       },
       20},
      {"average_pool",
       [](Example& e) {
         const auto [window, x] = any_pooling(e);
         return e.add(op::Means{window.down(), window.across(), window.output(window.channels)}, {x});
       }},
      {"adaptive_means",
       [](Example& e) {
         const auto [window, x] = any_pooling(e);
         const Shape output = {window.channels, e.between(1, 5), e.between(1, 5)};
         constexpr auto adaptive = graph::Axis::Kind::adaptive;
         return e.add(op::Means{{adaptive, window.height, output[1]}, {adaptive, window.width, output[2]}, output},
                      {x});
       }},
      {"neighbour_means",
       [](Example& e) {
         e.arguments.samples = e.between(1, 9);
         const Shape rows = {e.between(2, 9), e.channels()};
         return e.add(
             op::Means{{graph::Axis::Kind::first_and_rest, rows[0], 2}, {}, {2 * rows[1]}, Layout::channels_first},
             {e.input(rows)});
       },
       5},
      {"local_response",
       [](Example& e) {
         const auto [window, x] = any_pooling(e);
         return e.add(op::LocalResponse{{window.channels, e.between(1, 6), 0.5F, 0.75F, 1}}, {x});
       },
       5},
      {"batch_norm",
       [](Example& e) {
         e.arguments.samples = e.between(4, 9);
         return batch_norm_case(
             e, e.chance(0.3F) ? Shape{e.between(1, 600)} : Shape{e.channels(), e.between(1, 6), e.between(1, 6)});
       },
       20},
      {"batch_norm_in_tiles",
       [](Example& e) {
         e.arguments.samples = 5;
         return batch_norm_case(e, {e.between(20, 40), e.between(20, 25), 20});
       },
       3},
      {"convolution_transposed",
       [](Example& e) {
         e.arguments.samples = e.between(1, 3);
         const std::size_t groups = e.between(1, 2);
         const std::size_t kernel = e.between(1, 4);
         const Shape image = {groups * e.between(1, 10), kernel + e.between(0, 5), kernel + e.between(0, 5)};
         const op::Filters filters{window_on(image, kernel, e.between(1, 3), e.between(0, kernel / 2)),
                                   groups * e.between(1, 10), groups};
         return e.add(op::ConvolutionInputGradient{filters},
                      {e.input(filters.window.output(filters.out)), e.parameter(filters.shape())});
       }},
      {"loss", loss_case, 20},
      {"unary", unary_case, 63},
      {"binary", binary_case, 44},
      {"rearrange", rearrange_case, 30},
      {"accumulate", accumulate_case, 20},
      {"concat_along_any_dimension", concat_case},
      {"lookup", lookup_case},
      {"layer_norm", layer_norm_case, 20},
      {"softmax", softmax_case},
      {"matrix_products", matrix_products_case, 16},
      {"attention", attention_case, 24},
      {"recurrence", recurrence_case, 20},
  };
  return cases;
}

ValueId build_random_graph(Example& e, bool is_smooth) {
  e.arguments.samples = e.between(3, 6);
  std::vector values = {e.input({e.between(1, 17), e.between(2, 5), e.between(2, 5)})};
  for (std::size_t left = e.between(4, 14); left > 0; --left) values.push_back(grow(e, values, is_smooth));
  return e.add(op::Concat{}, {values.back(), values[e.random.below(values.size())]});
}

}  // namespace troupe::test
