#pragma once

#include <mujoco/mujoco.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <troupe/error.hpp>
#include <troupe/ppo.hpp>

/// walker.xml in MuJoCo, with the observations and rewards of Gymnasium's Walker2d-v5.
class Walker final : public troupe::Environment {
 public:
  using Body = std::shared_ptr<const mjModel>;

  static troupe::Policy policy() { return {.inputs = 17, .actions = troupe::continuous(6, -1, 1)}; }

  static Body load(const char* file) {
    std::array<char, 1000> error{};
    mjModel* model = mj_loadXML(file, nullptr, error.data(), static_cast<int>(error.size()));
    if (model == nullptr) throw troupe::InputError(error.data());
    return {model, mj_deleteModel};
  }

  explicit Walker(Body body) : body_(std::move(body)), data_(mj_makeData(body_.get()), mj_deleteData) {}

  void reset(troupe::Observation first, troupe::Random& random) override {
    mj_resetData(body_.get(), data_.get());
    for (int joint = 0; joint < joints; ++joint) {
      data_->qpos[joint] += random.uniform(-0.005F, 0.005F);
      data_->qvel[joint] += random.uniform(-0.005F, 0.005F);
    }
    moves_ = 0;
    show(first);
  }

  troupe::Outcome step(troupe::Action action, troupe::Observation next, troupe::Random& /*random*/) override {
    constexpr int ticks = 4;
    const double before = data_->qpos[0];
    std::ranges::copy(action.numbers, data_->ctrl);
    for (int tick = 0; tick < ticks; ++tick) mj_step(body_.get(), data_.get());
    show(next);
    const double speed = (data_->qpos[0] - before) / (ticks * body_->opt.timestep);
    const double effort = mju_dot(data_->ctrl, data_->ctrl, body_->nu);
    const bool stands = data_->qpos[1] > 0.8 && data_->qpos[1] < 2 && std::abs(data_->qpos[2]) < 1;
    return {.reward = speed + (stands ? 1 : 0) - (0.001 * effort), .ended = !stands, .cut_off = ++moves_ == 1000};
  }

  void record(troupe::Records& records) const override { records["distance"].add(data_->qpos[0]); }

 private:
  static constexpr int joints = 9;

  /// All positions but how far it has come, and all speeds.
  void show(troupe::Observation seen) const {
    for (int joint = 0; joint < joints; ++joint) {
      if (joint > 0) seen.values[joint - 1] = static_cast<float>(data_->qpos[joint]);
      seen.values[joints - 1 + joint] = static_cast<float>(std::clamp(data_->qvel[joint], -10.0, 10.0));
    }
  }

  Body body_;
  std::unique_ptr<mjData, void (*)(mjData*)> data_;
  int moves_ = 0;
};
