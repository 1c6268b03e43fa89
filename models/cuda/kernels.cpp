// What each operation launches on a GPU.

#include "models/cuda/kernels.hpp"

#include <limits>

#include "troupe/error.hpp"

namespace troupe::gpu {
namespace {

using Wanted = Convolutions::Wanted;

void run(const op::Zeros& /*op*/, const Call& call) {
  check(cudaMemsetAsync(call.out[0].data, 0, call.out[0].size * sizeof(float), call.queue.stream),
        "to clear a gradient");
}

void run(const op::Convert& /*op*/, const Call& call) {
  transpose(call.queue, 1, {1, call.in[0].size}, call.in[0], call.out[0]);
}

void run(const op::Transpose& op, const Call& call) {
  Table image{call.in[0].value->channels(), call.in[0].value->size() / call.in[0].value->channels()};
  if (op.to == Layout::channels_first) std::swap(image.rows, image.columns);
  transpose(call.queue, call.samples, image, call.in[0], call.out[0]);
}

void run(const op::Slice& op, const Call& call) {
  copy_band(call.queue, call.out[0].rows_of(op.channels.size()),
            {call.in[0], call.in[0].value->channels(), op.channels.begin}, {call.out[0], op.channels.size()});
}

void run(const op::Concat& /*op*/, const Call& call) {
  for (std::size_t first = 0; const Operand& part : call.in) {
    const std::size_t own = part.value->channels();
    copy_band(call.queue, part.rows_of(own), {part, own}, {call.out[0], call.out[0].value->channels(), first});
    first += own;
  }
}

void run(const op::Add& /*op*/, const Call& call) {
  // A part of the flat gradient may begin anywhere, so it is taken a number at a time.
  add(call.queue, call.out[0].rows_of(call.out[0].value->per_sample ? call.out[0].size : 1), call.in[0], call.in[1],
      call.out[0]);
}

void run(const op::Activation& op, const Call& call) {
  activate(call.queue, {1, call.in[0].size}, op.function, nullptr, call.in[0], call.out[0]);
}

void run(const op::ActivationGradient& op, const Call& call) {
  activate_backward(call.queue, call.in[0].size, op.function, call.in[1], call.in[0], call.out[0]);
}

void run(const op::Dropout& op, const Call& call) {
  drop(call.queue, call.in[0].size, op.with(call.hyperparameters), call.random, op.key.value(), call.in[0],
       call.out[0]);
}

void run(const op::ColumnSums& op, const Call& call) {
  sum_columns(call.queue, call.in[0].rows_of(op.columns), call.in[0], call.out[0].as());
}

void run(const op::OuterProducts& /*op*/, const Call& call) {
  const Shape& shape = call.out[0].value->shape;
  call.context.products().multiply({shape[0], shape[1]}, call.in[0].size / shape[0], {call.in[0], true}, {call.in[1]},
                                   call.out[0]);
}

void add_bias_and_activate(const formula::Activation& function, std::size_t columns, const Call& call) {
  const float* bias = call.in.size() > 2 ? call.in[2].as() : nullptr;
  if (bias == nullptr && std::holds_alternative<formula::Identity>(function)) return;
  activate(call.queue, call.out[0].rows_of(columns), function, bias, call.out[0], call.out[0]);
}

void run(const op::Product& op, const Call& call) {
  const std::size_t columns = call.out[0].value->shape.back();
  call.context.products().multiply(call.out[0].rows_of(columns), call.in[0].value->shape.back(), {call.in[0]},
                                   {call.in[1], op.transposed}, call.out[0]);
  add_bias_and_activate(op.activation, columns, call);
}

/// Filters as cuDNN has them: channels-last, and of the images' type.
struct CudnnFilters {
  CudnnFilters(const op::Filters& filters, const Call& call)
      : is_bf16(Numbers(call.in[0]).is_bf16),
        memory(call.context.pool().take(element_count(filters.shape()) * (is_bf16 ? 2 : 4))) {}

  [[nodiscard]] Numbers numbers() const { return {memory.get(), is_bf16}; }

  bool is_bf16;
  Memory memory;
};

void convolve(Wanted wanted, const op::Filters& filters, Numbers input, Numbers output, const Call& call) {
  const CudnnFilters own(filters, call);
  const std::size_t taps = filters.window.taps();
  if (wanted != Wanted::filters)
    transpose(call.queue, filters.out, {filters.channels(), taps}, call.in[1], own.numbers());
  call.context.convolutions().run(wanted, filters, call.samples, {input, own.numbers(), output}, call.context.pool());
  if (wanted == Wanted::filters)
    transpose(call.queue, filters.out, {taps, filters.channels()}, own.numbers(), call.out[0]);
}

void run(const op::Convolution& op, const Call& call) {
  convolve(Wanted::output, op.filters, call.in[0], call.out[0], call);
  add_bias_and_activate(op.activation, op.filters.out, call);
}

void run(const op::ConvolutionInputGradient& op, const Call& call) {
  convolve(Wanted::input, op.filters, call.out[0], call.in[0], call);
}

void run(const op::ConvolutionFilterGradient& op, const Call& call) {
  convolve(Wanted::filters, op.filters, call.in[1], call.in[0], call);
}

void run(const op::MaxPool& op, const Call& call) {
  take_maxima(call.queue, {call.samples, op.window.down(), op.window.across(), op.window.channels},
              op.relu ? 0 : -std::numeric_limits<float>::infinity(), call.in[0], call.out[0],
              call.out[1].as<std::int32_t>());
}

void run(const op::MaxPoolGradient& op, const Call& call) {
  route_to_winners(call.queue, {call.samples, op.window.down(), op.window.across(), op.window.channels}, call.in[0],
                   call.in[1].as<std::int32_t>(), call.out[0]);
}

void run(const op::Means& op, const Call& call) {
  take_means(call.queue, {call.samples, op.down, op.across, op.channels()}, op.transposed, call.in[0], call.out[0]);
}

void run(const op::LocalResponse& op, const Call& call) {
  respond(call.queue, call.in[0].size, op.formula, call.in[0], call.out[0]);
}

void run(const op::LocalResponseGradient& op, const Call& call) {
  respond_backward(call.queue, call.in[0].size, op.formula, call.in[1], call.in[2], call.in[0], call.out[0]);
}

void run(const op::BatchNorm& op, const Call& call) {
  normalize(call.queue, {call.in[0].rows_of(call.in[0].value->channels()), call.in[0], call.out[1].as(), op.relu},
            {op.options.eps, call.in[1].as(), call.in[2].as(), call.in[3].as(),
             op.training ? call.out[2].as<double>() : nullptr},
            call.in.size() > 4 ? call.in[4] : Numbers{}, call.out[0]);
}

void run(const op::BatchNormGradient& op, const Call& call) {
  const std::size_t channels = call.in[0].value->channels();
  const Memory terms = call.context.pool().take(2 * channels * sizeof(float));
  normalize_backward(call.queue, {call.in[0].rows_of(channels), call.in[1], call.in[2].as(), op.relu},
                     {op.training, call.in[0], call.out[0], call.out[1].as(), call.out[2].as(), as<float>(terms)});
}

void run(const op::Loss& op, const Call& call) {
  const bool has_integers = call.in[1].value->type == graph::Type::int64;
  apply_loss(call.queue, op.formula,
             {.table = {call.samples, call.in[0].value->size()},
              .outputs = call.in[0].as(),
              .dense_targets = has_integers ? nullptr : call.in[1].as(),
              .integer_targets = has_integers ? call.in[1].as<std::int64_t>() : nullptr,
              .weights = call.in.size() > 2 ? call.in[2].as() : nullptr,
              .scale = op.weight,
              .gradient = call.out[1].as(),
              .losses = call.out[0].as<double>()});
}

template <class Op>
constexpr bool is_of_the_host =
    std::is_same_v<Op, op::HostLayer> || std::is_same_v<Op, op::HostLayerGradient> || std::is_same_v<Op, op::HostLoss>;

}  // namespace

void launch_node(const graph::Operation& operation, const Call& call) {
  const auto launch = [&]<class Op>(const Op& op) {
    if constexpr (graph::has_kernels<Op> && !is_of_the_host<Op>) return run(op, call);
    throw Error("the graph has an operation that a GPU cannot run");
  };
  std::visit(launch, operation);
}

}  // namespace troupe::gpu
