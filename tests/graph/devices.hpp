#pragma once

// The suite in this folder runs on whatever devices its program has: the CPU, an emulated GPU or a real one.

#include <memory>

#include "models/graph/executable.hpp"
#include "models/graph/passes.hpp"

namespace troupe::test {

/// A back end, with one choice of kernels and precision.
class DeviceUnderTest {
 public:
  virtual ~DeviceUnderTest() = default;

  [[nodiscard]] virtual graph::Bf16Rule bf16() const = 0;
  [[nodiscard]] virtual bool chains() const { return false; }
  virtual std::unique_ptr<graph::Executable> compile(graph::Graph graph) = 0;
  /// In memory of exactly that size, so that a sanitizer sees any step past it.
  virtual std::shared_ptr<void> upload(std::span<const std::byte> bytes) = 0;
  /// It waits for the runs before it.
  virtual void download(const void* from, std::span<std::byte> to) = 0;
};

struct DeviceChoice {
  std::string name;
  /// Null if this machine lacks it.
  std::function<std::unique_ptr<DeviceUnderTest>()> open;
};

std::vector<DeviceChoice> devices_under_test();

}  // namespace troupe::test
