#pragma once

// A training method of your own: what each replica does in a round, and how the results become the model.
// docs/methods.md has an example.

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "troupe/coroutine.hpp"
#include "troupe/model.hpp"

namespace troupe {
namespace method {

/// Floats that never change. Copies share them, so keeping or sending one costs nothing.
class Vector {
 public:
  Vector() = default;
  Vector(std::shared_ptr<const float> data, std::size_t size) : data_(std::move(data)), size_(size) {}
  explicit Vector(std::vector<float> values) : size_(values.size()) {
    const auto owner = std::make_shared<const std::vector<float>>(std::move(values));
    data_ = {owner, owner->data()};
  }

  [[nodiscard]] float operator[](std::size_t index) const { return data()[index]; }
  [[nodiscard]] const float* data() const { return data_.get(); }
  [[nodiscard]] const float* begin() const { return data(); }
  [[nodiscard]] const float* end() const { return data() + size_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] Vector slice(std::size_t first, std::size_t count) const { return {{data_, data() + first}, count}; }
  [[nodiscard]] const std::shared_ptr<const float>& owner() const { return data_; }

 private:
  std::shared_ptr<const float> data_;
  std::size_t size_ = 0;
};

/// A vector, and how much it counts: usually its samples.
struct Weighted {
  Vector values{};
  double weight = 0;
};

/// What the model or a replica trains from. Checkpoints hold it, and it must be finite when a round ends.
struct State {
  /// All tensors, one after another.
  Vector weights{};
  /// The optimizer's vectors, such as Adam's two, each as long as the weights. With none, it starts afresh.
  std::vector<Vector> optimizer{};
  /// The steps that the optimizer has taken.
  std::uint64_t updates = 0;
  /// The method's own. The model has `MethodSpec::model_vectors` of them, each as long as the weights.
  std::vector<Vector> vectors{};
  std::vector<double> numbers{};
};

/// One round, as every node sees it. Replicas get it as const, so the other functions are for `Method::combine`.
class TROUPE_API Round {
 public:
  virtual ~Round() = default;

  [[nodiscard]] virtual std::uint32_t replicas() const = 0;
  /// Under `keeps_state`: whether a replica has no state yet, or has lost it with its node.
  [[nodiscard]] virtual bool is_fresh(std::uint32_t replica) const = 0;
  /// The run's step count before this round. Each batch is a step.
  [[nodiscard]] virtual std::uint64_t steps_before() const = 0;
  /// Of all replicas together. It is 0 only under `makes_model_on_demand`.
  [[nodiscard]] virtual std::uint64_t batches() const = 0;
  [[nodiscard]] virtual std::uint64_t batch_size() const = 0;
  /// A generator that starts alike at every call in a round, so keep one to draw several numbers.
  [[nodiscard]] virtual Random random() const = 0;
  [[nodiscard]] virtual const Hyperparameters& hyperparameters() const = 0;

  [[nodiscard]] virtual const std::vector<Tensor>& tensors() const = 0;
  /// 1 for each weight that is trained, and 0 for the others, such as a batch norm's statistics.
  [[nodiscard]] virtual const Vector& trained() const = 0;
  /// How many vectors the job's optimizer keeps.
  [[nodiscard]] virtual std::size_t optimizer_vectors() const = 0;

  /// The run's model, which is validated, saved and returned. `combine` changes it.
  [[nodiscard]] virtual const State& model() const = 0;
  [[nodiscard]] virtual State& model() = 0;

  /// A vector of `element(i)`. Several threads call that at once.
  template <class Element>
  [[nodiscard]] Vector make(std::size_t size, const Element& element) const {
    const std::shared_ptr<float> values = allocate(size);
    in_parallel(size, [&element, out = values.get()](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) out[i] = static_cast<float>(element(i));
    });
    return {values, size};
  }
  /// Floats from the run's pool, for you to fill and then make a Vector of.
  [[nodiscard]] virtual std::shared_ptr<float> allocate(std::size_t size) const = 0;
  /// Cuts [0, size) into ranges, and shares them with the node's idle threads.
  virtual void in_parallel(std::size_t size, const std::function<void(std::size_t, std::size_t)>& work) const = 0;

  /// The weighted mean of the `size` floats that each replica gave to it, and the sum of the weights. If that is 0,
  /// the mean is NaN. A node sends and receives about twice `size`, however many replicas there are.
  virtual coroutine::Task<Weighted> reduce(std::size_t size) = 0;
  /// What each replica gave to it, by replica: an empty vector from one that gave nothing. Every node receives all.
  virtual coroutine::Task<std::vector<Weighted>> gather() = 0;
  /// Steps the job's optimizer on the model, with a mean gradient. It includes `update_untrained`.
  virtual void step(const Vector& gradient) = 0;
  /// After `reduce` or `gather`: moves the model's untrained tensors by the statistics of the replicas' last batches.
  virtual void update_untrained() = 0;
};

/// A copy of the model, with its share of one round's batches.
class TROUPE_API Replica {
 public:
  static constexpr std::uint64_t all = std::numeric_limits<std::uint64_t>::max();

  virtual ~Replica() = default;

  /// From 0 to `round().replicas() - 1`.
  [[nodiscard]] virtual std::uint32_t index() const = 0;
  [[nodiscard]] virtual const Round& round() const = 0;
  /// It starts with the model's weights and optimizer. Under `keeps_state`, it starts as the last round left it,
  /// with the model's weights if that left none.
  [[nodiscard]] virtual State& state() = 0;
  /// The replica must use them all. Short rounds may have none for it.
  [[nodiscard]] virtual std::uint64_t batches_left() const = 0;

  /// Takes an optimizer step on each of so many batches, as far as there are any, and returns their samples' weight.
  /// A step that is not finite is left out, and NaN-stop hears of it.
  virtual coroutine::Task<double> train(std::uint64_t batches) = 0;
  coroutine::Task<double> train() { return train(all); }
  /// The mean gradient of the next batch. It is zeros, with a weight of 0, if there is no batch or it is not finite.
  virtual coroutine::Task<Weighted> gradient() = 0;
  /// Once after each `gradient`: steps the job's optimizer on the replica's state, unless that gave no finite one.
  virtual void step(const Vector& gradient) = 0;

  /// To another replica in this round. It does not wait.
  virtual void send(std::uint32_t to, Vector values) = 0;
  /// The next vector that a replica sends to this one in this round.
  virtual coroutine::Task<Vector> receive(std::uint32_t from) = 0;

  /// If the round reduces, every replica must call this once. Several vectors count as one, end to end.
  virtual void give_to_reduce(std::span<const Vector> parts, double weight) = 0;
  void give_to_reduce(const Vector& values, double weight) { give_to_reduce(std::span(&values, 1), weight); }
  virtual void give_to_gather(Vector values, double weight) = 0;
};

}  // namespace method

struct MethodSpec {
  /// How a round's batches go to the replicas.
  enum class Order : std::uint8_t {
    /// One each in turn, from replica 0.
    turns,
    /// The same, but from where the last round stopped, so that short rounds pass no replica over.
    continuous_turns,
    /// Each replica gets consecutive batches.
    runs,
  };

  std::string name{};
  /// The method's own, by which nodes and checkpoints are compared.
  Settings settings{};
  /// With local data it is not used: each node that has some is one replica.
  std::uint32_t replicas = 2;
  /// The most batches of one replica in a round; 0 makes a round an epoch.
  std::uint64_t period = 10;
  Order order = Order::turns;
  /// Replicas keep their state from round to round. It is lost with their node.
  bool keeps_state = false;
  /// `combine` brings the model up to date only in a round without batches. The run asks for one before it
  /// validates, saves or ends, and drops what it does to the replicas' states.
  bool makes_model_on_demand = false;
  /// How many `State::vectors` the model has. They start as zeros.
  std::size_t model_vectors = 0;
};

/// A topology of your own, for `Job::topology`. Its functions run on several threads and nodes at once, and run again
/// if a node is lost, so keep all that changes in a State.
class TROUPE_API Method {
 public:
  using Replica = method::Replica;
  using Round = method::Round;
  using State = method::State;
  using Task = coroutine::Task<>;
  using Vector = method::Vector;
  using Weighted = method::Weighted;

  virtual ~Method() = default;

  [[nodiscard]] virtual MethodSpec spec() const = 0;
  /// Runs for each replica, on a trainer's thread.
  virtual Task train(Replica& replica) const = 0;
  /// Then runs on every node, and must do the same on all.
  virtual Task combine(Round& round) const = 0;
  /// Whether to end a round before its period is over. It is asked after each turn of the replicas, with what
  /// `Round::random` would be in the next round. It must return quickly.
  [[nodiscard]] virtual bool ends_early(Random /*next*/, std::uint32_t /*replicas*/) const { return false; }
};

}  // namespace troupe
