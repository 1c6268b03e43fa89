// Each tile is one call of a primitive, on one thread. It writes floats, which the epilogue then rounds.

#include "models/cpu/onednn.hpp"

#include <map>
#include <memory>

#include "models/cpu/backend.hpp"
#include "models/cpu/onednn_versions.hpp"
#include "models/cpu/products.hpp"

// Of libgomp, which oneDNN uses. Under Clang, <omp.h> belongs to another OpenMP library.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);

namespace troupe::cpu {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;
constexpr auto f32 = memory::data_type::f32;

/// Keeps oneDNN on the calling thread. OpenMP's count is per thread, and is put back because that may be the host's.
class SingleThreaded {
 public:
  SingleThreaded() : before_(omp_get_max_threads()) { omp_set_num_threads(1); }
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded() { omp_set_num_threads(before_); }

 private:
  int before_;
};

memory::dim dim(std::size_t size) { return static_cast<memory::dim>(size); }
memory::data_type type_of(Numbers numbers) { return numbers.is_bf16 ? memory::data_type::bf16 : f32; }

/// A primitive from two operands to a result. Several threads may run it at once.
struct Primitive {
  struct Argument {
    int name;
    memory::desc layout;
  };

  Primitive(const dnnl::primitive_desc_base& chosen, std::vector<Argument> all)
      : primitive(chosen.get()), scratch(chosen.scratchpad_desc()), arguments(std::move(all)) {}

  void run(const dnnl::engine& engine, std::initializer_list<const void*> data) const {
    const SingleThreaded single;
    std::unordered_map<int, memory> bound = {
        {DNNL_ARG_SCRATCHPAD, {scratch, engine, Scratch::own().right.bytes(scratch.get_size())}}};
    for (std::size_t i = 0; i < data.size(); ++i)
      bound[arguments[i].name] = {arguments[i].layout, engine, const_cast<void*>(data.begin()[i])};
    primitive.execute(dnnl::stream(engine), bound);
  }

  dnnl::primitive primitive;
  memory::desc scratch;
  std::vector<Argument> arguments;
};

/// One kernel's primitives, by the sizes of a tile. They are made before the tiles run.
template <class Plan>
class Plans {
 public:
  using Key = std::array<std::size_t, 3>;

  /// Portions have two or three sizes, but a stream's can have any.
  void forget_if_many() {
    if (plans_.size() > 32) plans_.clear();
  }
  template <class Make>
  Plan& prepare(const Key& key, const Make& make) {
    const SingleThreaded single;
    const auto found = plans_.find(key);
    return found != plans_.end() ? found->second : plans_.emplace(key, make()).first->second;
  }
  const Plan& operator[](const Key& key) const { return plans_.at(key); }

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};

 private:
  std::map<Key, Plan> plans_;
};

/// A matrix, which a product may read as its transpose.
struct Matrix {
  Numbers numbers;
  std::size_t stride = 0;
  bool transposed = false;

  [[nodiscard]] memory::desc layout(Range rows, Range columns) const {
    return {{dim(rows.size()), dim(columns.size())},
            type_of(numbers),
            transposed ? memory::dims{1, dim(stride)} : memory::dims{dim(stride), 1}};
  }
  [[nodiscard]] void* at(Range rows, Range columns) const {
    return (numbers + (transposed ? (columns.begin * stride) + rows.begin : (rows.begin * stride) + columns.begin))
        .data;
  }
};

/// Only the sizes and the epilogue of `product` count.
void multiply_matrices(Plans<Primitive>& plans, const Product& product, Matrix left, Matrix right, Numbers result) {
  const ProductTiles tiles(product);
  const auto key_of = [](const ProductTile& tile) {
    return std::array{tile.rows.size(), tile.columns.size(), tile.depth.size()};
  };
  plans.forget_if_many();
  for (std::size_t index = 0; index < tiles.count(); ++index) {
    const ProductTile tile = tiles[index];
    plans.prepare(key_of(tile), [&] {
      const memory::desc a = left.layout(tile.rows, tile.depth);
      const memory::desc b = right.layout(tile.depth, tile.columns);
      const memory::desc sums({dim(tile.rows.size()), dim(tile.columns.size())}, f32, Tag::ab);
      return Primitive(onednn::choose<dnnl::matmul>(plans.engine, a, b, sums),
                       {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, sums}});
    });
  }
  for_each_tile(tiles.count(), [&](std::size_t index) {
    const auto [rows, columns, depth] = tiles[index];
    float* sums = Scratch::own().sums.floats(rows.size() * columns.size());
    plans[key_of(tiles[index])].run(plans.engine, {left.at(rows, depth), right.at(depth, columns), sums});
    vector_code().finish(rows.size(), columns.size(), product.epilogue.from(columns.begin), sums, columns.size(),
                         result + ((rows.begin * product.columns) + columns.begin), product.columns);
  });
}

enum class Direction : std::uint8_t { output, input, filters };

/// A convolution of so many samples, and the change between the plain filters and the layout that it prefers.
struct ConvolutionPlan {
  Primitive convolve;
  Primitive reorder;
  std::size_t filter_bytes;
  ScratchBuffer filters{};
};

ConvolutionPlan plan_convolution(const dnnl::engine& engine, const op::Filters& filters, Direction direction,
                                 std::size_t samples, memory::data_type operands) {
  const graph::Window& window = filters.window;
  const memory::dims input_shape{dim(samples), dim(window.channels), dim(window.height), dim(window.width)};
  const memory::dims output_shape{dim(samples), dim(filters.out), dim(window.out_height()), dim(window.out_width())};
  const memory::dims filter_shape{dim(filters.out), dim(window.channels), dim(window.kernel), dim(window.kernel)};
  const memory::desc input(input_shape, operands, Tag::nhwc);
  const memory::desc output(output_shape, operands, Tag::nhwc);
  const memory::desc input_sums(input_shape, f32, Tag::nhwc);
  const memory::desc output_sums(output_shape, f32, Tag::nhwc);
  const memory::desc plain(filter_shape, f32, Tag::oihw);
  const memory::desc any(filter_shape, operands, Tag::any);
  const memory::dims stride(2, dim(window.stride));
  const memory::dims padding(2, dim(window.padding));
  constexpr auto direct = dnnl::algorithm::convolution_direct;
  const auto reorder = [&](const memory::desc& from, const memory::desc& to) {
    return Primitive(dnnl::reorder::primitive_desc(engine, from, engine, to, onednn::with_own_scratch()),
                     {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  };

  const auto forward = onednn::choose<dnnl::convolution_forward>(engine, dnnl::prop_kind::forward_training, direct,
                                                                 input, any, output_sums, stride, padding, padding);
  if (direction == Direction::output) {
    const memory::desc own = forward.weights_desc();
    return {{forward, {{DNNL_ARG_SRC, input}, {DNNL_ARG_WEIGHTS, own}, {DNNL_ARG_DST, output_sums}}},
            reorder(plain, own),
            own.get_size()};
  }
  if (direction == Direction::input) {
    const auto chosen = onednn::choose_backward<dnnl::convolution_backward_data>(engine, forward, direct, input_sums,
                                                                                 any, output, stride, padding, padding);
    const memory::desc own = chosen.weights_desc();
    return {{chosen, {{DNNL_ARG_DIFF_DST, output}, {DNNL_ARG_WEIGHTS, own}, {DNNL_ARG_DIFF_SRC, input_sums}}},
            reorder(plain, own),
            own.get_size()};
  }
  const auto chosen = onednn::choose_backward<dnnl::convolution_backward_weights>(
      engine, forward, direct, input, memory::desc(filter_shape, f32, Tag::any), output, stride, padding, padding);
  const memory::desc own = chosen.diff_weights_desc();
  return {{chosen, {{DNNL_ARG_DIFF_DST, output}, {DNNL_ARG_SRC, input}, {DNNL_ARG_DIFF_WEIGHTS, own}}},
          reorder(own, plain),
          own.get_size()};
}

/// Calls `prepared(plan)` for each of the tiles' one or two sizes.
template <class Prepared>
void prepare_convolutions(Plans<ConvolutionPlan>& plans, const op::Filters& filters, Direction direction,
                          const Call& call, const Tiling& tiles, const Prepared& prepared) {
  plans.forget_if_many();
  for (const std::size_t tile : {std::size_t{0}, tiles.count() - 1}) {
    const std::size_t samples = tiles[tile].size();
    prepared(plans.prepare({samples}, [&] {
      return plan_convolution(plans.engine, filters, direction, samples, type_of(call.in[0].numbers()));
    }));
    if (tiles[tiles.count() - 1].size() == samples) break;
  }
}

Kernel convolving_kernel(const op::Filters& filters, Direction direction, const formula::Activation& activation,
                         std::size_t channels) {
  return {[=, plans = std::make_shared<Plans<ConvolutionPlan>>()](const Call& call) {
    const std::size_t in_size = call.in[0].size / call.samples;
    const std::size_t out_size = call.out[0].size / call.samples;
    const Tiling tiles(call.samples, std::min(divide_up(call.samples, enough_tiles), 8 * numbers_in_a_tile / out_size));
    prepare_convolutions(*plans, filters, direction, call, tiles, [&](ConvolutionPlan& plan) {
      plan.reorder.run(plans->engine, {call.in[1].data, plan.filters.bytes(plan.filter_bytes)});
    });
    tiles.for_each([&](Range own) {
      const ConvolutionPlan& plan = (*plans)[{own.size()}];
      float* sums = Scratch::own().sums.floats(own.size() * out_size);
      plan.convolve.run(plans->engine,
                        {(call.in[0].numbers() + (own.begin * in_size)).data, plan.filters.data(), sums});
      vector_code().finish(own.size() * out_size / channels, channels, call.epilogue(activation), sums, channels,
                           call.out[0].numbers() + (own.begin * out_size), channels);
    });
  }};
}

Kernel filter_gradient_kernel(const op::Filters& filters) {
  return {[=, plans = std::make_shared<Plans<ConvolutionPlan>>()](const Call& call) {
    const std::size_t grad_size = call.in[0].size / call.samples;
    const std::size_t in_size = call.in[1].size / call.samples;
    // Each tile writes all of the filters, so it needs many pixels.
    const Tiling tiles(call.samples,
                       std::max(divide_up(call.samples, enough_tiles), divide_up(256 * filters.out, grad_size)));
    prepare_convolutions(*plans, filters, Direction::filters, call, tiles, [](ConvolutionPlan&) {});
    const PartialSums sums(call.out[0].span(), tiles.count(), call.workspace.partial_sums);
    for_each_tile(tiles.count(), [&](std::size_t tile) {
      const Range own = tiles[tile];
      const ConvolutionPlan& plan = (*plans)[{own.size()}];
      std::byte* grads = Scratch::own().sums.bytes(plan.filter_bytes);
      plan.convolve.run(plans->engine, {(call.in[0].numbers() + (own.begin * grad_size)).data,
                                        (call.in[1].numbers() + (own.begin * in_size)).data, grads});
      plan.reorder.run(plans->engine, {grads, sums[tile]});
    });
    sums.add_up();
  }};
}

}  // namespace

Kernel onednn_kernel(const graph::Operation& operation, const Signature& values) {
  if (const auto* op = std::get_if<op::Convolution>(&operation))
    return convolving_kernel(op->filters, Direction::output, op->activation, op->filters.out);
  if (const auto* op = std::get_if<op::ConvolutionInputGradient>(&operation))
    return convolving_kernel(op->filters, Direction::input, {}, op->filters.channels());
  if (const auto* op = std::get_if<op::ConvolutionFilterGradient>(&operation))
    return filter_gradient_kernel(op->filters);
  const auto plans = std::make_shared<Plans<Primitive>>();
  const std::size_t width = values.in[0].shape.back();
  const std::size_t columns = values.out[0].shape.back();
  if (const auto* found = std::get_if<op::Product>(&operation)) {
    return {[=, op = *found](const Call& call) {
      multiply_matrices(*plans,
                        {.rows = call.in[0].size / width,
                         .columns = columns,
                         .depth = width,
                         .epilogue = call.epilogue(op.activation)},
                        {call.in[0].numbers(), width, false},
                        {call.in[1].numbers(), op.transposed ? width : columns, op.transposed}, call.out[0].numbers());
    }};
  }
  return {[=](const Call& call) {
    multiply_matrices(*plans, {width, columns, call.in[0].size / width}, {call.in[0].numbers(), width, true},
                      {call.in[1].numbers(), columns, false}, call.out[0].numbers());
  }};
}

// Without the instructions, oneDNN would emulate them, more slowly than float32.
bool has_bf16() {
  constexpr auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

}  // namespace troupe::cpu
