#include <condition_variable>
#include <map>

#include "api/modules.hpp"
#include "core/halves.hpp"
#include "tests/gpu/pretended.hpp"

namespace troupe {
namespace {

using test::pretence;

std::condition_variable changed;
/// By group, number of the sum, and rank.
std::map<std::string, std::map<std::size_t, std::map<std::uint32_t, std::vector<double>>>> contributions;

/// As with the real one, a rank whose peer has gone waits until it is aborted.
class PretendedCommunicator final : public Communicator {
 public:
  void connect(const std::string& group, std::uint32_t rank, std::uint32_t ranks) override {
    const std::scoped_lock lock(pretence.mutex);
    throw_if_broken();
    group_ = group;
    rank_ = rank;
    ranks_ = ranks;
    ++pretence.connected;
    if (rank == 0) pretence.group_sizes.push_back(ranks);
  }

  void all_reduce(void* values, std::size_t count, NumberType type, CUstream_st* stream) override {
    test::finish_stream(stream);
    if (type == NumberType::float64) return sum(std::span(static_cast<double*>(values), count));
    if (type == NumberType::float32) return sum(std::span(static_cast<float*>(values), count));
    std::vector<float> wide(count);
    unpack_halves(Compression::bf16, values, 0, wide);
    sum(std::span(wide));
    pack_halves(Compression::bf16, wide, values);
  }

  void check() override {
    const std::scoped_lock lock(pretence.mutex);
    throw_if_broken();
  }

  void abort() override {
    const std::scoped_lock lock(pretence.mutex);
    if (!std::exchange(aborted_, true) && ranks_ > 0) --pretence.connected;
    changed.notify_all();
  }

 private:
  void throw_if_broken() const {
    if (aborted_) throw ExchangeError("it was aborted");
    if (failed_) throw ExchangeError("a pretended fault");
  }

  template <class Number>
  void sum(std::span<Number> values) {
    std::unique_lock lock(pretence.mutex);
    if (rank_ == 0 && !aborted_ && pretence.failures > 0) {
      --pretence.failures;
      failed_ = true;
    }
    throw_if_broken();
    auto& parts = contributions[group_][sums_++];
    parts[rank_].assign(values.begin(), values.end());
    changed.notify_all();
    changed.wait(lock, [&] { return aborted_ || parts.size() == ranks_; });
    throw_if_broken();
    std::ranges::fill(values, 0);
    for (const auto& [rank, part] : parts) {
      for (std::size_t i = 0; i < values.size(); ++i) values[i] += static_cast<Number>(part.at(i));
    }
  }

  std::string group_;
  std::uint32_t rank_ = 0;
  std::uint32_t ranks_ = 0;
  std::size_t sums_ = 0;
  bool aborted_ = false;
  bool failed_ = false;
};

struct PretendedNccl final : Collectives {
  [[nodiscard]] std::string new_group() const override {
    static std::atomic<int> groups = 0;
    return std::to_string(++groups);
  }
  [[nodiscard]] std::shared_ptr<Communicator> make_communicator() const override {
    return std::make_shared<PretendedCommunicator>();
  }
};

}  // namespace

const Collectives& load_nccl() {
  static const PretendedNccl nccl;
  return nccl;
}

}  // namespace troupe
