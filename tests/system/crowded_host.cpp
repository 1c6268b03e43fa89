// A host that uses the libraries that Troupe does, with other flags, and runs two jobs at once.

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <numeric>
#include <troupe/eigen.hpp>
#include <troupe/troupe.hpp>

namespace {

class Plane final : public troupe::Model {
 public:
  [[nodiscard]] troupe::ModelSpec spec() const override { return {.tensors = {{"w", {16}}}}; }

  double gradient(troupe::Pass& pass, std::span<float> gradient) override {
    const auto x = troupe::as_matrix(pass.batch.dense("input"), pass.batch.size());
    const Eigen::VectorXf error = (x * troupe::as_vector(pass.weights)) - troupe::as_vector(pass.batch.dense("target"));
    troupe::as_vector(gradient) += 2 * x.transpose() * error;
    return error.squaredNorm();
  }
};

troupe::Job job_with(troupe::ModelFactory model, float slope) {
  troupe::Random random(1);
  std::vector<float> x(16'000);
  std::vector<float> y(1000);
  for (std::size_t i = 0; i < x.size(); ++i) y[i / 16] += slope * (x[i] = random.normal());
  return {.model = std::move(model),
          .train = troupe::arrays({x, {16}}, {y}),
          .epochs = 100,
          .optimizer = troupe::Sgd{.lr = 0.1}};
}

double ask(caf::actor_system& system, const caf::actor& adder, std::span<const float> numbers) {
  double sum = 0;
  const caf::scoped_actor self(system);
  self->request(adder, caf::infinite, std::vector<double>(numbers.begin(), numbers.end()))
      .receive([&](double answer) { sum = answer; },
               [&](const caf::error& error) { spdlog::error(system.render(error)); });
  return sum;
}

}  // namespace

int main() {
  caf::actor_system_config config;
  caf::actor_system system(config);
  const caf::actor adder = system.spawn(
      [](double start) {
        return caf::behavior(
            [start](const std::vector<double>& numbers) { return std::reduce(numbers.begin(), numbers.end(), start); });
      },
      0.0);
  spdlog::set_default_logger(spdlog::stdout_logger_mt("troupe"));
  spdlog::set_pattern("%n: %v");

  std::array<troupe::Weights, 2> models;
  {
    troupe::Runtime runtime(
        {.trainers = 2, .log = [](troupe::LogLevel, std::string_view line) { spdlog::debug(line); }});
    const troupe::Run own = runtime.start(job_with([] { return std::make_unique<Plane>(); }, 1));
    const troupe::Run built_in =
        runtime.start(job_with(troupe::sequential({16}, {troupe::linear(1)}, troupe::mse()), 2));
    spdlog::info("{}", ask(system, adder, std::array{1.0F, 2.0F}));
    models = {own.wait().model, built_in.wait().model};
  }
  spdlog::info("{:.2f} {:.2f}", ask(system, adder, models[0]["w"]), ask(system, adder, models[1]["0.weight"]));
}
