#pragma once

#include <cuda_bf16.h>

#include <array>

#include "core/range.hpp"
#include "models/cuda/layer_kernels.hpp"

namespace troupe::gpu {

constexpr unsigned block_threads = 256;

template <class... Parameters, class... Arguments>
void launch_grid(void (*kernel)(Parameters...), dim3 grid, dim3 block, cudaStream_t stream,
                 const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...), "to launch a kernel");
}

template <class Index = unsigned>
__device__ Index thread_index() {
  return (static_cast<Index>(blockIdx.x) * blockDim.x) + threadIdx.x;
}

/// With at least `count` threads. The kernel's first parameter is that count.
template <class Kernel, class... Arguments>
void launch(Kernel kernel, std::size_t count, cudaStream_t stream, const Arguments&... arguments) {
  const auto blocks = static_cast<unsigned>(std::max<std::size_t>(divide_up(count, block_threads), 1));
  launch_grid(kernel, blocks, block_threads, stream, count, arguments...);
}

/// Neighbouring numbers, which a thread loads and stores with one instruction.
template <class T, unsigned count>
struct alignas(sizeof(T) * count) Packet {
  using Number = T;
  static constexpr unsigned lanes = count;

  // Under the emulator, Clang checks the alignment of a reference, but not of a plain copy.
  __device__ static Packet load(const void* packets, unsigned index) {
    const Packet& source = static_cast<const Packet*>(packets)[index];
    return source;
  }
  __device__ void store(void* packets, unsigned index) const {
    Packet& target = static_cast<Packet*>(packets)[index];
    target = *this;
  }

  __device__ float operator[](unsigned lane) const { return static_cast<float>(values[lane]); }
  __device__ void set(unsigned lane, float value) { values[lane] = static_cast<T>(value); }

  std::array<T, count> values;
};

/// Calls `visit` with a number of that type.
template <class Visit>
void with_type(Numbers numbers, Visit visit) {
  numbers.is_bf16 ? visit(__nv_bfloat16()) : visit(float());
}

/// Calls `visit` with the widest packet that rows of such numbers allow.
template <class Visit>
void with_packet(Numbers numbers, std::size_t columns, Visit visit) {
  with_type(numbers, [&]<class Number>(Number) {
    lanes_for(columns, numbers.is_bf16) == 1 ? visit(Packet<Number, 1>())
                                             : visit(Packet<Number, 16 / sizeof(Number)>());
  });
}

}  // namespace troupe::gpu
