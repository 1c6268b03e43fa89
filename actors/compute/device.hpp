#pragma once

// Where a node computes. The actors use the CPU and GPUs alike through this, and cpu_device.cpp and gpu_device.cpp have
// the two kinds.

#include <functional>
#include <memory>

#include "actors/compute/work.hpp"

namespace troupe {

class Gpu;
class PendingUpdate;
struct Node;

/// What a trainer has to compute on.
struct Operands {
  const FetchedBatch& fed;
  const Floats& weights;
  /// The samples of each portion in the batch, and their random numbers.
  std::span<const Range> portions{};
  std::span<const Random> random{};
  /// Hears that the gradient is complete from an offset on. It may be null.
  const std::function<void(std::size_t)>* complete = nullptr;
  /// As in Work.
  Floats carried{};
};

/// One trainer's model on the device. It is used only on the trainer's thread.
class DeviceModel {
 public:
  virtual ~DeviceModel() = default;

  /// Returns the summed loss, and fills `pass.outputs`.
  virtual double score(Pass& pass, const Operands& operands) = 0;
  /// Gives the term its gradient, loss and statistics. They may stay on the device until `download`. A rollout's term
  /// gets its experience instead, and its number of samples.
  virtual void compute_gradient(Pass& pass, const Operands& operands, PartialSum& term) = 0;
  /// After an exception, which may have left the model in no state to go on.
  virtual void forget_model() {}
  virtual void close() = 0;
};

class Device {
 public:
  struct Traits {
    /// A runner's call returns before its work is done. So nobody can time it, or read a part of the gradient early.
    bool only_queues_work = false;
    /// Trainers may begin a step's gradient before the step before it is committed.
    bool runs_ahead = false;
  };

  virtual ~Device() = default;

  [[nodiscard]] virtual Traits traits() const = 0;
  /// How many portions of that size a runner should get in one call: a power of two.
  [[nodiscard]] virtual std::uint64_t portions_at_once(const Node& node, std::uint64_t samples) const = 0;
  [[nodiscard]] virtual std::unique_ptr<DeviceModel> make_model(const Node& node, std::uint32_t trainer) const = 0;
  /// The optimizer's step.
  [[nodiscard]] virtual std::shared_ptr<PendingUpdate> make_update(const Node& node, UpdateSettings settings,
                                                                   Averaged gradient, ModelState before) const = 0;

  /// Floats in the host's memory, in the form that runners take.
  [[nodiscard]] virtual Floats take(const Floats& vector) const = 0;
  /// On a feeder's thread: sends a batch on its way, if it has one to go.
  [[nodiscard]] virtual std::shared_ptr<StagedBatch> stage(std::uint32_t trainer, const Batch& batch) const = 0;

  // These two are for the trainer's thread.

  /// Adds a gradient that the trainer has computed into another.
  virtual void add(std::uint32_t trainer, const Floats& sum, const Floats& gradient) const = 0;
  /// Brings a term into the host's memory, if it is not there. It waits.
  virtual void download(const Node& node, std::uint32_t trainer, PartialSum& term) const = 0;
};

std::shared_ptr<const Device> cpu_device();
/// With a GPU for each trainer.
std::shared_ptr<const Device> gpu_device(std::vector<std::shared_ptr<Gpu>> cards, bool runs_ahead);

}  // namespace troupe
