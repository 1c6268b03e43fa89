#pragma once

// Part of torch.hpp, and not for hosts to include: the passes of a module.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <torch/utils.h>

#include <array>
#include <bit>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "troupe/cuda.hpp"
#include "troupe/detail/torch_state.hpp"

#ifdef TROUPE_TORCH_CUDA
#include <ATen/autocast_mode.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace troupe {

/// A batch's columns, by name. The first dimension of each counts the samples.
using TorchColumns = std::map<std::string, torch::Tensor>;

namespace detail {

struct TorchModule {
  std::shared_ptr<torch::nn::Module> module;
  std::function<torch::Tensor(const TorchColumns&)> forward;
  std::function<torch::Tensor(const torch::Tensor& outputs, const TorchColumns&)> loss;
};

/// Has a device's one generator to itself, seeded, and then puts it back as it was.
class TorchSeed {
 public:
  TorchSeed(torch::Device device, std::uint64_t seed)
      : lock_(mutex_of(device)), generator_(at::globalContext().defaultGenerator(device)), before_(state()) {
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_current_seed(seed);
    seeded_ = generator_.get_state();
  }
  TorchSeed(const TorchSeed&) = delete;
  TorchSeed& operator=(const TorchSeed&) = delete;
  ~TorchSeed() {
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_state(before_);
  }

  [[nodiscard]] bool was_drawn_from() { return !state().equal(seeded_); }

 private:
  static std::mutex& mutex_of(torch::Device device) {
    static std::array<std::mutex, 64> mutexes;
    return mutexes[device.is_cpu() ? 0 : (device.index() + 1) % mutexes.size()];
  }

  torch::Tensor state() {
    const std::scoped_lock lock(generator_.mutex());
    return generator_.get_state();
  }

  std::scoped_lock<std::mutex> lock_;
  at::Generator generator_;
  torch::Tensor before_;
  torch::Tensor seeded_;
};

class TorchModel final : public CudaModel {
 public:
  TorchModel(std::function<TorchModule()> make, Metrics metrics)
      : make_(std::move(make)), metrics_(std::move(metrics)), own_(made_with(0)), state_(*own_.module) {
    if (!own_.module->is_training()) return;
    for (const auto& part : own_.module->modules(false)) {
      if (!part->is_training()) never_training_.push_back(part);
    }
  }

  [[nodiscard]] ModelSpec spec() const override {
    return {.tensors = state_.tensors(), .metrics = metrics_, .statistics = state_.statistics()};
  }

  void initialize(std::span<float> weights, Random& random) const override {
    TorchState(*made_with(random()).module).copy_to(torch_view(weights, torch::kCPU));
  }

  void check(const Schema& schema) const override {
    for (const Column& column : schema) {
      if (column.type == ColumnType::keys)
        throw InputError("torch_model: the column \"" + column.name + "\" has ragged keys, which no tensor holds");
    }
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    use_one_thread();
    return briefly([&] { return train(on_host(pass), gradient, pass.statistics).item<double>(); });
  }

  double score(Pass& pass) override {
    use_one_thread();
    const torch::NoGradGuard no_gradient;
    return briefly([&] {
      const Forward done = forward(on_host(pass), true);
      copy_outputs(done.outputs, pass);
      return done.loss.item<double>();
    });
  }

  void predict(Pass& pass) override {
    const torch::NoGradGuard no_gradient;
    briefly([&] { copy_outputs(forward(on_host(pass), false).outputs, pass); });
  }

  void update_state(std::span<float> weights, std::span<const double> statistics) const override {
    state_.add_mean_change(torch_view(weights, torch::kCPU), torch_view(statistics, torch::kCPU));
  }

#ifdef TROUPE_TORCH_CUDA
  void cuda_gradient(CudaPass& pass, std::span<float> gradient) override {
    const c10::cuda::CUDAStreamGuard on_stream(as_torch_stream(pass.stream));
    briefly([&] {
      const Call call = on_card(pass);
      torch_view(std::span(pass.loss, 1), call.device).copy_(train(call, gradient, pass.statistics));
    });
  }

  void cuda_score(CudaPass& pass) override {
    const c10::cuda::CUDAStreamGuard on_stream(as_torch_stream(pass.stream));
    const torch::NoGradGuard no_gradient;
    briefly([&] {
      const Call call = on_card(pass);
      const Forward done = forward(call, true);
      torch_view(std::span(pass.loss, 1), call.device).copy_(done.loss);
      outputs_on_card_ = done.outputs.to(torch::kFloat32).contiguous();
      pass.outputs = {outputs_on_card_.data_ptr<float>(), static_cast<std::size_t>(outputs_on_card_.numel())};
    });
  }

  void cuda_update_state(CUstream_st* stream, std::span<float> weights, std::span<const double> statistics) override {
    const c10::cuda::CUDAStreamGuard on_stream(as_torch_stream(stream));
    const torch::Device device = on_stream.current_device();
    state_.add_mean_change(torch_view(weights, device), torch_view(statistics, device));
  }
#else
  void cuda_gradient(CudaPass& pass, std::span<float> /*gradient*/) override { cuda_score(pass); }
  void cuda_score(CudaPass& /*pass*/) override {
    throw InputError("torch_model: for a GPU, define TROUPE_TORCH_CUDA and link a LibTorch that has CUDA");
  }
#endif

 private:
  struct Call {
    Pass& pass;
    torch::Device device;
    torch::Tensor weights;
    TorchColumns columns{};
  };

  struct Forward {
    torch::Tensor outputs{};
    torch::Tensor loss{};
  };

  /// LibTorch's messages end in a long stack trace.
  template <class Work>
  static std::invoke_result_t<Work> briefly(const Work& work) {
    try {
      return work();
    } catch (const c10::Error& error) {
      throw Error(std::string("LibTorch: ") + error.what_without_backtrace());
    }
  }

  /// Trainers are the parallelism, and a sum that is split among threads depends on their number.
  static void use_one_thread() {
    if (at::get_num_threads() != 1) at::set_num_threads(1);
    // That does not reach OpenBLAS, which takes every core of the machine, whatever the process's quota.
    static std::once_flag once;
    std::call_once(once, [] {
      if (void* set_threads = dlsym(RTLD_DEFAULT, "openblas_set_num_threads"))
        reinterpret_cast<void (*)(int)>(set_threads)(1);
    });
  }

  [[nodiscard]] TorchModule made_with(std::uint64_t seed) const {
    const TorchSeed seeded(torch::kCPU, seed);
    return briefly(make_);
  }

  /// It copies, because modules may work in place, and BLAS may round by alignment.
  static void add_column(Call& call, const Column& column, const torch::Tensor& flat) {
    std::vector<std::int64_t> sizes(column.shape.begin(), column.shape.end());
    sizes.insert(sizes.begin(), static_cast<std::int64_t>(call.pass.batch.size()));
    call.columns[column.name] = flat.view(sizes).clone();
  }

  static Call on_host(Pass& pass) {
    Call call{pass, torch::kCPU, torch_view(pass.weights, torch::kCPU)};
    for (const Column& column : pass.batch.schema()) {
      add_column(call, column,
                 column.type == ColumnType::dense ? torch_view(pass.batch.dense(column.name), call.device)
                                                  : torch_view(pass.batch.integers(column.name), call.device));
    }
    return call;
  }

  static void copy_outputs(const torch::Tensor& outputs, Pass& pass) {
    pass.outputs.resize(outputs.numel());
    torch_view(std::span(pass.outputs), torch::kCPU).copy_(outputs.reshape(-1));
  }

#ifdef TROUPE_TORCH_CUDA
  class Autocast {
   public:
    explicit Autocast(const Call& call) {
      at::autocast::set_autocast_dtype(at::kCUDA, at::kBFloat16);
      at::autocast::set_autocast_enabled(at::kCUDA, call.device.is_cuda() && call.pass.precision == Precision::bf16);
    }
    Autocast(const Autocast&) = delete;
    Autocast& operator=(const Autocast&) = delete;
    ~Autocast() {
      // The cache holds this step's weights.
      at::autocast::clear_cache();
      at::autocast::set_autocast_enabled(at::kCUDA, was_enabled_);
      at::autocast::set_autocast_dtype(at::kCUDA, earlier_type_);
    }

   private:
    bool was_enabled_ = at::autocast::is_autocast_enabled(at::kCUDA);
    at::ScalarType earlier_type_ = at::autocast::get_autocast_dtype(at::kCUDA);
  };

  static c10::cuda::CUDAStream as_torch_stream(CUstream_st* stream) {
    return c10::cuda::getStreamFromExternal(stream, c10::cuda::current_device());
  }

  Call on_card(const CudaPass& pass) {
    const torch::Device device(torch::kCUDA, c10::cuda::current_device());
    if (!std::exchange(is_on_card_, true)) own_.module->to(device);
    Call call{pass.host, device, torch_view(pass.weights, device)};
    for (const Column& column : pass.host.batch.schema()) {
      add_column(call, column,
                 column.type == ColumnType::dense ? torch_view(pass.dense.at(column.name), device)
                                                  : torch_view(pass.integers.at(column.name), device));
    }
    return call;
  }

  bool is_on_card_ = false;
  torch::Tensor outputs_on_card_;
#endif

  [[nodiscard]] torch::Tensor summed_loss(const torch::Tensor& outputs, const Call& call) const {
    const torch::Tensor loss = own_.loss(outputs, call.columns);
    const auto samples = static_cast<std::int64_t>(call.pass.batch.size());
    const auto weight = call.columns.find("weight");
    const bool is_weighted = weight != call.columns.end();
    if (loss.dim() == 0 && is_weighted)
      throw InputError("torch_model: the samples have weights, so the loss must give a value for each sample");
    if (loss.dim() == 0) return loss.to(torch::kFloat32) * samples;
    if (loss.size(0) != samples)
      throw InputError("torch_model: the loss must be the batch's mean, or have a first dimension of samples");
    const torch::Tensor each = loss.to(torch::kFloat32).reshape({samples, -1}).mean(1);
    return (is_weighted ? each * weight->second.reshape(-1) : each).sum();
  }

  Forward forward(const Call& call, bool with_loss) {
    own_.module->train(call.pass.training);
    for (const auto& part : never_training_) part->eval();
    state_.use_weights(call.weights);
#ifdef TROUPE_TORCH_CUDA
    const Autocast autocast(call);
#endif
    // Only a module that is seen to draw has to wait for the generator again.
    std::optional<bool>& draws = draws_[call.pass.training ? 1 : 0];
    std::optional<TorchSeed> seeded;
    if (draws.value_or(true)) seeded.emplace(call.device, call.pass.random());
    // A write through .data() shows only in the values. They are compared ever more rarely, so that it costs nothing.
    const bool compares = call.device.is_cpu() && std::has_single_bit(call.pass.step);
    const torch::Tensor before = compares ? call.weights.clone() : torch::Tensor();
    Forward done{own_.forward(call.columns)};
    if (with_loss) done.loss = summed_loss(done.outputs, call);
    if (!draws) draws = seeded->was_drawn_from();
    state_.require_only_buffers_changed();
    if (compares && !before.equal(call.weights))
      throw InputError("torch_model: forward changed a parameter through .data(), and trainers share those");
    return done;
  }

  torch::Tensor train(const Call& call, std::span<float> gradient, std::span<double> statistics) {
    const torch::Tensor loss = forward(call, true).loss;
    state_.use_gradient(torch_view(gradient, call.device));
    if (loss.requires_grad()) {
      loss.backward();
    } else if (std::ranges::any_of(state_.tensors(), &Tensor::trained)) {
      throw InputError("torch_model: the loss depends on no parameter that is trained; is it detached?");
    }
    if (!statistics.empty())
      state_.measure_buffers(call.weights, call.pass.batch.size(), torch_view(statistics, call.device));
    return loss.detach();
  }

  std::function<TorchModule()> make_;
  Metrics metrics_;
  TorchModule own_;
  TorchState state_;
  /// Such as a frozen batch norm.
  std::vector<std::shared_ptr<torch::nn::Module>> never_training_;
  /// When evaluating, and when training.
  std::array<std::optional<bool>, 2> draws_;
};

}  // namespace detail
}  // namespace troupe
