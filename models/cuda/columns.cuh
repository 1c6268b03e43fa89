#pragma once

// One pass over a table, in which each thread keeps to a packet of columns. What it does is a `Work`, which has:
//
//   Packet, sum_count     the packet's type, and how many sums it takes of each column: 0, 1 or 2
//   begin(column)         fetches what it needs of the packet's columns, from the first on
//   load(index)           fetches a packet's operands
//   use(operands, index, sums)
//   finish(column, sums)  gets a column's totals, if there are sums

#include <bit>

#include "models/cuda/launch.cuh"

namespace troupe::gpu {

/// A float holds many bf16 numbers' sum well enough, and each thread's share is small.
template <class P>
using ThreadSum = std::conditional_t<std::is_same_v<typename P::Number, float>, double, float>;

template <class P>
using ThreadSums = std::array<std::array<ThreadSum<P>, P::lanes>, 2>;

using Totals = std::array<double, 2>;

template <class Work>
__device__ void sum_over_block(const Work& work, const ThreadSums<typename Work::Packet>& sums, unsigned columns,
                               Totals* partial) {
  using P = Work::Packet;
  __shared__ std::array<std::array<ThreadSum<P>, block_threads * P::lanes>, Work::sum_count> shared;
  const unsigned thread = (threadIdx.y * blockDim.x) + threadIdx.x;
  for (unsigned k = 0; k < Work::sum_count; ++k) {
    for (unsigned lane = 0; lane < P::lanes; ++lane) shared[k][(thread * P::lanes) + lane] = sums[k][lane];
  }
  __syncthreads();
  const unsigned width = blockDim.x * P::lanes;
  const unsigned column = (blockIdx.x * width) + thread;
  if (thread >= width || column >= columns) return;
  Totals totals{};
  for (unsigned row = 0; row < blockDim.y; ++row) {
    for (unsigned k = 0; k < Work::sum_count; ++k) totals[k] += shared[k][(row * width) + thread];
  }
  if (gridDim.y == 1) return work.finish(column, totals);
  partial[(blockIdx.y * columns) + column] = totals;
}

template <class Work>
__global__ __launch_bounds__(block_threads) void sweep_kernel(Work work, unsigned rows, unsigned packets,
                                                              Totals* partial) {
  // Memory is kept busy only if a thread asks for several rows before it waits for the first.
  constexpr unsigned in_flight = 4;
  using P = Work::Packet;
  const unsigned packet = thread_index();
  const unsigned stride = gridDim.y * blockDim.y;
  ThreadSums<P> sums{};
  if (packet < packets) {
    work.begin(packet * P::lanes);
    unsigned row = (blockIdx.y * blockDim.y) + threadIdx.y;
    for (; row + ((in_flight - 1) * stride) < rows; row += in_flight * stride) {
      std::array<decltype(work.load(0)), in_flight> operands{};
#pragma unroll
      for (unsigned i = 0; i < in_flight; ++i) operands[i] = work.load(((row + (i * stride)) * packets) + packet);
#pragma unroll
      for (unsigned i = 0; i < in_flight; ++i) work.use(operands[i], ((row + (i * stride)) * packets) + packet, sums);
    }
    for (; row < rows; row += stride) work.use(work.load((row * packets) + packet), (row * packets) + packet, sums);
  }
  if constexpr (Work::sum_count > 0) sum_over_block(work, sums, packets * P::lanes, partial);
}

constexpr unsigned finishing_columns = 4;
constexpr unsigned finishing_rows = 64;

template <class Work>
__global__ void finish_kernel(Work work, unsigned rows, unsigned columns, const Totals* partial) {
  __shared__ std::array<std::array<Totals, finishing_columns>, finishing_rows> shared;
  const auto add_to = [](Totals& sum, const Totals& part) { sum = {sum[0] + part[0], sum[1] + part[1]}; };
  const unsigned column = thread_index();
  Totals own{};
  for (unsigned row = threadIdx.y; row < rows && column < columns; row += finishing_rows)
    add_to(own, partial[(row * columns) + column]);
  for (unsigned half = finishing_rows / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) shared[threadIdx.y][threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.y < half) add_to(own, shared[threadIdx.y + half][threadIdx.x]);
  }
  if (threadIdx.y == 0 && column < columns) work.finish(column, own);
}

template <class Work>
void sweep(Queue queue, Table table, const Work& work) {
  constexpr std::size_t most_blocks = Work::sum_count > 0 ? 1024 : 8192;
  static_assert(Work::sum_count == 0 || most_blocks * block_threads * sizeof(Totals) <= Queue::scratch_bytes);
  const std::size_t packets = table.columns / Work::Packet::lanes;
  // A short table is cut into narrow strips, which gives more blocks without a second kernel.
  const auto width = static_cast<unsigned>(std::min<std::size_t>(std::bit_ceil(packets), table.rows <= 1024 ? 8 : 32));
  const dim3 threads(width, block_threads / width);
  const std::size_t strips = std::max<std::size_t>(divide_up(packets, width), 1);
  const std::size_t rows_in_a_block = threads.y * (Work::sum_count > 0 ? 8 : 4);
  const std::size_t bands = std::max<std::size_t>(std::min(table.rows / rows_in_a_block, most_blocks / strips), 1);
  auto* partial = reinterpret_cast<Totals*>(queue.scratch);
  launch_grid(sweep_kernel<Work>, dim3(static_cast<unsigned>(strips), static_cast<unsigned>(bands)), threads,
              queue.stream, work, table.rows, packets, partial);
  if constexpr (Work::sum_count > 0) {
    if (bands == 1) return;
    launch_grid(finish_kernel<Work>, static_cast<unsigned>(divide_up(table.columns, finishing_columns)),
                dim3(finishing_columns, finishing_rows), queue.stream, work, bands, table.columns, partial);
  }
}

}  // namespace troupe::gpu
