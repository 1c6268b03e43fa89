#include <limits>

#include "models/cuda/launch.cuh"
#include "models/cuda/sequence_kernels.hpp"

namespace troupe::gpu {
namespace {

__global__ void integers_kernel(unsigned size, const std::int64_t* from, float* to) {
  const unsigned i = thread_index();
  if (i < size) to[i] = static_cast<float>(from[i]);
}

__global__ void unary_kernel(unsigned size, formula::Unary function, const float* x, const float* grad, float* result) {
  const unsigned i = thread_index();
  if (i < size) result[i] = grad == nullptr ? function.value(x[i]) : function.derivative(x[i]) * grad[i];
}

__global__ void binary_kernel(unsigned size, formula::Binary function, const float* x, const float* y,
                              const float* grad, bool by_x, float* result) {
  const unsigned i = thread_index();
  if (i < size) result[i] = grad == nullptr ? function.value(x[i], y[i]) : function.chain(grad[i], x[i], y[i], by_x);
}

__global__ void rearrange_kernel(unsigned size, Viewed viewed, unsigned each, const float* from, float* to) {
  const unsigned i = thread_index();
  if (i < size) to[i] = from[(i / each * viewed.sample_stride) + viewed.view.place(i % each)];
}

/// A view's dimensions in two groups: those that lead to other places, and those that lead to the same one.
struct Gathering {
  graph::View targets;
  graph::View first_terms;
  graph::View terms;
  /// Of the samples that are summed, and of one sample's terms.
  std::size_t samples;
  std::size_t each;
  std::size_t sample_stride;
};

__global__ void accumulate_kernel(unsigned size, Gathering by, const float* from, float* to) {
  const unsigned i = thread_index();
  if (i >= size) return;
  const std::size_t sample = i / by.targets.count();
  const std::size_t own = i % by.targets.count();
  const float* first = from + (sample * by.each) + by.first_terms.place(own);
  const std::size_t terms = by.terms.count();
  double sum = 0;
  for (std::size_t k = 0; k < by.samples * terms; ++k) sum += first[(k / terms * by.each) + by.terms.place(k % terms)];
  to[(sample * by.sample_stride) + by.targets.place(own)] = static_cast<float>(sum);
}

__global__ void look_up_kernel(unsigned size, Indices indices, const float* table, float* rows) {
  const unsigned i = thread_index();
  if (i >= size) return;
  const std::size_t width = indices.table.width;
  const std::size_t row = indices.table.row_of(indices.all[i / width]);
  rows[i] = row == indices.table.rows
                ? std::numeric_limits<float>::quiet_NaN()
                : table[(i / width / indices.in_a_sample * indices.sample_stride) + (row * width) + (i % width)];
}

/// A thread has one column of every so many rows to itself, and adds to them in the order of the indices.
constexpr unsigned row_classes = 64;

__global__ void add_to_rows_kernel(unsigned size, Indices indices, const float* rows, float* table) {
  const unsigned thread = thread_index();
  if (thread >= size) return;
  const std::size_t width = indices.table.width;
  const std::size_t column = thread % width;
  for (std::size_t i = 0; i < indices.count; ++i) {
    const std::size_t row = indices.table.row_of(indices.all[i]);
    if (row % row_classes == thread / width && row < indices.table.rows && row != indices.table.untrained)
      table[(i / indices.in_a_sample * indices.sample_stride) + (row * width) + column] += rows[(i * width) + column];
  }
}

}  // namespace

void convert_integers(Queue queue, std::size_t size, const std::int64_t* from, float* to) {
  launch(integers_kernel, size, queue.stream, from, to);
}

void apply_unary(Queue queue, std::size_t size, formula::Unary function, const float* x, const float* grad,
                 float* result) {
  launch(unary_kernel, size, queue.stream, function, x, grad, result);
}

void apply_binary(Queue queue, std::size_t size, formula::Binary function, const float* x, const float* y,
                  const float* grad, bool by_x, float* result) {
  launch(binary_kernel, size, queue.stream, function, x, y, grad, by_x, result);
}

void rearrange(Queue queue, const Viewed& viewed, const float* from, float* to) {
  launch(rearrange_kernel, viewed.samples * viewed.view.count(), queue.stream, viewed, viewed.view.count(), from, to);
}

void accumulate(Queue queue, const Viewed& viewed, const float* from, float* to) {
  const graph::View& view = viewed.view;
  const bool sums_samples = viewed.sample_stride == 0;
  Gathering by{{.offset = view.offset}, {}, {}, sums_samples ? viewed.samples : 1, view.count(), viewed.sample_stride};
  const auto append = [](graph::View& group, std::size_t size, std::ptrdiff_t stride) {
    group.sizes.at(group.rank) = size;
    group.strides.at(group.rank++) = stride;
  };
  for (std::size_t i = 0, rest = view.count(); i < view.rank; ++i) {
    rest /= view.sizes[i];
    append(view.strides[i] == 0 ? by.terms : by.first_terms, view.sizes[i], static_cast<std::ptrdiff_t>(rest));
    if (view.strides[i] != 0) append(by.targets, view.sizes[i], view.strides[i]);
  }
  launch(accumulate_kernel, by.targets.count() * (sums_samples ? 1 : viewed.samples), queue.stream, by, from, to);
}

void look_up(Queue queue, const Indices& indices, const float* table, float* rows) {
  launch(look_up_kernel, indices.count * indices.table.width, queue.stream, indices, table, rows);
}

void add_to_rows(Queue queue, const Indices& indices, const float* rows, float* table) {
  launch(add_to_rows_kernel, std::min<std::size_t>(row_classes, indices.table.rows) * indices.table.width, queue.stream,
         indices, rows, table);
}

}  // namespace troupe::gpu
