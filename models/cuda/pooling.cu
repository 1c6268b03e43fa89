#include <limits>

#include "models/cuda/launch.cuh"

namespace troupe::gpu {
namespace {

struct Pixel {
  int sample;
  int y;
  int x;
  int packet;
};

/// Channels-last images, counted in packets.
struct Images {
  int height;
  int width;
  int packets;

  __device__ Pixel at(int index) const {
    const int pixel = index / packets;
    return {pixel / width / height, pixel / width % height, pixel % width, index % packets};
  }
  __device__ int index(const Pixel& like, int y, int x) const {
    return (((((like.sample * height) + y) * width) + x) * packets) + like.packet;
  }
};

struct Slide {
  Slide(const Window& window, std::size_t lanes)
      : in{static_cast<int>(window.height), static_cast<int>(window.width), static_cast<int>(window.channels / lanes)},
        out{static_cast<int>(window.out_height()), static_cast<int>(window.out_width()), in.packets},
        kernel(static_cast<int>(window.kernel)),
        stride(static_cast<int>(window.stride)),
        padding(static_cast<int>(window.padding)),
        share(1 / static_cast<float>(window.kernel * window.kernel)) {}

  /// The first and last windows that cover an input position, along one axis.
  __device__ int first_over(int position) const { return max(position + padding - kernel + stride, 0) / stride; }
  __device__ int last_over(int position, int windows) const { return min((position + padding) / stride, windows - 1); }

  Images in;
  Images out;
  int kernel;
  int stride;
  int padding;
  float share;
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
__global__ void pool_kernel(unsigned count, Slide slide, const void* input, void* output, std::int32_t* winners) {
  const unsigned i = thread_index();
  if (i >= count) return;
  const Pixel pixel = slide.out.at(static_cast<int>(i));
  const int top = (pixel.y * slide.stride) - slide.padding;
  const int left = (pixel.x * slide.stride) - slide.padding;
  std::array<float, P::lanes> best{};
  Winners<P> taps{};
  for (unsigned lane = 0; lane < P::lanes && winners != nullptr; ++lane) {
    best[lane] = -std::numeric_limits<float>::infinity();
    taps.values[lane] = -1;
  }
  for (int y = max(top, 0); y < min(top + slide.kernel, slide.in.height); ++y) {
    for (int x = max(left, 0); x < min(left + slide.kernel, slide.in.width); ++x) {
      const P values = P::load(input, slide.in.index(pixel, y, x));
      for (unsigned lane = 0; lane < P::lanes; ++lane) {
        if (winners == nullptr) {
          best[lane] += slide.share * values[lane];
        } else if (formula::beats(values[lane], best[lane])) {
          best[lane] = values[lane];
          taps.values[lane] = ((y - top) * slide.kernel) + x - left;
        }
      }
    }
  }
  store_floats<P>(best, output, i);
  if (winners != nullptr) taps.store(winners, i);
}

// Each input gathers from the windows over it, so that no two threads add to one number.
template <class P>
__global__ void pool_backward_kernel(unsigned count, Slide slide, const void* by_output, const std::int32_t* winners,
                                     void* by_input) {
  const unsigned i = thread_index();
  if (i >= count) return;
  const Pixel pixel = slide.in.at(static_cast<int>(i));
  std::array<float, P::lanes> sums{};
  for (int y = slide.first_over(pixel.y); y <= slide.last_over(pixel.y, slide.out.height); ++y) {
    for (int x = slide.first_over(pixel.x); x <= slide.last_over(pixel.x, slide.out.width); ++x) {
      const int window = slide.out.index(pixel, y, x);
      const int tap = ((pixel.y + slide.padding - (y * slide.stride)) * slide.kernel) + pixel.x + slide.padding -
                      (x * slide.stride);
      const P gradient = P::load(by_output, window);
      const Winners<P> taps = winners == nullptr ? Winners<P>{} : Winners<P>::load(winners, window);
      for (unsigned lane = 0; lane < P::lanes; ++lane) {
        if (winners == nullptr) sums[lane] += slide.share * gradient[lane];
        if (winners != nullptr && taps.values[lane] == tap) sums[lane] += gradient[lane];
      }
    }
  }
  store_floats<P>(sums, by_input, i);
}

template <class P>
__global__ void means_kernel(unsigned count, unsigned rows, unsigned packets, const void* input, void* means) {
  const unsigned i = thread_index();
  if (i >= count) return;
  std::array<float, P::lanes> sums{};
  for (unsigned row = 0; row < rows; ++row) {
    const P values = P::load(input, (((i / packets * rows) + row) * packets) + (i % packets));
    for (unsigned lane = 0; lane < P::lanes; ++lane) sums[lane] += values[lane];
  }
  for (float& sum : sums) sum /= static_cast<float>(rows);
  store_floats<P>(sums, means, i);
}

template <class P>
__global__ void means_backward_kernel(unsigned count, unsigned rows, unsigned packets, const void* by_means,
                                      void* by_input) {
  const unsigned i = thread_index();
  if (i >= count) return;
  P values = P::load(by_means, (i / packets / rows * packets) + (i % packets));
  for (unsigned lane = 0; lane < P::lanes; ++lane) values.set(lane, values[lane] / static_cast<float>(rows));
  values.store(by_input, i);
}

}  // namespace

void pool(Queue queue, std::size_t samples, const Window& window, Numbers input, Numbers output,
          std::int32_t* winners) {
  with_packet(input, window.channels, [&]<class P>(P) {
    launch(pool_kernel<P>, samples * window.out_height() * window.out_width() * window.channels / P::lanes,
           queue.stream, Slide(window, P::lanes), input.data, output.data, winners);
  });
}

void pool_backward(Queue queue, std::size_t samples, const Window& window, Numbers by_output,
                   const std::int32_t* winners, Numbers by_input) {
  with_packet(by_output, window.channels, [&]<class P>(P) {
    launch(pool_backward_kernel<P>, samples * window.height * window.width * window.channels / P::lanes, queue.stream,
           Slide(window, P::lanes), by_output.data, winners, by_input.data);
  });
}

void take_means(Queue queue, std::size_t count, Table table, Numbers input, Numbers means) {
  with_packet(input, table.columns, [&]<class P>(P) {
    const std::size_t packets = table.columns / P::lanes;
    launch(means_kernel<P>, count * packets, queue.stream, table.rows, packets, input.data, means.data);
  });
}

void take_means_backward(Queue queue, std::size_t count, Table table, Numbers by_means, Numbers by_input) {
  with_packet(by_means, table.columns, [&]<class P>(P) {
    const std::size_t packets = table.columns / P::lanes;
    launch(means_backward_kernel<P>, count * table.rows * packets, queue.stream, table.rows, packets, by_means.data,
           by_input.data);
  });
}

}  // namespace troupe::gpu
