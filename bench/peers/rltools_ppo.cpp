// RLtools' PPO on its own Pendulum, with the settings of its own example, until the return is -200. It prints JSON.
// The time leaves out validation. bench/reinforcement.py builds it against the headers in RLtools' wheel.
// Usage: rltools_ppo SEED

// clang-format off
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/config.h>
#include <rl_tools/rl/loop/steps/evaluation/config.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
#include <rl_tools/rl/loop/steps/evaluation/operations_generic.h>
// clang-format on

#include <chrono>
#include <iostream>

namespace rlt = rl_tools;
namespace loop = rlt::rl::algorithms::ppo::loop::core;
namespace pendulum = rlt::rl::environments::pendulum;

using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Types = rlt::numeric_types::Policy<float>;
using Pendulum =
    rlt::rl::environments::Pendulum<pendulum::Specification<float, Index, pendulum::DefaultParameters<float>>>;

struct Parameters : loop::DefaultParameters<Types, Index, Pendulum> {
  static constexpr Index BATCH_SIZE = 256;
  static constexpr Index N_ENVIRONMENTS = 4;
  static constexpr Index ON_POLICY_RUNNER_STEPS_PER_ENV = 1024;
  static constexpr Index EPISODE_STEP_LIMIT = 200;
  static constexpr Index STEP_LIMIT = 250;
  static constexpr bool NORMALIZE_OBSERVATIONS = true;
  struct PPO_PARAMETERS : rlt::rl::algorithms::ppo::DefaultParameters<Types, Index, BATCH_SIZE> {
    static constexpr float ACTION_ENTROPY_COEFFICIENT = 0;
    static constexpr Index N_EPOCHS = PASSES;  // 2 in its example
    static constexpr float GAMMA = 0.9;
    static constexpr float INITIAL_ACTION_STD = 2;
  };
};

using Core = loop::Config<Types, Index, Device::SPEC::RANDOM::ENGINE<>, Pendulum, Parameters>;

using Validation = rlt::rl::loop::steps::evaluation::Parameters<Types, Index, Core, 50, 1>;
using Whole = rlt::rl::loop::steps::evaluation::Config<Core, Validation>;

int main(int /*count*/, char** arguments) {
  Device device;
  static Whole::State<Whole> state;
  rlt::malloc(device, state);
  rlt::init(device, state, std::stoul(arguments[1]));
  auto& core = static_cast<Core::State<Core>&>(state);
  const auto first_random = state.rng_eval;
  rlt::rl::utils::evaluation::Result<Whole::EVALUATION_RESULT_SPEC> scored;
  std::chrono::duration<double> training{};
  do {
    const auto began = std::chrono::steady_clock::now();
    rlt::step(device, core);
    training += std::chrono::steady_clock::now() - began;
    // The same episodes each time, as for the others.
    auto random = first_random;
    rlt::evaluate(device, state.env_eval, state.ui, rlt::get_actor(core), state.actor_deterministic_evaluation_state,
                  state.actor_deterministic_evaluation_buffers, state.evaluation_buffer, scored, random,
                  state.evaluation_mode);
  } while (scored.returns_mean < -200 && core.step < Parameters::STEP_LIMIT);
  std::cout << R"({"moves": )" << core.step * Core::ENVIRONMENT_STEPS_PER_LOOP_STEP << R"(, "return": )"
            << scored.returns_mean << R"(, "seconds": )" << training.count() << "}\n";
}
