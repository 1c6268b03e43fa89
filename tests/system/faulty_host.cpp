// A host for the system tests, in which rank 1 goes wrong in step 5. Usage: faulty_host FAULT FOLDER [LOCALE]

#include <clocale>
#include <cmath>
#include <csignal>
#include <fstream>
#include <iostream>
#include <locale>
#include <troupe/troupe.hpp>

namespace {

class Faulty final : public troupe::Model {
 public:
  explicit Faulty(std::string fault) : fault_(std::move(fault)) {}

  // Large enough that the other node is still sending when this one dies.
  [[nodiscard]] troupe::ModelSpec spec() const override { return {.tensors = {{"w", {4'000'000}}}}; }

  double gradient(troupe::Pass& pass, std::span<float> gradient) override {
    gradient[0] = -static_cast<float>(pass.weight);
    if (pass.step != 5) return 0.25 * pass.weight;
    if (fault_ == "die") static_cast<void>(std::raise(SIGKILL));
    if (fault_ == "nan_gradient") gradient.back() = NAN;
    if (fault_ == "nan_loss") return NAN;
    return fault_ == "infinite_loss" ? INFINITY : 0.25 * pass.weight;
  }

 private:
  std::string fault_;
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  const std::filesystem::path folder = arguments.at(2);
  static_cast<void>(std::signal(SIGPIPE, SIG_DFL));
  if (argc > 3) std::locale::global(std::locale(arguments[3]));

  troupe::Runtime runtime({.trainers = 1});
  const troupe::JobFile file = troupe::JobFile::load(folder / "job.toml", {"optimizer.lr=0.5"});
  troupe::Job job = file.job(folder);
  job.model = [fault = runtime.is_coordinator() ? "" : arguments.at(1)] { return std::make_unique<Faulty>(fault); };
  const troupe::Result result = runtime.start(job).wait();
  if (runtime.is_coordinator()) {
    std::ofstream(folder / "result.json") << troupe::to_json(result);
    std::ofstream(folder / "text.toml") << file.text();
    std::cout << "the host lives, and writes " << 1.5 << '\n';
  }
  return result.stop.reason == troupe::StopReason::non_finite ? 3 : 0;
}
