#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "troupe/cuda.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// A communicator has failed or was aborted. The run can go on with a new one.
class ExchangeError : public Error {
 public:
  using Error::Error;
};

enum class NumberType : std::uint8_t { bfloat16, float32, float64 };

/// One GPU's place in a group that sums vectors. All but `abort` are for the GPU's thread, and throw ExchangeError.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Waits for all ranks.
  virtual void connect(const std::string& group, std::uint32_t rank, std::uint32_t ranks) = 0;
  /// Puts a sum over all ranks, in place, on the stream.
  virtual void all_reduce(void* values, std::size_t count, NumberType type, CUstream_st* stream) = 0;
  /// Throws unless the sums so far can be trusted.
  virtual void check() = 0;
  /// For any thread, at any time. It ends the waits of the other calls, and sums that wait on the GPU for a peer.
  virtual void abort() = 0;
};

/// NCCL, which is a module of its own.
class Collectives {
 public:
  virtual ~Collectives() = default;

  /// The bytes by which a new group's ranks find this process, and through it each other.
  [[nodiscard]] virtual std::string new_group() const = 0;
  /// Returns at once.
  [[nodiscard]] virtual std::shared_ptr<Communicator> make_communicator() const = 0;
};

}  // namespace troupe

extern "C" TROUPE_API const troupe::Collectives* troupe_nccl();
