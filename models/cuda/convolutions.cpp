#include "models/cuda/convolutions.hpp"

#include <cudnn.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "troupe/error.hpp"

namespace troupe::gpu {
namespace {

constexpr std::array<std::int64_t, 3> operand_ids = {1, 2, 3};

void check_cudnn(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw Error(fmt::format("cuDNN failed {}: {} {}", doing, cudnnGetErrorString(status), detail.data()));
}

/// Keeps the descriptors that it refers to alive.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) : held_(std::make_shared<Held>()) {
    check_cudnn(cudnnBackendCreateDescriptor(type, &held_->raw), "to make a descriptor");
  }

  [[nodiscard]] cudnnBackendDescriptor_t raw() const { return held_->raw; }
  [[nodiscard]] std::shared_ptr<void> shared() const { return {held_, raw()}; }

  template <class Value, std::size_t count>
  Descriptor& set(Name name, Type type, const std::array<Value, count>& values) {
    check_cudnn(cudnnBackendSetAttribute(raw(), name, type, count, static_cast<const void*>(values.data())),
                "to describe a convolution");
    return *this;
  }
  template <class Value>
  Descriptor& set(Name name, Type type, Value value) {
    return set(name, type, std::array<Value, 1>{value});
  }
  Descriptor& set(Name name, const Descriptor& part) {
    held_->parts.push_back(part.held_);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.raw());
  }

  [[nodiscard]] Descriptor finalized() const {
    check_cudnn(cudnnBackendFinalize(raw()), "to take a convolution");
    return *this;
  }

  /// `room` has as many values as are wanted at most.
  template <class Value>
  [[nodiscard]] std::vector<Value> get(Name name, Type type, std::vector<Value> room) const {
    std::int64_t count = 0;
    check_cudnn(cudnnBackendGetAttribute(raw(), name, type, std::ssize(room), &count, static_cast<void*>(room.data())),
                "to choose a kernel");
    room.resize(std::min(count, std::ssize(room)));
    return room;
  }
  [[nodiscard]] std::vector<Descriptor> get_parts(Name name, cudnnBackendDescriptorType_t type,
                                                  std::size_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> room(most);
    for (cudnnBackendDescriptor_t& part : room) {
      part = parts.emplace_back(type).raw();
      parts.back().held_->parts.push_back(held_);
    }
    parts.erase(parts.begin() + std::ssize(get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room)), parts.end());
    return parts;
  }

 private:
  struct Held {
    ~Held() { cudnnBackendDestroyDescriptor(raw); }

    cudnnBackendDescriptor_t raw = nullptr;
    std::vector<std::shared_ptr<Held>> parts;
  };

  std::shared_ptr<Held> held_;
};

std::int64_t wide(std::size_t size) { return static_cast<std::int64_t>(size); }

Descriptor images(std::int64_t id, Precision precision, std::size_t count, std::size_t channels, std::size_t height,
                  std::size_t width) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           precision == Precision::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, wide(32))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64,
           std::array{wide(count), wide(channels), wide(height), wide(width)})
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64,
           std::array{wide(height * width * channels), wide(1), wide(width * channels), wide(channels)})
      .finalized();
}

Descriptor sliding(const graph::Window& window) {
  const auto both_axes = [](std::size_t size) { return std::array{wide(size), wide(size)}; };
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, wide(2))
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, both_axes(window.padding))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, both_axes(window.padding))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, both_axes(1))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, both_axes(window.stride))
      .finalized();
}

/// cuDNN has other names for the same things in each direction.
struct Vocabulary {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name input, filters, output, sliding, alpha, beta;
};

constexpr std::array vocabularies = {
    Vocabulary{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    Vocabulary{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    Vocabulary{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

/// cuDNN infers the groups from the filters' having fewer channels than the input.
Descriptor describe(const Vocabulary& names, const op::Filters& layer, std::size_t samples, Precision precision) {
  const graph::Window& window = layer.window;
  return Descriptor(names.operation)
      .set(names.input, images(operand_ids[0], precision, samples, window.channels, window.height, window.width))
      .set(names.filters, images(operand_ids[1], precision, layer.out, layer.channels(), window.kernel, window.kernel))
      .set(names.output, images(operand_ids[2], precision, samples, layer.out, window.out_height(), window.out_width()))
      .set(names.sliding, sliding(window))
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
      .finalized();
}

bool is_exact_enough(const Descriptor& configuration, Precision precision) {
  const Descriptor engine =
      configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto notes = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  return std::ranges::all_of(notes, [&](cudnnBackendNumericalNote_t note) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return precision != Precision::float32;
    if (note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) return precision == Precision::bf16;
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  });
}

}  // namespace

Convolutions::Convolutions(cudaStream_t stream, Precision precision) : precision_(precision) {
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle), "to start");
  handle_ = own(handle, cudnnDestroy);
  check_cudnn(cudnnSetStream(handle, stream), "to start");
}

Convolutions::Plan Convolutions::make_plan(Wanted wanted, const op::Filters& layer, std::size_t samples) const {
  constexpr std::size_t most_candidates = 128;
  const Descriptor graph =
      Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATIONGRAPH_OPS,
               describe(vocabularies.at(static_cast<std::size_t>(wanted)), layer, samples, precision_))
          .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
          .finalized();
  // The first candidate whose workspace is modest, or else the one with the least.
  constexpr std::size_t modest_bytes = std::size_t{1} << 30U;
  std::optional<Plan> least;
  std::string last_failure;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      last_failure = fmt::format("; {}", error.what());
    }
  };
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Descriptor> candidates;
    attempt([&] {
      candidates = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                       .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                       .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                       .finalized()
                       .get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most_candidates);
    });
    for (const Descriptor& candidate : candidates) {
      attempt([&] {
        if (!is_exact_enough(candidate, precision_)) return;
        const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                    .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
                                    .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate)
                                    .finalized();
        const auto bytes = static_cast<std::size_t>(
            plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::vector{wide(0)}).at(0));
        if (!least || bytes < least->workspace_bytes) least = {plan.shared(), bytes};
      });
      if (least && least->workspace_bytes <= modest_bytes) return *least;
    }
  }
  if (least) return *least;
  throw Error(fmt::format(
      "cuDNN has no repeatable kernel for a convolution from {} to {} channels with kernel={} and groups={}{}",
      layer.window.channels, layer.out, layer.window.kernel, layer.groups, last_failure));
}

void Convolutions::run(Wanted wanted, const op::Filters& layer, std::size_t samples, const Operands& operands,
                       const MemoryPool& workspaces) {
  const auto [channels, height, width, kernel, stride, padding, ceil_mode] = layer.window;
  const std::array key = {static_cast<std::size_t>(wanted),
                          samples,
                          layer.out,
                          layer.groups,
                          channels,
                          height,
                          width,
                          kernel,
                          stride,
                          padding};
  auto plan = plans_.find(key);
  if (plan == plans_.end()) plan = plans_.emplace(key, make_plan(wanted, layer, samples)).first;
  // Few sizes, so that layers share them.
  const Memory workspace = workspaces.take(std::bit_ceil(plan->second.workspace_bytes));
  const Descriptor addresses = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                   .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, operand_ids)
                                   .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                                        std::array{operands.input.data, operands.filters.data, operands.output.data})
                                   .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.get())
                                   .finalized();
  check_cudnn(cudnnBackendExecute(handle_.get(), plan->second.descriptor.get(), addresses.raw()), "to convolve");
}

}  // namespace troupe::gpu
