// A topology of your own: federated averaging with a coordinate-wise median, which a minority of replicas cannot spoil.
//
//   troupe launch --processes 3 -- median examples/jobs/median.toml runs/median [KEY=VALUE]...

#include <algorithm>
#include <cmath>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

class Median final : public troupe::Method {
 public:
  explicit Median(const troupe::JobSection& keys) {
    keys.allow({"type", "replicas", "period", "liars"});
    keys.read("replicas", spec_.replicas);
    keys.read("period", spec_.period);
    keys.read("liars", liars_);
    spec_.settings["liars"] = std::to_string(liars_);
  }

  [[nodiscard]] troupe::MethodSpec spec() const override { return spec_; }

  // Each replica starts from the model, trains on its batches, and offers its weights. Liars offer nonsense.
  Task train(Replica& replica) const override {
    const double samples = co_await replica.train();
    Vector weights = replica.state().weights;
    if (replica.index() < liars_)
      weights = replica.round().make(weights.size(), [](std::size_t i) { return i % 2 == 0 ? 1e6F : NAN; });
    if (samples > 0) replica.give_to_gather(weights, samples);
  }

  // Every node then makes the same new model.
  Task combine(Round& round) const override {
    std::vector<Weighted> offers = co_await round.gather();
    std::erase_if(offers, [](const Weighted& offer) { return offer.values.empty(); });
    const Vector before = round.model().weights;
    round.model().weights = round.make(before.size(), [&](std::size_t i) {
      // A replica that had no batch, or whose value is not a number, votes for the weight as it was.
      thread_local std::vector<float> votes;
      votes.assign(round.replicas(), before[i]);
      for (std::size_t j = 0; j < offers.size(); ++j) {
        if (!std::isnan(offers[j].values[i])) votes[j] = offers[j].values[i];
      }
      std::ranges::sort(votes);
      return (votes[(votes.size() - 1) / 2] + votes[votes.size() / 2]) / 2;
    });
  }

 private:
  troupe::MethodSpec spec_{.name = "median", .replicas = 3, .period = 10};
  std::uint32_t liars_ = 0;
};

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw troupe::InputError("usage: median JOB_FILE OUT_FOLDER [KEY=VALUE]...");
  const auto read_median = [](const troupe::JobSection& keys) { return std::make_shared<Median>(keys); };
  const auto file = troupe::JobFile::load(arguments[1], {arguments + 3, arguments + count}, {{"median", read_median}});

  troupe::Runtime runtime;
  const char* out = arguments[2];
  const troupe::Job job =
      runtime.is_coordinator() ? file.job(out, troupe::latest_checkpoint(out)) : file.job_for_joining({}, out);
  const troupe::Result result = runtime.start(job).wait();
  if (!result.ok()) throw troupe::Error(result.stop.detail);
  if (runtime.is_coordinator())
    std::cout << result.stop.detail << ", accuracy " << result.validation.value()["accuracy"] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
