// Layer norms, softmaxes and recurrent layers.

#include "models/cpu/kernels.hpp"
#include "models/cpu/products.hpp"

namespace troupe::cpu {
namespace {

/// Calls `body(offset)` for each row of the first output.
template <class Body>
Kernel for_each_row(std::size_t width, Body body) {
  const auto run = [=](const Call& call) {
    tiles_of_rows(call.out[0].size / width, 4 * width).for_each([&](Range own) {
      for (std::size_t row = own.begin; row < own.end; ++row) body(call, row * width);
    });
  };
  return {run, true};
}

void step_all_cells(const formula::CellStep& step, std::size_t samples, bool is_backward) {
  tiles_of_rows(samples, 2 * step.cell.gates()).for_each([&](Range own) {
    vector_code().step_cells(step, own, is_backward);
  });
}

}  // namespace

Kernel kernel_for(const op::LayerNorm& op, const Signature& values) {
  const auto run = [op, width = values.in[0].shape.back()](const Call& call) {
    tiles_of_rows(call.in[0].size / width, 4 * width).for_each([&](Range own) {
      vector_code().normalize_rows({own.size(), width, op.centers, op.eps, call.in[0].as() + (own.begin * width),
                                    call.in.size() > 1 ? call.in[1].as() : nullptr,
                                    call.in.size() > 2 ? call.in[2].as() : nullptr, call.out[1].as() + (2 * own.begin),
                                    call.out[0].as() + (own.begin * width)});
    });
  };
  return {run, true};
}

Kernel kernel_for(const op::LayerNormGradient& op, const Signature& values) {
  return {[op, width = values.in[1].shape.back()](const Call& call) {
    const Tiling tiles(call.in[0].size / width, std::max<std::size_t>(numbers_in_a_tile / width, 32));
    const std::span total(call.workspace.filters.floats(2 * width), 2 * width);
    const PartialSums sums(total, tiles.count(), call.workspace.partial_sums);
    for_each_tile(tiles.count(), [&](std::size_t tile) {
      const std::size_t first = tiles[tile].begin;
      vector_code().normalize_rows_backward(
          {tiles[tile].size(), width, op.centers, 0, call.in[1].as() + (first * width),
           call.in.size() > 3 ? call.in[3].as() : nullptr, nullptr, call.in[2].as() + (2 * first),
           call.out[0].as() + (first * width)},
          call.in[0].as() + (first * width), sums[tile]);
    });
    sums.add_up();
    for (std::size_t i = 1; i < call.out.size(); ++i) std::copy_n(&total[(i - 1) * width], width, call.out[i].as());
  }};
}

Kernel kernel_for(const op::Softmax& /*op*/, const Signature& values) {
  const std::size_t width = values.in[0].shape.back();
  return for_each_row(width, [width](const Call& call, std::size_t first) {
    float* row = call.out[0].as() + first;
    const SoftmaxTotals odds = vector_code().exponentiate(width, call.in[0].as() + first, row);
    vector_code().apply_unary({formula::Unary::Kind::affine, 1 / odds.total}, width, row, nullptr, row);
  });
}

Kernel kernel_for(const op::SoftmaxGradient& /*op*/, const Signature& values) {
  const std::size_t width = values.in[1].shape.back();
  return for_each_row(width, [width](const Call& call, std::size_t first) {
    vector_code().softmax_backward(width, call.in[0].as() + first, call.in[1].as() + first, call.out[0].as() + first);
  });
}

Kernel kernel_for(const op::Recurrence& op, const Signature& values) {
  const auto run = [op, length = values.in[4].size()](const Call& call) {
    const formula::Cell cell = op.cell;
    formula::CellStep step{.cell = cell,
                           .length = length,
                           .from_input = call.in[0].as(),
                           .output = call.out[0].as(),
                           .previous = call.out[2].as(),
                           .saved = call.out[3].as(),
                           .is_active = call.in[4].as(),
                           .state = call.out[1].as(),
                           .from_state = call.workspace.transformed.floats(call.samples * cell.gates()),
                           .hidden = call.workspace.partial_sums.floats(call.samples * cell.width)};
    std::ranges::copy(call.in[3].span(), step.state);
    const Factor weights =
        packed({{call.in[1].as(), cell.width}, true}, cell.width, cell.gates(), call.workspace.filters);
    for (std::size_t i = 0; i < length; ++i) {
      step.position = op.reverses ? length - 1 - i : i;
      multiply({call.samples,
                cell.gates(),
                cell.width,
                {{step.state, cell.state()}},
                weights,
                {step.from_state, cell.gates()},
                {call.in[2].as()}});
      step_all_cells(step, call.samples, false);
    }
  };
  return {run, true};
}

Kernel kernel_for(const op::RecurrenceGradient& op, const Signature& values) {
  const auto run = [op, length = values.in[5].size()](const Call& call) {
    const formula::Cell cell = op.cell;
    formula::CellStep step{.cell = cell,
                           .length = length,
                           .from_input = call.out[0].as(),
                           .output = call.in[0].as(),
                           .previous = call.in[2].as(),
                           .saved = call.in[3].as(),
                           .is_active = call.in[5].as(),
                           .state_gate_grads = call.out[1].as(),
                           .state = call.out[2].as(),
                           .from_state = call.workspace.transformed.floats(call.samples * cell.gates()),
                           .hidden = call.workspace.partial_sums.floats(call.samples * cell.width)};
    std::ranges::copy(call.in[1].span(), step.state);
    std::fill_n(step.hidden, call.samples * cell.width, 0.0F);
    const Factor weights = packed({{call.in[4].as(), cell.width}}, cell.gates(), cell.width, call.workspace.filters);
    for (std::size_t i = length; i-- > 0;) {
      step.position = op.reverses ? length - 1 - i : i;
      step_all_cells(step, call.samples, true);
      multiply({call.samples,
                cell.width,
                cell.gates(),
                {{step.from_state, cell.gates()}},
                weights,
                {step.hidden, cell.width}});
    }
    for (std::size_t sample = 0; sample < call.samples; ++sample) {
      float* first = step.state + (sample * cell.state());
      vector_code().add(cell.width, first, step.hidden + (sample * cell.width), first);
    }
  };
  return {run, true};
}

}  // namespace troupe::cpu
