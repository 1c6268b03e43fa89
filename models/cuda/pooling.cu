// Each thread gathers one packet of channels of one pixel, so that no two add to one number.

#include "models/cuda/launch.cuh"

namespace troupe::gpu {
namespace {

/// A thread's pixel, which is a window or, in the backward direction, a cell.
template <class P>
struct Pixel {
  __device__ Pixel(const Windows& all, bool backward, unsigned index)
      : windows(all),
        is_backward(backward),
        packets(static_cast<unsigned>(all.channels / P::lanes)),
        packet(index % packets) {
    const auto width = static_cast<unsigned>(backward ? all.across.cells : all.across.windows);
    const auto height = static_cast<unsigned>(backward ? all.down.cells : all.down.windows);
    x = index / packets % width;
    y = index / packets / width % height;
    sample = index / packets / width / height;
  }

  /// Calls `visit(index, tap, share)` for the packet of each pixel on the other side that this one meets.
  template <class Visit>
  __device__ void for_each_source(Visit visit) const {
    const graph::Axis& down = windows.down;
    const graph::Axis& across = windows.across;
    const Range rows = is_backward ? down.windows_over(y) : down.cells_in(y);
    const Range columns = is_backward ? across.windows_over(x) : across.cells_in(x);
    const std::size_t width = is_backward ? across.windows : across.cells;
    const std::size_t top = sample * (is_backward ? down.windows : down.cells);
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      for (std::size_t column = columns.begin; column < columns.end; ++column) {
        const std::size_t tap = is_backward ? (down.tap(row, y) * across.kernel) + across.tap(column, x)
                                            : (down.tap(y, row) * across.kernel) + across.tap(x, column);
        visit(static_cast<unsigned>(((((top + row) * width) + column) * packets) + packet),
              static_cast<std::int32_t>(tap),
              down.share(is_backward ? row : y) * across.share(is_backward ? column : x));
      }
    }
  }

  const Windows& windows;
  bool is_backward;
  unsigned packets;
  unsigned packet;
  unsigned x = 0;
  unsigned y = 0;
  unsigned sample = 0;
};

template <class P>
using Winners = Packet<std::int32_t, P::lanes>;

template <class P>
__device__ void store_floats(const std::array<float, P::lanes>& values, void* packets, unsigned index) {
  P packet{};
  for (unsigned lane = 0; lane < P::lanes; ++lane) packet.set(lane, values[lane]);
  packet.store(packets, index);
}

template <class P>
__global__ void maxima_kernel(unsigned count, Windows windows, float floor, const void* input, void* output,
                              std::int32_t* winners) {
  const unsigned i = thread_index();
  if (i >= count) return;
  std::array<float, P::lanes> best{};
  Winners<P> taps{};
  for (unsigned lane = 0; lane < P::lanes; ++lane) {
    best[lane] = floor;
    taps.values[lane] = -1;
  }
  Pixel<P>(windows, false, i).for_each_source([&](unsigned source, std::int32_t tap, float) {
    const P values = P::load(input, source);
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      if (!formula::beats(values[lane], best[lane])) continue;
      best[lane] = values[lane];
      taps.values[lane] = tap;
    }
  });
  store_floats<P>(best, output, i);
  taps.store(winners, i);
}

template <class P>
__global__ void route_kernel(unsigned count, Windows windows, const void* by_output, const std::int32_t* winners,
                             void* by_input) {
  const unsigned i = thread_index();
  if (i >= count) return;
  std::array<float, P::lanes> sums{};
  Pixel<P>(windows, true, i).for_each_source([&](unsigned source, std::int32_t tap, float) {
    const P gradient = P::load(by_output, source);
    const Winners<P> taps = Winners<P>::load(winners, source);
    for (unsigned lane = 0; lane < P::lanes; ++lane) sums[lane] += taps.values[lane] == tap ? gradient[lane] : 0;
  });
  store_floats<P>(sums, by_input, i);
}

template <class P>
__global__ void means_kernel(unsigned count, Windows windows, bool is_backward, const void* from, void* to) {
  const unsigned i = thread_index();
  if (i >= count) return;
  std::array<float, P::lanes> sums{};
  Pixel<P>(windows, is_backward, i).for_each_source([&](unsigned source, std::int32_t, float share) {
    const P values = P::load(from, source);
    for (unsigned lane = 0; lane < P::lanes; ++lane) sums[lane] += share * values[lane];
  });
  store_floats<P>(sums, to, i);
}

std::size_t numbers_written(const Windows& windows, bool is_backward) {
  const auto& [samples, down, across, channels] = windows;
  return samples * channels * (is_backward ? down.cells * across.cells : down.windows * across.windows);
}

}  // namespace

void take_maxima(Queue queue, const Windows& windows, float floor, Numbers input, Numbers output,
                 std::int32_t* winners) {
  with_packet(input, windows.channels, [&]<class P>(P) {
    launch(maxima_kernel<P>, numbers_written(windows, false) / P::lanes, queue.stream, windows, floor, input.data,
           output.data, winners);
  });
}

void route_to_winners(Queue queue, const Windows& windows, Numbers by_output, const std::int32_t* winners,
                      Numbers by_input) {
  with_packet(by_output, windows.channels, [&]<class P>(P) {
    launch(route_kernel<P>, numbers_written(windows, true) / P::lanes, queue.stream, windows, by_output.data, winners,
           by_input.data);
  });
}

void take_means(Queue queue, const Windows& windows, bool is_backward, Numbers from, Numbers to) {
  with_packet(from, windows.channels, [&]<class P>(P) {
    launch(means_kernel<P>, numbers_written(windows, is_backward) / P::lanes, queue.stream, windows, is_backward,
           from.data, to.data);
  });
}

}  // namespace troupe::gpu
