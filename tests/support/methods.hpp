#pragma once

// Methods as a host would write them.

#include "troupe/method.hpp"

namespace troupe::test {

struct Script {
  std::function<Method::Task(Method::Replica&)> train = [](Method::Replica& replica) -> Method::Task {
    co_await replica.train();
  };
  std::function<Method::Task(Method::Round&)> combine = [](Method::Round&) -> Method::Task { co_return; };
};

inline std::shared_ptr<const Method> scripted(MethodSpec spec, Script script) {
  struct Scripted final : Method {
    [[nodiscard]] MethodSpec spec() const override { return own_spec; }
    Task train(Replica& replica) const override { return script.train(replica); }
    Task combine(Round& round) const override { return script.combine(round); }

    MethodSpec own_spec;
    Script script;
  };
  const auto method = std::make_shared<Scripted>();
  method->own_spec = std::move(spec);
  method->script = std::move(script);
  return method;
}

/// After each batch, a replica takes the mean of its weights and the next replica's. The model is replica 0.
inline std::shared_ptr<const Method> ring_method(std::uint32_t replicas) {
  const auto train = [](Method::Replica& replica) -> Method::Task {
    const std::uint32_t count = replica.round().replicas();
    Method::Vector& own = replica.state().weights;
    for (int turn = 0; turn < 2; ++turn) {
      co_await replica.train(1);
      replica.send((replica.index() + count - 1) % count, own);
      const Method::Vector next = co_await replica.receive((replica.index() + 1) % count);
      own = replica.round().make(own.size(), [&](std::size_t i) { return (own[i] + next[i]) / 2; });
    }
    replica.give_to_gather(own, 1);
  };
  const auto combine = [](Method::Round& round) -> Method::Task {
    const std::vector<Method::Weighted> all = co_await round.gather();
    round.model().weights = all[0].values;
  };
  return scripted({.name = "ring", .replicas = replicas, .period = 2}, {train, combine});
}

/// One optimizer step on the mean gradient of a batch from each replica.
inline std::shared_ptr<const Method> gradient_method(std::uint32_t replicas) {
  const auto train = [](Method::Replica& replica) -> Method::Task {
    const Method::Weighted gradient = co_await replica.gradient();
    replica.give_to_reduce(gradient.values, gradient.weight);
  };
  const auto combine = [](Method::Round& round) -> Method::Task {
    const Method::Weighted mean = co_await round.reduce(round.model().weights.size());
    if (mean.weight > 0) round.step(mean.values);
  };
  return scripted({.name = "gradients", .replicas = replicas, .period = 1}, {train, combine});
}

}  // namespace troupe::test
