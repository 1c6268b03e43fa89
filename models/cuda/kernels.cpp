// What each operation launches on a GPU.

#include "models/cuda/kernels.hpp"

#include <limits>

#include "models/cuda/sequence_kernels.hpp"
#include "troupe/error.hpp"

namespace troupe::gpu {
namespace {

using Wanted = Convolutions::Wanted;

void clear_output(const Call& call) {
  check(cudaMemsetAsync(call.out[0].data, 0, call.out[0].size * sizeof(float), call.queue.stream),
        "to clear a gradient");
}

void run(const op::Zeros& /*op*/, const Call& call) { clear_output(call); }

void run(const op::Convert& /*op*/, const Call& call) {
  if (call.in[0].value->type == graph::Type::int64)
    return convert_integers(call.queue, call.in[0].size, call.in[0].as<std::int64_t>(), call.out[0].as());
  transpose(call.queue, 1, {1, call.in[0].size}, call.in[0], call.out[0]);
}

void run(const op::Transpose& op, const Call& call) {
  Table image{call.in[0].value->channels(), call.in[0].value->size() / call.in[0].value->channels()};
  if (op.to == Layout::channels_first) std::swap(image.rows, image.columns);
  transpose(call.queue, call.samples, image, call.in[0], call.out[0]);
}

void run(const op::Slice& op, const Call& call) {
  copy_band(call.queue, call.out[0].rows_of(op.columns.size()),
            {call.in[0], call.in[0].value->size() / op.rows, op.columns.begin}, {call.out[0], op.columns.size()});
}

void run(const op::Concat& op, const Call& call) {
  const std::size_t rows = op.rows(*call.out[0].value);
  for (std::size_t first = 0; const Operand& part : call.in) {
    const std::size_t own = part.value->size() / rows;
    copy_band(call.queue, part.rows_of(own), {part, own}, {call.out[0], call.out[0].value->size() / rows, first});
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

void run(const op::Unary& op, const Call& call) {
  apply_unary(call.queue, call.out[0].size, op.function, call.in[0].as(), nullptr, call.out[0].as());
}

void run(const op::UnaryGradient& op, const Call& call) {
  apply_unary(call.queue, call.out[0].size, op.function, call.in[1].as(), call.in[0].as(), call.out[0].as());
}

void run(const op::Binary& op, const Call& call) {
  apply_binary(call.queue, call.out[0].size, op.function, call.in[0].as(), call.in[1].as(), nullptr, true,
               call.out[0].as());
}

void run(const op::BinaryGradient& op, const Call& call) {
  apply_binary(call.queue, call.out[0].size, op.function, call.in[1].as(), call.in[2].as(), call.in[0].as(), op.by_x,
               call.out[0].as());
}

void run(const op::Rearrange& op, const Call& call) {
  rearrange(call.queue, {op.view, call.out[0].size / op.view.count(), call.in[0].value->sample_stride()},
            call.in[0].as(), call.out[0].as());
}

void run(const op::Accumulate& op, const Call& call) {
  clear_output(call);
  accumulate(call.queue, {op.view, call.in[0].size / op.view.count(), op.result.sample_stride()}, call.in[0].as(),
             call.out[0].as());
}

Indices indices_of(const op::TableRows& rows, const graph::Value& table, const Call& call) {
  return {rows, call.in[1].as(), call.in[1].size, call.in[1].value->size(), table.sample_stride()};
}

void run(const op::Lookup& op, const Call& call) {
  look_up(call.queue, indices_of(op.rows, *call.in[0].value, call), call.in[0].as(), call.out[0].as());
}

void run(const op::LookupGradient& op, const Call& call) {
  clear_output(call);
  add_to_rows(call.queue, indices_of(op.rows, op.table, call), call.in[0].as(), call.out[0].as());
}

Table rows_in(const Operand& operand) { return operand.rows_of(operand.value->shape.back()); }
float* floats_or_null(const std::vector<Operand>& all, std::size_t i) { return i < all.size() ? all[i].as() : nullptr; }

void run(const op::LayerNorm& op, const Call& call) {
  normalize_rows(call.queue, {rows_in(call.in[0]), op.centers, op.eps, call.in[0].as(), floats_or_null(call.in, 1),
                              floats_or_null(call.in, 2), call.out[1].as(), call.out[0].as()});
}

void run(const op::LayerNormGradient& op, const Call& call) {
  normalize_rows_backward(call.queue,
                          {rows_in(call.in[1]), op.centers, 0, call.in[1].as(), floats_or_null(call.in, 3), nullptr,
                           call.in[2].as(), call.out[0].as()},
                          call.in[0].as(), floats_or_null(call.out, 1), floats_or_null(call.out, 2));
}

void run(const op::Softmax& /*op*/, const Call& call) {
  softmax(call.queue, rows_in(call.in[0]), call.in[0].as(), call.out[0].as());
}

void run(const op::SoftmaxGradient& /*op*/, const Call& call) {
  softmax_backward(call.queue, rows_in(call.in[1]), call.in[0].as(), call.in[1].as(), call.out[0].as());
}

void run(const op::MatrixProducts& op, const Call& call) {
  const Shape& shape = call.out[0].value->shape;
  multiply_each(call.queue, call.out[0].size / shape[1] / shape[2], {shape[1], shape[2]},
                call.in[0].value->shape[op.transposes_x ? 1 : 2], {call.in[0].as(), op.transposes_x},
                {call.in[1].as(), op.transposes_y}, call.out[0].as());
}

std::array<float*, 3> each_part(const op::Attending& op, const std::vector<Operand>& operands) {
  using enum graph::Heads::Part;
  return {operands[op.input_of(query)].as(), operands[op.input_of(key)].as(), operands[op.input_of(value)].as()};
}

AttentionPass attention_pass(const op::Attending& op, const Call& call, std::size_t inputs,
                             std::span<const Operand> made) {
  const bool has_mask = inputs > op.sources();
  const auto [queries, keys, values] = each_part(op, call.in);
  return {op.heads,
          call.samples,
          {queries, keys, values},
          has_mask ? call.in[op.sources()].as() : nullptr,
          has_mask ? call.in[op.sources()].value->sample_stride() : 0,
          op.dropout.with(call.hyperparameters),
          op.dropout.key ? call.random : nullptr,
          op.dropout.key.value_or(0),
          made[0].as(),
          made[1].as()};
}

void run(const op::Attention& op, const Call& call) {
  attend(call.queue, attention_pass(op, call, call.in.size(), call.out));
}

void run(const op::AttentionGradient& op, const Call& call) {
  AttentionPass pass = attention_pass(op, call, call.in.size() - 3, std::span(call.in).last(3));
  pass.grad = call.in.back().as();
  pass.source_grads = each_part(op, call.out);
  attend_backward(call.queue, pass);
}

/// Room for a step's `from_state` and `hidden`.
Memory room_for_cells(formula::CellStep& step, const Call& call) {
  const std::size_t gates = aligned(call.context.most_samples() * step.cell.gates() * sizeof(float));
  Memory room = call.context.pool().take(2 * gates);
  step.from_state = as<float>(room);
  step.hidden = as<float>(room, gates);
  return room;
}

void run(const op::Recurrence& op, const Call& call) {
  const formula::Cell cell = op.cell;
  formula::CellStep step{cell,
                         call.in[4].value->size(),
                         0,
                         call.in[0].as(),
                         call.out[0].as(),
                         call.out[2].as(),
                         call.out[3].as(),
                         call.in[4].as(),
                         nullptr,
                         call.out[1].as()};
  const Memory room = room_for_cells(step, call);
  copy(step.state, call.in[3].data, call.in[3].size * sizeof(float), call.queue.stream);
  copy_band(call.queue, {call.samples, cell.width}, {call.in[3], cell.state()}, {{step.hidden}, cell.width});
  const Table gates{call.samples, cell.gates()};
  for (std::size_t i = 0; i < step.length; ++i) {
    step.position = op.reverses ? step.length - 1 - i : i;
    call.context.products().multiply(gates, cell.width, {{step.hidden}}, {call.in[1], true}, {step.from_state});
    activate(call.queue, gates, {}, call.in[2].as(), {step.from_state}, {step.from_state});
    step_cells(call.queue, call.samples, step, false);
  }
}

void run(const op::RecurrenceGradient& op, const Call& call) {
  const formula::Cell cell = op.cell;
  formula::CellStep step{cell,
                         call.in[5].value->size(),
                         0,
                         call.out[0].as(),
                         call.in[0].as(),
                         call.in[2].as(),
                         call.in[3].as(),
                         call.in[5].as(),
                         call.out[1].as(),
                         call.out[2].as()};
  const Memory room = room_for_cells(step, call);
  copy(step.state, call.in[1].data, call.in[1].size * sizeof(float), call.queue.stream);
  check(cudaMemsetAsync(step.hidden, 0, call.samples * cell.width * sizeof(float), call.queue.stream),
        "to clear a gradient");
  for (std::size_t i = step.length; i-- > 0;) {
    step.position = op.reverses ? step.length - 1 - i : i;
    step_cells(call.queue, call.samples, step, true);
    call.context.products().multiply({call.samples, cell.width}, cell.gates(), {{step.from_state}}, {call.in[4]},
                                     {step.hidden});
  }
  finish_cells_backward(call.queue, call.samples, step);
}

void run(const op::Loss& op, const Call& call) {
  const bool has_integers = call.in[1].value->type == graph::Type::int64;
  apply_loss(call.queue, op.formula,
             {.table = call.in[0].rows_of(call.in[0].value->size() / op.positions),
              .positions = op.positions,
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
