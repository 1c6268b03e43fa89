#include <fmt/format.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "core/communicator.hpp"

namespace troupe {
namespace {

std::string describe(ncclResult_t status) {
  const std::string_view detail = ncclGetLastError(nullptr);
  return fmt::format("{}{}{}", ncclGetErrorString(status), detail.empty() ? "" : ": ", detail);
}

/// It is non-blocking, so no call holds the lock for long, and an abort can always come between two of them.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator() = default;
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override { abort(); }

  void connect(const std::string& group, std::uint32_t rank, std::uint32_t ranks) override {
    ncclUniqueId id{};
    if (group.size() != sizeof id) throw Error("the name of the NCCL group has the wrong size");
    std::memcpy(&id, group.data(), sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    try {
      complete([&] {
        return ncclCommInitRankConfig(&handle_, static_cast<int>(ranks), id, static_cast<int>(rank), &config);
      });
    } catch (const ExchangeError& error) {
      // This is how NCCL refuses two ranks on one GPU, which another try would not change.
      if (first_error_ != ncclInvalidUsage) throw;
      throw InputError(fmt::format("NCCL refuses the group; each trainer needs a card of its own: {}", error.what()));
    }
  }

  void all_reduce(void* values, std::size_t count, NumberType type, cudaStream_t stream) override {
    constexpr std::array types = {ncclBfloat16, ncclFloat32, ncclFloat64};
    complete([&] {
      return ncclAllReduce(values, values, count, types.at(static_cast<std::size_t>(type)), ncclSum, handle_, stream);
    });
  }

  void check() override {
    is_done([this] { return state(); });
  }

  void abort() override {
    // First, so that a thread that polls lets go of the lock for good.
    aborted_ = true;
    std::unique_lock lock(mutex_);
    ncclComm_t handle = std::exchange(handle_, nullptr);
    lock.unlock();
    if (handle != nullptr) ncclCommAbort(handle);
  }

 private:
  [[nodiscard]] ncclResult_t state() const {
    ncclResult_t pending = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(handle_, &pending);
    return asked == ncclSuccess ? pending : asked;
  }

  template <class Call>
  bool is_done(Call call) {
    const std::scoped_lock lock(mutex_);
    if (aborted_) throw ExchangeError("the group was given up");
    const ncclResult_t status = failure_ ? ncclInvalidUsage : call();
    if (status == ncclSuccess || status == ncclInProgress) return status == ncclSuccess;
    if (!failure_) {
      first_error_ = status;
      failure_ = describe(status);
    }
    throw ExchangeError(*failure_);
  }

  /// Nothing may follow a call, on the communicator or its stream, while that call is in progress.
  template <class Call>
  void complete(Call call) {
    using namespace std::chrono_literals;
    const auto began = std::chrono::steady_clock::now();
    for (bool done = is_done(call); !done; done = is_done([this] { return state(); })) {
      std::chrono::steady_clock::now() - began < 1ms ? std::this_thread::yield() : std::this_thread::sleep_for(1ms);
    }
  }

  std::mutex mutex_;
  ncclComm_t handle_ = nullptr;
  std::atomic<bool> aborted_ = false;
  ncclResult_t first_error_ = ncclSuccess;
  std::optional<std::string> failure_;
};

class Nccl final : public Collectives {
 public:
  [[nodiscard]] std::string new_group() const override {
    ncclUniqueId id{};
    if (const ncclResult_t status = ncclGetUniqueId(&id); status != ncclSuccess)
      throw Error("NCCL cannot start a group: " + describe(status));
    return {id.internal, sizeof id.internal};
  }

  [[nodiscard]] std::shared_ptr<Communicator> make_communicator() const override {
    return std::make_shared<NcclCommunicator>();
  }
};

}  // namespace
}  // namespace troupe

const troupe::Collectives* troupe_nccl() {
  static const troupe::Nccl nccl;
  return &nccl;
}
