// A GPU, real or emulated, for the suite in tests/graph.

#include "models/cuda/backend.hpp"
#include "tests/graph/devices.hpp"
#include "troupe/runtime.hpp"

namespace troupe::test {
namespace {

class Gpu final : public DeviceUnderTest {
 public:
  explicit Gpu(Precision precision) : precision_(precision), context_(stream_.get(), precision) {}

  [[nodiscard]] graph::Bf16Rule bf16() const override {
    return precision_ == Precision::bf16 ? gpu::bf16_rule : nullptr;
  }
  std::unique_ptr<graph::Executable> compile(graph::Graph graph) override {
    // Otherwise the buffers would be as large as for the largest graph so far, and hide a step past their end.
    context_ = {stream_.get(), precision_};
    return gpu::compile(std::move(graph), context_);
  }
  std::shared_ptr<void> upload(std::span<const std::byte> bytes) override {
    gpu::Memory memory = gpu::allocate(bytes.size());
    gpu::copy(memory.get(), bytes.data(), bytes.size(), stream_.get());
    return memory;
  }
  void download(const void* from, std::span<std::byte> to) override {
    gpu::copy(to.data(), from, to.size(), stream_.get());
    gpu::wait_on_host(stream_.get());
  }

 private:
  Precision precision_;
  gpu::Stream stream_ = gpu::make_stream();
  gpu::Context context_;
};

DeviceChoice choice(const char* name, Precision precision) {
  return {name, [=]() -> std::unique_ptr<DeviceUnderTest> {
            return cuda_cards() == 0 ? nullptr : std::make_unique<Gpu>(precision);
          }};
}

}  // namespace

std::vector<DeviceChoice> devices_under_test() {
  return {choice("cuda", Precision::float32), choice("cuda_bf16", Precision::bf16)};
}

}  // namespace troupe::test
