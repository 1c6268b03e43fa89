#include "models/gpu.hpp"

#include "core/check.hpp"
#include "core/mirror.hpp"
#include "models/cuda/bucket_exchange.hpp"
#include "models/cuda/network.hpp"
#include "models/cuda/replays.hpp"
#include "models/cuda/staging.hpp"
#include "models/cuda/stepper.hpp"

namespace troupe::gpu {
namespace {

struct Vector final : CardMemory {
  explicit Vector(Memory taken) : memory(std::move(taken)) {}

  // On a stream of its own, so that it waits for no training.
  void copy_to(std::span<float> host) const override {
    const OnCard on_card(ordinal);
    const Stream stream = make_stream();
    copy(host.data(), memory.get(), host.size_bytes(), stream.get());
    wait_on_host(stream.get());
  }

  Memory memory;
  int ordinal = current_card();
};

std::unique_ptr<CudaModel> make_model(const std::shared_ptr<const GpuJob>& job, cudaStream_t stream) {
  if (job->network) return make_network(job, stream);
  std::unique_ptr<Model> model = job->model();
  require(dynamic_cast<CudaModel*>(model.get()) != nullptr, "the job's model factory returned no CudaModel");
  return std::unique_ptr<CudaModel>(static_cast<CudaModel*>(model.release()));
}

/// What a GPU holds from its first use until it is closed.
struct GpuResources {
  explicit GpuResources(const std::shared_ptr<const GpuJob>& job)
      : model(make_model(job, stream.get())), stepper(*job, stream.get()) {
    if (!job->buckets.empty()) exchange.emplace(*job, stream.get());
  }

  Stream stream = make_stream();
  std::unique_ptr<CudaModel> model;
  Stepper stepper;
  std::optional<BucketExchange> exchange;
  // Apart, so that weights and gradients take turns among few addresses.
  MemoryPool weights;
  MemoryPool slots;
  MemoryPool gradients;

  /// A pass's random numbers and batch.
  Memory inputs;
  std::size_t batch_capacity = 0;
  std::size_t most_samples = 0;
  Hyperparameters hyperparameters;
  Replays replays;
};

class CudaGpu final : public Gpu {
 public:
  CudaGpu(std::shared_ptr<const GpuJob> job, int ordinal, std::size_t index)
      : job_(std::move(job)), ordinal_(ordinal), index_(index) {}

  std::shared_ptr<StagedBatch> stage(const Batch& batch) override {
    select();
    if (!staging_) staging_.emplace();
    return staging_->send(batch);
  }

  void compute_gradient(Pass& pass, StagedBatch& batch, const Floats& weights, const Floats& into) override {
    const auto in_use = open();
    const Gradient gradient = gradient_in(into);
    const float* at = address(weights, workings_->weights);
    const double weight = pass.weight;
    take_in(pass, batch, gradient.sums);
    const auto launch = [&] {
      CudaPass on_card = describe(pass, at, gradient.sums);
      BucketProgress progress(job_->buckets);
      if (workings_->exchange)
        on_card.gradient_ready = [&](std::size_t offset) {
          workings_->exchange->mark_complete(progress.reach(offset));
        };
      if (!job_->spec.overwrites_gradient)
        check(cudaMemsetAsync(gradient.values.data(), 0, gradient.values.size_bytes(), stream()),
              "to clear a gradient");
      workings_->model->cuda_gradient(on_card, gradient.values);
      check_launches(*workings_->model);
      on_card.gradient_ready(0);
    };
    job_->is_replayable ? workings_->replays.run(stream(), pass.batch.size(), at, gradient.values.data(), launch)
                        : launch();
    if (pass.weight != weight) copy(&gradient.sums[Gradient::weight], &pass.weight, sizeof weight, stream());
  }

  double score(Pass& pass, StagedBatch& batch, const Floats& weights) override {
    const auto in_use = open();
    const Memory memory = workings_->gradients.take(Gradient::first_statistic * sizeof(double));
    const std::span sums(as<double>(memory), Gradient::first_statistic);
    take_in(pass, batch, sums);
    CudaPass on_card = describe(pass, address(weights, workings_->weights), sums);
    workings_->model->cuda_score(on_card);
    check_launches(*workings_->model);
    double loss = 0;
    pass.outputs.resize(on_card.outputs.size());
    copy(pass.outputs.data(), on_card.outputs.data(), on_card.outputs.size_bytes(), stream());
    copy(&loss, on_card.loss, sizeof loss, stream());
    wait_on_host(stream());
    return loss;
  }

  void add(const Floats& sum, const Floats& gradient) override {
    const auto in_use = open();
    const Gradient left = gradient_in(sum);
    const Gradient right = gradient_in(gradient);
    gpu::add(stream(), left.values.data(), right.values.data(), left.values);
    gpu::add(stream(), left.sums.data(), right.sums.data(), left.sums);
  }

  void download(const Floats& from, std::span<float> values, LossSums& tally) override {
    const auto in_use = open();
    const Gradient gradient = gradient_in(from);
    std::vector<double> sums(gradient.sums.size());
    copy(values.data(), gradient.values.data(), values.size_bytes(), stream());
    copy(sums.data(), gradient.sums.data(), gradient.sums.size_bytes(), stream());
    wait_on_host(stream());
    tally.loss = sums[Gradient::loss];
    tally.sums.assign(sums.begin() + Gradient::first_statistic, sums.end());
  }

  // A copy from memory that is not pinned has read it all by the time that the call returns.
  void upload(std::span<const float> values, const LossSums& tally, const Floats& into) override {
    const auto in_use = open();
    const Gradient gradient = gradient_in(into);
    std::vector<double> sums = tally.sums;
    sums.insert(sums.begin(), {tally.weight, tally.loss});
    sums.resize(gradient.sums.size());
    copy(gradient.values.data(), values.data(), values.size_bytes(), stream());
    copy(gradient.sums.data(), sums.data(), gradient.sums.size_bytes(), stream());
  }

  void all_reduce(const Floats& earlier, const Floats& last, Communicator& group, NumberType travels_as,
                  const Floats& sum) override {
    const auto in_use = open();
    workings_->exchange->all_reduce(gradient_in(earlier), gradient_in(last), group, travels_as, gradient_in(sum));
  }

  void begin_step(const GpuStep& step) override {
    const auto in_use = open();
    const auto change = [&](const Floats& before, const Floats& after, const MemoryPool& pool) {
      return VectorChange{address(before, pool), address(after, pool)};
    };
    StepLaunch vectors{.gradient = gradient_in(step.gradient),
                       .weights = change(step.before.weights, step.after.weights, workings_->weights)};
    for (std::size_t i = 0; i < step.before.slots.size(); ++i)
      vectors.slots.at(i) = change(step.before.slots[i], step.after.slots[i], workings_->slots);
    workings_->stepper.begin(step, vectors, *workings_->model);
  }

  std::optional<GpuOutcome> outcome() override {
    const auto in_use = open();
    return workings_->stepper.outcome();
  }

  void make_current() override { const auto in_use = open(); }

  void close() override {
    // A call that overran its time still needs the model.
    const std::unique_lock in_use(mutex_, std::try_to_lock);
    if (!in_use || !workings_) return;
    const std::unique_ptr<GpuResources> closing = std::move(workings_);
    // Whatever failed on the GPU has been reported, or belongs to work that was given up.
    cudaStreamSynchronize(closing->stream.get());
  }

 private:
  void select() const { check(cudaSetDevice(ordinal_), "to open the card"); }

  [[nodiscard]] std::unique_lock<std::mutex> open() {
    std::unique_lock in_use(mutex_);
    select();
    if (!workings_) workings_ = std::make_unique<GpuResources>(job_);
    return in_use;
  }

  [[nodiscard]] cudaStream_t stream() const { return workings_->stream.get(); }

  /// This GPU's copy, which is made if there is none: from the host's, or else to be filled.
  const Memory& memory_of(const Floats& vector, const MemoryPool& pool, std::size_t bytes) {
    Mirror& mirror = *vector.mirror();
    std::shared_ptr<CardMemory>& own = mirror.cards[index_];
    if (!own) {
      const auto made = std::make_shared<Vector>(pool.take(bytes));
      copy(made->memory.get(), mirror.host.data(), mirror.host.span().size_bytes(), stream());
      own = made;
    }
    return static_cast<Vector&>(*own).memory;
  }

  float* address(const Floats& vector, const MemoryPool& pool) {
    return as<float>(memory_of(vector, pool, job_->size * sizeof(float)));
  }

  Gradient gradient_in(const Floats& vector) {
    if (vector.empty()) return {};
    const std::size_t sums_at = aligned(job_->size * sizeof(float));
    const std::size_t sum_count = Gradient::first_statistic + job_->spec.statistics;
    const Memory& memory = memory_of(vector, workings_->gradients, sums_at + (sum_count * sizeof(double)));
    return {{as<float>(memory), job_->size}, {as<double>(memory, sums_at), sum_count}};
  }

  static constexpr std::size_t batch_offset = aligned(sizeof(Random));

  void take_in(const Pass& pass, StagedBatch& batch, std::span<double> sums) {
    if (job_->network) job_->network->check_targets(pass.batch, pass.training);
    const Slot& slot = static_cast<Slot&>(batch);
    GpuResources& own = *workings_;
    const bool outgrows = !own.inputs || slot.bytes > own.batch_capacity;
    if (outgrows || pass.batch.size() > own.most_samples || pass.hyperparameters != own.hyperparameters) {
      own.replays = {};
      own.most_samples = std::max(own.most_samples, pass.batch.size());
      own.hyperparameters = pass.hyperparameters;
    }
    if (outgrows) {
      wait_on_host(stream());
      own.inputs = allocate(batch_offset + slot.bytes);
      own.batch_capacity = slot.bytes;
    }
    wait_on_card(stream(), slot.idle);
    begin_pass(stream(), slot.on_card.get(), {own.inputs.get() + batch_offset, slot.bytes}, pass.random,
               as<Random>(own.inputs), pass.weight, sums);
    record(slot.idle, stream());
  }

  CudaPass describe(Pass& pass, const float* weights, std::span<double> sums) const {
    CudaPass on_card{.host = pass,
                     .stream = stream(),
                     .weights = {weights, job_->size},
                     .random = as<Random>(workings_->inputs),
                     .loss = &sums[Gradient::loss],
                     .statistics = pass.training ? sums.subspan(Gradient::first_statistic) : std::span<double>()};
    find_columns(workings_->inputs.get() + batch_offset, on_card);
    return on_card;
  }

  std::shared_ptr<const GpuJob> job_;
  int ordinal_;
  std::size_t index_;
  /// Used only by the feeder.
  std::optional<Staging> staging_;
  std::mutex mutex_;
  std::unique_ptr<GpuResources> workings_;
};

class CudaGpuMaker final : public GpuMaker {
 public:
  [[nodiscard]] std::uint32_t count() const override {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    require(driver > 0, "this machine has no NVIDIA driver");
    int cards = 0;
    const cudaError_t status = cudaGetDeviceCount(&cards);
    require(status == cudaSuccess, "{}", cudaGetErrorString(status));
    return cards;
  }

  [[nodiscard]] std::shared_ptr<Gpu> make(std::shared_ptr<const GpuJob> job, std::uint32_t ordinal,
                                          std::size_t index) const override {
    require(job->network || job->is_cuda_model, "the model runs only on the CPU; for a GPU, derive it from CudaModel");
    return std::make_shared<CudaGpu>(std::move(job), static_cast<int>(ordinal), index);
  }
};

}  // namespace
}  // namespace troupe::gpu

const troupe::GpuMaker* troupe_cuda() {
  static const troupe::gpu::CudaGpuMaker maker;
  return &maker;
}
