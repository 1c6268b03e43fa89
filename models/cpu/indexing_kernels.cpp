#include <algorithm>
#include <numeric>

#include "core/check.hpp"
#include "models/cpu/kernels.hpp"

namespace troupe::cpu {
namespace {

/// A view as runs along its last dimension, or as matrices if its last two are transposed.
struct ViewRuns {
  ViewRuns(const graph::View& whole, bool takes_matrices)
      : starts(whole), length(whole.sizes[whole.rank - 1]), stride(whole.strides[whole.rank - 1]) {
    --starts.rank;
    if (takes_matrices && starts.rank > 0 && stride > 1 && starts.strides[starts.rank - 1] == 1)
      rows = starts.sizes[--starts.rank];
  }

  void copy(const float* from, float* to) const {
    if (rows > 1) return vector_code().transpose(length, rows, {from, static_cast<std::size_t>(stride)}, {to, length});
    if (stride == 1) return void(std::copy_n(from, length, to));
    if (stride == 0) return void(std::fill_n(to, length, *from));
    for (std::size_t i = 0; i < length; ++i) to[i] = from[static_cast<std::ptrdiff_t>(i) * stride];
  }

  void add_back(const float* from, float* to) const {
    if (stride == 1) return vector_code().add(length, to, from, to);
    if (stride == 0) return void(*to += static_cast<float>(std::accumulate(from, from + length, 0.0)));
    for (std::size_t i = 0; i < length; ++i) to[static_cast<std::ptrdiff_t>(i) * stride] += from[i];
  }

  graph::View starts;
  std::size_t length;
  std::ptrdiff_t stride;
  std::size_t rows = 1;
};

void clear(std::span<float> values) {
  tiles_of_numbers(values.size()).for_each([&](Range own) { std::ranges::fill(own.of(values), 0.0F); });
}

}  // namespace

Kernel kernel_for(const op::Rearrange& op, const Signature& values) {
  const auto run = [runs = ViewRuns(op.view, true), step = values.in[0].sample_stride()](const Call& call) {
    const std::size_t size = runs.length * runs.rows;
    const std::size_t count = runs.starts.count();
    tiles_of_rows(call.out[0].size / size, size).for_each([&](Range own) {
      for (std::size_t i = own.begin; i < own.end; ++i)
        runs.copy(call.in[0].as() + (i / count * step) + runs.starts.place(i % count), call.out[0].as() + (i * size));
    });
  };
  return {run, true};
}

Kernel kernel_for(const op::Accumulate& op, const Signature& /*values*/) {
  const auto run = [runs = ViewRuns(op.view, false), step = op.result.sample_stride()](const Call& call) {
    const std::size_t count = runs.starts.count();
    const auto add_samples = [&](Range samples) {
      for (std::size_t i = samples.begin * count; i < samples.end * count; ++i)
        runs.add_back(call.in[0].as() + (i * runs.length),
                      call.out[0].as() + (i / count * step) + runs.starts.place(i % count));
    };
    clear(call.out[0].span());
    const std::size_t samples = call.in[0].size / count / runs.length;
    step == 0 ? add_samples({0, samples}) : tiles_of_rows(samples, count * runs.length).for_each(add_samples);
  };
  return {run, op.result.per_sample};
}

Kernel kernel_for(const op::Lookup& op, const Signature& values) {
  const auto run = [table = op.rows, step = values.in[0].sample_stride(),
                    each = values.in[1].size()](const Call& call) {
    tiles_of_rows(call.in[1].size, table.width).for_each([&](Range own) {
      for (std::size_t i = own.begin; i < own.end; ++i) {
        const float index = call.in[1].as()[i];
        const std::size_t row = table.row_of(index);
        if (row == table.rows)
          reject("the model has rows for the tokens 0 to {}, but is given {}", table.rows - 1, index);
        std::copy_n(call.in[0].as() + (i / each * step) + (row * table.width), table.width,
                    call.out[0].as() + (i * table.width));
      }
    });
  };
  return {run, true};
}

Kernel kernel_for(const op::LookupGradient& op, const Signature& values) {
  const auto run = [table = op.rows, step = op.table.sample_stride(), each = values.in[1].size()](const Call& call) {
    clear(call.out[0].span());
    // Equal indices meet in a row, so tiles take columns.
    Tiling(table.width, std::max<std::size_t>(4 * numbers_in_a_tile / call.in[1].size, 128), most_lanes)
        .for_each([&](Range own) {
          for (std::size_t i = 0; i < call.in[1].size; ++i) {
            const std::size_t row = table.row_of(call.in[1].as()[i]);
            float* sum = call.out[0].as() + (i / each * step) + (row * table.width) + own.begin;
            if (row != table.untrained)
              vector_code().add(own.size(), sum, call.in[0].as() + (i * table.width) + own.begin, sum);
          }
        });
  };
  return {run, op.table.per_sample};
}

}  // namespace troupe::cpu
