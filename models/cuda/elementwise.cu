#include "models/cuda/columns.cuh"

namespace troupe::gpu {
namespace {

/// Memory sets these kernels' pace, so they choose the function as they run, and are compiled once.
template <std::size_t candidate = 0, class Visit>
__device__ void with_function(std::size_t index, Visit visit) {
  if (index == candidate) return visit(std::variant_alternative_t<candidate, formula::Activation>());
  if constexpr (candidate + 1 < std::variant_size_v<formula::Activation>) with_function<candidate + 1>(index, visit);
}

template <class From, class To>
__global__ void transpose_kernel(unsigned size, unsigned rows, unsigned columns, const From* from, To* to) {
  const unsigned i = thread_index();
  if (i >= size) return;
  const unsigned within = i % (rows * columns);
  to[i] = static_cast<To>(static_cast<float>(from[i - within + (within % rows * columns) + (within / rows)]));
}

template <class From, class To>
__global__ void band_kernel(unsigned size, unsigned columns, Band from, Band to) {
  const unsigned i = thread_index();
  if (i >= size) return;
  const auto place = [&](const Band& band) { return (i / columns * band.all_columns) + band.first + (i % columns); };
  const auto value = static_cast<float>(static_cast<const From*>(from.table.data)[place(from)]);
  static_cast<To*>(to.table.data)[place(to)] = static_cast<To>(value);
}

template <class P>
__global__ void add_kernel(unsigned packets, const void* left, const void* right, void* sum) {
  const unsigned i = thread_index();
  if (i >= packets) return;
  P result = P::load(left, i);
  const P other = P::load(right, i);
  for (unsigned lane = 0; lane < P::lanes; ++lane) result.set(lane, result[lane] + other[lane]);
  result.store(sum, i);
}

template <class P>
__global__ void drop_kernel(unsigned packets, formula::Dropout dropout, const Random* of_pass, std::size_t key,
                            const void* from, void* to) {
  const unsigned i = thread_index();
  if (i >= packets) return;
  const Random random = of_pass->fork(key);
  P values = P::load(from, i);
  for (unsigned lane = 0; lane < P::lanes; ++lane)
    values.set(lane, values[lane] * dropout.factor(random, (i * P::lanes) + lane));
  values.store(to, i);
}

template <class P>
__global__ void activate_kernel(unsigned packets, unsigned columns, std::size_t function, const float* bias,
                                const void* input, void* output) {
  const unsigned i = thread_index();
  if (i >= packets) return;
  const unsigned column = i * P::lanes % columns;
  P values = P::load(input, i);
  with_function(function, [&](auto chosen) {
    for (unsigned lane = 0; lane < P::lanes; ++lane)
      values.set(lane, chosen.value(bias == nullptr ? values[lane] : values[lane] + bias[column + lane]));
  });
  values.store(output, i);
}

template <class P>
__global__ void activate_backward_kernel(unsigned packets, std::size_t function, const void* output,
                                         const void* by_output, void* by_input) {
  const unsigned i = thread_index();
  if (i >= packets) return;
  const P outputs = P::load(output, i);
  P gradient = P::load(by_output, i);
  with_function(function, [&](auto chosen) {
    for (unsigned lane = 0; lane < P::lanes; ++lane) gradient.set(lane, chosen.chain(outputs[lane], gradient[lane]));
  });
  gradient.store(by_input, i);
}

template <class P>
struct SumColumns {
  using Packet = P;
  static constexpr unsigned sum_count = 1;

  __device__ void begin(unsigned /*column*/) {}
  [[nodiscard]] __device__ P load(unsigned i) const { return P::load(input, i); }
  __device__ void use(const P& values, unsigned /*i*/, ThreadSums<P>& sums) const {
    for (unsigned lane = 0; lane < P::lanes; ++lane) sums[0][lane] += values[lane];
  }
  __device__ void finish(unsigned column, const Totals& totals) const {
    result[column] = static_cast<float>(totals[0]);
  }

  const void* input;
  float* result;
};

}  // namespace

void transpose(Queue queue, std::size_t count, Table table, Numbers from, Numbers to) {
  with_type(from, [&]<class From>(From) {
    with_type(to, [&]<class To>(To) {
      launch(transpose_kernel<From, To>, count * table.rows * table.columns, queue.stream, table.rows, table.columns,
             from.data, to.data);
    });
  });
}

void copy_band(Queue queue, Table size, Band from, Band to) {
  with_type(from.table, [&]<class From>(From) {
    with_type(to.table, [&]<class To>(To) {
      launch(band_kernel<From, To>, size.rows * size.columns, queue.stream, size.columns, from, to);
    });
  });
}

void add(Queue queue, Table table, Numbers left, Numbers right, Numbers sum) {
  with_packet(left, table.columns, [&]<class P>(P) {
    launch(add_kernel<P>, table.rows * table.columns / P::lanes, queue.stream, left.data, right.data, sum.data);
  });
}

void drop(Queue queue, std::size_t size, formula::Dropout dropout, const Random* random, std::size_t key, Numbers from,
          Numbers to) {
  with_packet(from, size, [&]<class P>(P) {
    launch(drop_kernel<P>, size / P::lanes, queue.stream, dropout, random, key, from.data, to.data);
  });
}

void activate(Queue queue, Table table, formula::Activation function, const float* bias, Numbers input,
              Numbers output) {
  with_packet(input, table.columns, [&]<class P>(P) {
    launch(activate_kernel<P>, table.rows * table.columns / P::lanes, queue.stream, table.columns, function.index(),
           bias, input.data, output.data);
  });
}

void activate_backward(Queue queue, std::size_t size, formula::Activation function, Numbers output, Numbers by_output,
                       Numbers by_input) {
  with_packet(by_output, size, [&]<class P>(P) {
    launch(activate_backward_kernel<P>, size / P::lanes, queue.stream, function.index(), output.data, by_output.data,
           by_input.data);
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes it
void sum_columns(Queue queue, Table table, Numbers input, float* sums) {
  with_packet(input, table.columns, [&]<class P>(P) { sweep(queue, table, SumColumns<P>{input.data, sums}); });
}

}  // namespace troupe::gpu
