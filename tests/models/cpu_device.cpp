// The CPU for the suite in tests/graph: with each instruction set, with oneDNN, and in bf16.

#include <hwy/targets.h>

#include <cstring>

#include "models/cpu/backend.hpp"
#include "tests/graph/devices.hpp"

namespace troupe::test {
namespace {

class Cpu final : public DeviceUnderTest {
 public:
  /// The instruction set 0 is the best one.
  Cpu(std::int64_t instructions, cpu::FloatProducts products, graph::Bf16Rule rule) : products_(products), rule_(rule) {
    hwy::SetSupportedTargetsForTest(instructions);
  }
  Cpu(const Cpu&) = delete;
  Cpu& operator=(const Cpu&) = delete;
  ~Cpu() override { hwy::SetSupportedTargetsForTest(0); }

  [[nodiscard]] graph::Bf16Rule bf16() const override { return rule_; }
  [[nodiscard]] bool chains() const override { return rule_ == nullptr && products_ == cpu::FloatProducts::own; }
  std::unique_ptr<graph::Executable> compile(graph::Graph graph) override {
    return cpu::compile(std::move(graph), products_);
  }
  std::shared_ptr<void> upload(std::span<const std::byte> bytes) override {
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    return {copy, copy->data()};
  }
  void download(const void* from, std::span<std::byte> to) override {
    std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
  }

 private:
  cpu::FloatProducts products_;
  graph::Bf16Rule rule_;
};

/// Every kernel that can take bf16 does, also where no product has given it any.
graph::Bf16 wherever_possible(const graph::Graph& graph, const graph::Node& node) {
  const graph::Bf16 usual = cpu::bf16_rule(graph, node);
  return usual == graph::Bf16::never ? graph::Bf16::never : graph::Bf16::always;
}

DeviceChoice choice(const char* name, std::int64_t instructions, cpu::FloatProducts products = {},
                    graph::Bf16Rule rule = nullptr) {
  return {name, [=]() -> std::unique_ptr<DeviceUnderTest> {
            if (instructions != 0 && (hwy::SupportedTargets() & instructions) == 0) return nullptr;
            return std::make_unique<Cpu>(instructions, products, rule);
          }};
}

}  // namespace

std::vector<DeviceChoice> devices_under_test() {
  return {
#ifdef __x86_64__
      choice("avx512", HWY_AVX3), choice("avx2", HWY_AVX2), choice("ssse3", HWY_SSSE3),
#else
      choice("neon", 0),
#endif
#ifdef TROUPE_WITH_ONEDNN
      choice("onednn", 0, cpu::FloatProducts::onednn),
#endif
      choice("bf16", 0, {}, wherever_possible)};
}

}  // namespace troupe::test
