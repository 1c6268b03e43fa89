#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

TEST(Feeders, ShareASlowPortionAndGiveTheSameSamples) {
  struct Slow final : DataSource {
    [[nodiscard]] Schema schema() const override { return data->schema(); }
    [[nodiscard]] std::uint64_t size() const override { return data->size(); }
    [[nodiscard]] std::uint64_t fingerprint() const override { return 1; }
    void read(const Selection& request, Batch& batch) const override {
      std::this_thread::sleep_for(std::chrono::milliseconds(4));
      data->read(request, batch);
      const std::scoped_lock lock(mutex);
      readers.insert(std::this_thread::get_id());
    }

    Data data;
    mutable std::mutex mutex;
    mutable std::set<std::thread::id> readers;
  };
  Job job = network_job();
  const Result expected = run(job, {1});
  const auto slow = std::make_shared<Slow>();
  slow->data = std::exchange(job.train, slow);
  EXPECT_EQ(to_vector(Cluster({1}, {.feeders = 3}).run(job).model.values()), to_vector(expected.model.values()));
  EXPECT_GE(slow->readers.size(), 3);
}

}  // namespace
}  // namespace troupe::test
