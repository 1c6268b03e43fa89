#pragma once

// What the actors ask of a GPU. models/cuda, a module that is loaded on demand, provides it.

#include <memory>
#include <optional>
#include <vector>

#include "core/communicator.hpp"
#include "core/state.hpp"
#include "models/blocks.hpp"
#include "models/formulas.hpp"
#include "troupe/job.hpp"

namespace troupe {

namespace graph {
struct Graph;
struct Node;
enum class Bf16 : std::uint8_t;
}  // namespace graph
struct GraphPurpose;

/// A built-in network. Several threads may call it at once.
class GpuNetwork {
 public:
  virtual ~GpuNetwork() = default;

  [[nodiscard]] virtual graph::Graph lowered(GraphPurpose purpose, const Schema& schema,
                                             graph::Bf16 (*bf16)(const graph::Graph&, const graph::Node&)) const = 0;
  virtual void check_targets(const Batch& batch, bool training) const = 0;
};

/// What the GPUs of one run on one node share.
struct GpuJob {
  /// Without it, `model` must make a CudaModel.
  std::shared_ptr<const GpuNetwork> network{};
  ModelFactory model{};
  bool is_cuda_model = false;
  bool is_replayable = false;
  ModelSpec spec{};
  std::size_t size = 0;
  Precision precision = Precision::float32;
  Clipping clip{};
  std::vector<Block> blocks{};
  /// For each tensor, the number of its formula in a step.
  std::vector<std::size_t> group_of{};
  /// Empty without NCCL.
  std::vector<Range> buckets{};
};

/// A batch in a GPU's memory, or on its way there.
class StagedBatch {
 public:
  virtual ~StagedBatch() = default;
};

/// An optimizer step from one state into another, both mirrored.
struct GpuStep {
  Floats gradient{};
  ModelState before{};
  ModelState after{};
  std::vector<formula::Step> formulas{};
  bool measures = false;
};

struct GpuOutcome {
  bool is_finite = false;
  double weight = 0;
  double loss = 0;
  /// Of each block of the gradient, if the step measured them.
  std::vector<double> squares{};
};

/// One trainer's use of one GPU. Calls come from the trainer's thread, and only queue work unless they say that they
/// wait. Vectors are mirrored, and a gradient carries its weight, loss and statistics with it.
class Gpu {
 public:
  virtual ~Gpu() = default;

  /// Starts the GPU, and makes it the thread's current one. The other calls do so too.
  virtual void make_current() = 0;
  /// For the feeder's thread. It waits if too many batches are on their way.
  virtual std::shared_ptr<StagedBatch> stage(const Batch& batch) = 0;

  virtual void compute_gradient(Pass& pass, StagedBatch& batch, const Floats& weights, const Floats& gradient) = 0;
  /// Waits. Returns the summed loss, and fills `pass.outputs`.
  virtual double score(Pass& pass, StagedBatch& batch, const Floats& weights) = 0;
  virtual void add(const Floats& sum, const Floats& gradient) = 0;

  /// Waits.
  virtual void download(const Floats& gradient, std::span<float> values, LossSums& tally) = 0;
  virtual void upload(std::span<const float> values, const LossSums& tally, const Floats& gradient) = 0;
  /// Sums two gradients with those of the group's other GPUs. `last` is the latest that was computed: each of its
  /// buckets sets off as soon as it is complete. Either may be empty.
  virtual void all_reduce(const Floats& earlier, const Floats& last, Communicator& group, NumberType travels_as,
                          const Floats& sum) = 0;

  virtual void begin_step(const GpuStep& step) = 0;
  /// Of the latest step, once the GPU has finished it.
  virtual std::optional<GpuOutcome> outcome() = 0;

  /// Waits, and destroys the model. Vectors stay readable.
  virtual void close() = 0;
};

class GpuMaker {
 public:
  virtual ~GpuMaker() = default;

  /// Throws InputError, with the cause, if there are none.
  [[nodiscard]] virtual std::uint32_t count() const = 0;
  /// `index` is the GPU's place in a Mirror. Throws InputError if the model cannot run on it.
  [[nodiscard]] virtual std::shared_ptr<Gpu> make(std::shared_ptr<const GpuJob> job, std::uint32_t ordinal,
                                                  std::size_t index) const = 0;
};

}  // namespace troupe

extern "C" TROUPE_API const troupe::GpuMaker* troupe_cuda();
