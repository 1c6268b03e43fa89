#include "tests/support/tables.hpp"

#include <algorithm>

namespace troupe::test {
namespace {

class Keyed final : public DataSource {
 public:
  explicit Keyed(std::vector<KeyedSample> samples) : samples_(std::move(samples)) {}

  [[nodiscard]] Schema schema() const override { return {{"input", ColumnType::keys}}; }
  [[nodiscard]] std::uint64_t size() const override { return samples_.size(); }
  void read(const Selection& selection, Batch& batch) const override {
    for (std::size_t row = 0; row < batch.size(); ++row) {
      const KeyedSample& sample = samples_[selection.indices[row]];
      batch.set_keys("input", row, sample.keys, sample.values);
    }
  }

 private:
  std::vector<KeyedSample> samples_;
};

class TableModel final : public Model {
 public:
  explicit TableModel(Table table) : table_(std::move(table)) {}

  [[nodiscard]] ModelSpec spec() const override { return {.tables = {table_}}; }
  void name_keys(const Batch& batch, std::span<std::vector<std::uint64_t>> keys) const override {
    keys[0] = batch.keys("input").keys;
  }
  double gradient(Pass& pass, std::span<float> /*gradient*/) override {
    const KeyColumn& column = pass.batch.keys("input");
    double loss = 0;
    for (std::size_t i = 0; i < column.keys.size(); ++i) {
      for (std::size_t j = 0; j < table_.width; ++j) {
        const float slope = column.value(i) * static_cast<float>(j + 1);
        pass.rows[0].gradient(i)[j] += slope;
        loss += slope * pass.rows[0][i][j];
      }
    }
    return loss;
  }

 private:
  Table table_;
};

/// Odd keys of the slot "ad" are clicked, nine times in ten.
class Clicks final : public DataSource {
 public:
  Clicks(std::uint64_t count, Random random) : count_(count), random_(random) {}

  [[nodiscard]] Schema schema() const override {
    return {{"ad", ColumnType::keys}, {"words", ColumnType::keys}, {"age"}, {"target"}};
  }
  [[nodiscard]] std::uint64_t size() const override { return count_; }
  void read(const Selection& selection, Batch& batch) const override {
    for (std::size_t row = 0; row < batch.size(); ++row) {
      Random random = random_.fork(selection.indices[row]);
      const std::uint64_t ad = random.below(20);
      std::vector<std::uint64_t> words(random.below(4));
      std::ranges::generate(words, [&] { return 100 + random.below(500); });
      batch.set_keys("ad", row, {&ad, 1});
      batch.set_keys("words", row, words);
      batch.dense("age")[row] = random.uniform();
      batch.dense("target")[row] = (ad % 2 == 1) == (random.below(10) > 0) ? 1 : 0;
    }
  }

 private:
  std::uint64_t count_;
  Random random_;
};

}  // namespace

Data keyed(std::vector<KeyedSample> samples) { return std::make_shared<Keyed>(std::move(samples)); }

Data one_key_each(std::size_t count, std::uint64_t spacing) {
  std::vector<KeyedSample> samples(count);
  for (std::size_t i = 0; i < count; ++i) samples[i] = {{i * spacing}, {-1}};
  return keyed(std::move(samples));
}

ModelFactory table_model(std::size_t width, float initial_range) {
  return [=] { return std::make_unique<TableModel>(Table{"t", width, initial_range}); };
}

Job table_job(Data train, std::size_t width) {
  return {.model = table_model(width),
          .train = std::move(train),
          .epochs = 1,
          .batch = 1,
          .shuffle = false,
          .optimizer = Sgd{.lr = 1},
          .topology = ParameterServer{.mode = ParameterServer::Mode::sync}};
}

Job click_job() {
  const Data train = std::make_shared<Clicks>(640, Random(1));
  return {.model = click_model(train->schema(), {.width = 4, .layers = {linear(8), tanh(), linear(1)}}),
          .train = train,
          .validation = std::make_shared<Clicks>(300, Random(2)),
          .epochs = 3,
          .batch = 32,
          .optimizer = Adam{.lr = 0.02},
          .tables = {{"embedding", {.optimizer = AdaGrad{.lr = 0.1}}}},
          .topology = ParameterServer{.mode = ParameterServer::Mode::sync, .portions = 4}};
}

std::map<std::uint64_t, std::vector<float>> rows_of(const Weights& weights, std::string_view table) {
  std::map<std::uint64_t, std::vector<float>> rows;
  weights.tables()->visit(table,
                          [&](std::uint64_t key, std::span<const float> row) { rows[key] = {row.begin(), row.end()}; });
  return rows;
}

}  // namespace troupe::test
