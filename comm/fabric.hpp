#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/floats.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// A cluster's own way of moving bytes between its processes: MPI, which is a module of its own. It is used on one
/// thread at a time, no call waits, and failures throw Error.
class Fabric {
 public:
  static constexpr int tags = 32768;

  virtual ~Fabric() = default;

  [[nodiscard]] virtual int rank() const = 0;
  /// What each rank gave when it connected.
  [[nodiscard]] virtual const std::vector<std::uint64_t>& tokens() const = 0;

  /// Each begins a transfer that goes by `id`. Those with one rank and tag pair up in order. A send ends only once it
  /// has been received.
  virtual void send(int rank, int tag, const Floats& values, std::uint64_t id) = 0;
  virtual void receive(int rank, int tag, const Floats& values, std::uint64_t id) = 0;

  struct Ended {
    std::uint64_t id = 0;
    /// Empty if it succeeded.
    std::string error{};
  };

  /// Moves the transfers on, which happens only in this call.
  virtual std::vector<Ended> poll() = 0;
};

/// Waits for all ranks to call it.
using ConnectFabric = std::unique_ptr<Fabric>(std::uint64_t token);

}  // namespace troupe

extern "C" TROUPE_API troupe::ConnectFabric* troupe_mpi();
