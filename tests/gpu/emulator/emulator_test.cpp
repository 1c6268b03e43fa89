// The faults that the emulator is there to show.

#include <gtest/gtest.h>

#include "models/cuda/launch.cuh"
#include "troupe/error.hpp"

namespace troupe::gpu {
namespace {

__global__ void one_too_far(unsigned count, float* values) {
  if (thread_index() <= count) values[thread_index()] = 1;
}

__global__ void one_packet(unsigned /*count*/, float* values) { Packet<float, 4>{}.store(values, 0); }

__global__ void leaves_early(unsigned count) {
  if (thread_index() < count) __syncthreads();
}

class Emulator : public testing::Test {
 protected:
  template <class Kernel, class... Arguments>
  void run(Kernel kernel, std::size_t count, Arguments... arguments) {
    launch(kernel, count, stream.get(), arguments...);
    wait_on_host(stream.get());
  }

  Stream stream = make_stream();
  Memory floats = allocate(10 * sizeof(float));
};

TEST_F(Emulator, StopsAtAnIndexPastTheEnd) {
  EXPECT_DEATH(run(one_too_far, 10, as<float>(floats)), "heap-buffer-overflow");
}
TEST_F(Emulator, StopsAtAMisalignedPacket) { EXPECT_DEATH(run(one_packet, 1, as<float>(floats) + 1), "misaligned"); }
TEST_F(Emulator, StopsAtABarrierThatSomeThreadsMiss) {
  EXPECT_DEATH(run(leaves_early, 10), "wait for others that have ended");
}

TEST_F(Emulator, DoesNoWorkThatNobodyWaitsFor) {
  launch(one_too_far, 5, stream.get(), as<float>(floats));
  EXPECT_TRUE(std::isnan(*as<float>(floats)));
  wait_on_host(stream.get());
  EXPECT_EQ(*as<float>(floats), 1);
}

}  // namespace
}  // namespace troupe::gpu
