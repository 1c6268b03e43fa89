// Threshold sharing (Strom, 2015). A replica keeps a residual and a threshold, and no weights of its own.

#include <cstring>

#include "actors/topologies/local/methods.hpp"
#include "actors/topologies/local/signs.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

class SharingSigns final : public Method {
 public:
  explicit SharingSigns(const ThresholdSharing& options) : options_(options) {}

  [[nodiscard]] MethodSpec spec() const override {
    return {.name = "threshold",
            .settings = {{"replicas", fmt::to_string(options_.replicas)},
                         {"threshold", fmt::to_string(options_.threshold)}},
            .replicas = options_.replicas,
            .period = 1,
            .keeps_state = true};
  }

  Task train(Replica& replica) const override {
    const Round& round = replica.round();
    const Vector& first = round.model().weights;
    State& state = replica.state();
    if (round.is_fresh(replica.index())) {
      state.vectors = {round.make(first.size(), [](std::size_t) { return 0; })};
      state.numbers = std::vector<double>(1, static_cast<float>(options_.threshold));
    }
    const std::uint64_t updates = state.updates;
    co_await replica.train();
    const Vector stepped = std::exchange(state.weights, {});
    if (state.updates == updates) co_return;

    const std::shared_ptr<float> residual = round.allocate(first.size());
    std::size_t trained = 0;
    for (std::size_t offset = 0; const Tensor& tensor : round.tensors()) {
      const std::size_t begin = std::exchange(offset, offset + element_count(tensor.shape));
      for (std::size_t i = begin; i < offset; ++i)
        residual.get()[i] = tensor.trained ? state.vectors[0][i] + (stepped[i] - first[i]) : 0;
      if (tensor.trained) trained += offset - begin;
    }
    auto threshold = static_cast<float>(state.numbers[0]);
    const Signs signs = take_signs({residual.get(), first.size()}, trained, threshold, state.updates);
    state.vectors[0] = {residual, first.size()};
    state.numbers[0] = threshold;
    // The words travel as the bits of floats, and the weight's sign says which of the two codes they are in.
    std::vector<float> words(signs.words.size());
    if (!words.empty()) std::memcpy(words.data(), signs.words.data(), std::span(words).size_bytes());
    replica.give_to_gather(Vector(std::move(words)), signs.is_dense ? -signs.threshold : signs.threshold);
  }

  Task combine(Round& round) const override {
    const std::vector<Weighted> all = co_await round.gather();
    Vector& weights = round.model().weights;
    const std::shared_ptr<float> sum = round.allocate(weights.size());
    std::ranges::copy(weights, sum.get());
    for (const auto& [words, threshold] : all) {
      if (words.empty()) continue;
      Signs signs{static_cast<float>(std::abs(threshold)), threshold < 0, std::vector<std::uint32_t>(words.size())};
      std::memcpy(signs.words.data(), words.data(), std::span(signs.words).size_bytes());
      signs.add_to({sum.get(), weights.size()});
    }
    weights = {sum, weights.size()};
    round.update_untrained();
  }

 private:
  ThresholdSharing options_;
};

}  // namespace

std::shared_ptr<const Method> method_for(const ThresholdSharing& options) {
  require(options.threshold >= 1e-30 && options.threshold <= 1e30, "topology.threshold must be from 1e-30 to 1e30");
  return std::make_shared<SharingSigns>(options);
}

}  // namespace troupe
