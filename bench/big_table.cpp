// Fills a table of width 8 under AdaGrad, saves it, and resumes it on another number of shards.
// Usage: bench_big_table FOLDER [MILLIONS]

#include <sys/resource.h>

#include <chrono>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

constexpr std::uint64_t keys_in_a_sample = 100;
constexpr std::size_t width = 8;

std::uint64_t key_of(std::uint64_t row) { return row * 0x9E3779B97F4A7C15; }

class NewKeys final : public troupe::DataSource {
 public:
  explicit NewKeys(std::uint64_t rows) : rows_(rows) {}

  [[nodiscard]] troupe::Schema schema() const override { return {{"input", troupe::ColumnType::keys}, {"target"}}; }
  [[nodiscard]] std::uint64_t size() const override { return rows_ / keys_in_a_sample; }
  void read(const troupe::Selection& selection, troupe::Batch& batch) const override {
    std::vector<std::uint64_t> keys(keys_in_a_sample);
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = key_of((selection.indices[sample] * keys.size()) + i);
      batch.set_keys("input", sample, keys);
      batch.dense("target")[sample] = static_cast<float>(selection.indices[sample] % 2);
    }
  }

 private:
  std::uint64_t rows_;
};

/// Prints what the run took, and returns one row in a thousand.
std::vector<float> measure(const char* what, const troupe::Job& job, std::uint32_t shards) {
  const auto began = std::chrono::steady_clock::now();
  troupe::Runtime runtime({.shards = shards});
  const troupe::Result result = runtime.start(job).wait();
  if (!result.ok()) throw troupe::Error(result.stop.detail);
  const troupe::Seconds taken = std::chrono::steady_clock::now() - began;
  const std::uint64_t rows = result.model.tables()->size("embedding");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const auto needed = static_cast<double>(rows * (sizeof(std::uint64_t) + (2 * width * sizeof(float))));
  std::cout << what << ": " << rows << " rows, " << taken.count() << " s, peak " << usage.ru_maxrss / 1024 << " MiB, "
            << static_cast<double>(usage.ru_maxrss) * 1024 / needed << " times the keys, weights and state\n";
  std::vector<std::uint64_t> keys;
  for (std::uint64_t row = 0; row < rows; row += 1000) keys.push_back(key_of(row));
  return result.model.tables()->look_up("embedding", keys);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 2) throw troupe::Error("usage: bench_big_table FOLDER [MILLIONS]");
  const troupe::Data train = std::make_shared<NewKeys>((count > 2 ? std::stoull(arguments[2]) : 50) * 1'000'000);
  troupe::Job job{.model = troupe::click_model(train->schema(), {.width = width}),
                  .train = train,
                  .epochs = 1,
                  .batch = 500,
                  .optimizer = troupe::AdaGrad{},
                  .topology = troupe::ParameterServer{},
                  .listeners = {troupe::checkpoints({.folder = arguments[1]})}};
  const std::vector<float> saved = measure("trained and saved on 2 shards", job, 2);
  job.listeners.clear();
  job.resume = troupe::latest_checkpoint(arguments[1]);
  if (measure("loaded on 3 shards", job, 3) != saved) throw troupe::Error("the loaded rows differ");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
