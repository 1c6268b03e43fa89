// GoSGD (Blot and others, 2016). Each replica has a share, and the shares total 1. Before a step, a replica may give
// half of its share, with its weights, to a random other. The draws follow from the seed, so every replica knows who
// gives to whom, and the shares are the model's numbers.

#include <map>

#include "actors/topologies/local/methods.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

/// Who gives to whom at the start of a round.
struct Transfers {
  /// By replica: what it keeps of its share.
  std::vector<double> kept{};
  /// The shares that move, by receiver and then by giver.
  std::map<std::pair<std::uint32_t, std::uint32_t>, double> given{};

  void give(std::uint32_t giver, std::uint32_t receiver) {
    // A replica that is being restored has nothing to give.
    if (kept[giver] > 0) given[{receiver, giver}] += kept[giver] /= 2;
  }
};

class Gossiping final : public Method {
 public:
  explicit Gossiping(const Gossip& options) : options_(options) {}

  [[nodiscard]] MethodSpec spec() const override {
    // A round lasts until a replica gives. The period only bounds how late listeners hear of a step.
    return {.name = "gossip",
            .settings = {{"replicas", fmt::to_string(options_.replicas)},
                         {"probability", fmt::to_string(options_.probability)}},
            .replicas = options_.replicas,
            .period = 100,
            .order = MethodSpec::Order::continuous_turns,
            .keeps_state = true,
            .makes_model_on_demand = true};
  }

  [[nodiscard]] bool ends_early(Random next, std::uint32_t replicas) const override {
    return !receivers(next, replicas).empty();
  }

  Task train(Replica& replica) const override {
    const Round& round = replica.round();
    const Transfers transfers = plan(round);
    Vector& weights = replica.state().weights;
    for (const auto& [pair, share] : transfers.given) {
      if (pair.second == replica.index()) replica.send(pair.first, weights);
    }
    double own = transfers.kept[replica.index()];
    for (const auto& [pair, share] : transfers.given) {
      if (pair.first != replica.index()) continue;
      const Vector other = co_await replica.receive(pair.second);
      own += share;
      weights = round.make(weights.size(), [&, part = static_cast<float>(share / own)](std::size_t i) {
        return weights[i] + (part * (other[i] - weights[i]));
      });
    }
    co_await replica.train();
    if (round.batches() > 0) co_return;
    const Vector& last = round.model().weights;
    replica.give_to_reduce(round.make(last.size(), [&](std::size_t i) { return weights[i] - last[i]; }), own);
  }

  Task combine(Round& round) const override {
    State& model = round.model();
    if (round.batches() > 0) {
      const Transfers transfers = plan(round);
      model.numbers = transfers.kept;
      for (const auto& [pair, share] : transfers.given) model.numbers[pair.first] += share;
      co_return;
    }
    const Weighted change = co_await round.reduce(model.weights.size());
    model.weights =
        round.make(model.weights.size(), [&](std::size_t i) { return model.weights[i] + change.values[i]; });
  }

 private:
  /// By giver.
  [[nodiscard]] std::map<std::uint32_t, std::uint32_t> receivers(Random random, std::uint32_t replicas) const {
    std::map<std::uint32_t, std::uint32_t> by_giver;
    for (std::uint32_t giver = 0; replicas > 1 && giver < replicas; ++giver) {
      if (random.uniform() < options_.probability)
        by_giver[giver] = static_cast<std::uint32_t>((giver + 1 + random.below(replicas - 1)) % replicas);
    }
    return by_giver;
  }

  [[nodiscard]] Transfers plan(const Round& round) const {
    const std::uint32_t replicas = round.replicas();
    std::vector<std::uint32_t> survivors;
    for (std::uint32_t replica = 0; replica < replicas; ++replica) {
      if (!round.is_fresh(replica)) survivors.push_back(replica);
    }
    // With local data, the number of replicas follows the nodes.
    Transfers transfers{round.model().numbers};
    if (survivors.empty() || transfers.kept.size() != replicas) transfers.kept.assign(replicas, 1.0 / replicas);
    if (survivors.empty()) return transfers;
    if (survivors.size() < replicas) restore_lost(round, survivors, transfers);
    if (round.batches() == 0) return transfers;
    for (const auto& [giver, receiver] : receivers(round.random(), replicas)) transfers.give(giver, receiver);
    return transfers;
  }

  /// The shares of lost replicas go to the rest, and each starts again from a survivor's weights.
  static void restore_lost(const Round& round, const std::vector<std::uint32_t>& survivors, Transfers& transfers) {
    double total = 0;
    for (const std::uint32_t replica : survivors) total += transfers.kept[replica];
    for (std::uint32_t replica = 0; replica < round.replicas(); ++replica)
      transfers.kept[replica] = round.is_fresh(replica) ? 0 : transfers.kept[replica] / total;
    for (std::uint32_t replica = 0; replica < round.replicas(); ++replica) {
      if (round.is_fresh(replica)) transfers.give(survivors[replica % survivors.size()], replica);
    }
  }

  Gossip options_;
};

}  // namespace

std::shared_ptr<const Method> method_for(const Gossip& options) {
  require(options.probability >= 0 && options.probability <= 1, "topology.probability must be from 0 to 1");
  return std::make_shared<Gossiping>(options);
}

}  // namespace troupe
