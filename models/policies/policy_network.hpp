#pragma once

#include "models/layer_graph.hpp"
#include "troupe/simulator.hpp"

namespace troupe {

struct Moves {
  std::vector<float> inputs{};
  std::vector<std::int64_t> actions{};
  std::vector<float> advantages{};
};

/// One policy, for one thread.
class PolicyNetwork {
 public:
  /// `offset` is where its weights begin in the model's.
  PolicyNetwork(const Policy& policy, double entropy, std::size_t offset);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t inputs() const { return inputs_; }
  [[nodiscard]] const ModelSpec& spec() const { return spec_; }
  [[nodiscard]] Range range() const { return range_; }
  void initialize(std::span<float> weights, Random& random) const { graph_.initialize(range_.of(weights), random); }

  /// It takes the policy's own weights. The outputs are valid until the next call.
  std::span<const float> outputs(std::span<const float> weights, std::span<const float> observation);
  /// Returns the moves' summed loss. It writes its part of the model's gradient, unless that is empty.
  double learn(const Pass& pass, const Moves& moves, std::span<float> gradient);

 private:
  std::string name_;
  std::size_t inputs_;
  LayerGraph graph_;
  ModelSpec spec_;
  Range range_;
  Batch batch_;
  std::vector<float> outputs_;
};

/// By the softmax of the logits.
std::size_t draw_action(std::span<const float> logits, Random& random);

/// A model that is several policies side by side.
class PolicyModel : public Model {
 public:
  PolicyModel(const std::vector<Policy>& policies, double entropy);

  [[nodiscard]] ModelSpec spec() const override;
  void initialize(std::span<float> weights, Random& random) const override;
  double score(Pass& pass) override { return gradient(pass, {}); }

 protected:
  [[nodiscard]] std::vector<PolicyNetwork>& networks() { return networks_; }

 private:
  std::vector<PolicyNetwork> networks_;
  double entropy_;
};

}  // namespace troupe
