#include <map>

#include "core/floats.hpp"
#include "core/halves.hpp"
#include "models/cpu/kernels.hpp"
#include "models/cpu/onednn_versions.hpp"
#include "troupe/error.hpp"

// Of libgomp, which oneDNN uses. Under Clang, <omp.h> belongs to another OpenMP library.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);

namespace troupe {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

/// Keeps oneDNN on the calling thread. OpenMP's count is per thread, and is put back because that may be the host's.
class SingleThreaded {
 public:
  SingleThreaded() : before_(omp_get_max_threads()) { omp_set_num_threads(1); }
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded() { omp_set_num_threads(before_); }

 private:
  int before_;
};

memory::dim dim(std::size_t size) { return static_cast<memory::dim>(size); }

void multiply(const Product& product) {
  const SingleThreaded single;
  const auto& [rows, columns, depth, left, right, result] = product;
  const dnnl::status status = dnnl::sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', dim(rows),
                                          dim(columns), dim(depth), 1, left.data, dim(left.transposed ? rows : depth),
                                          right.data, dim(right.transposed ? depth : columns), 0, result, dim(columns));
  if (status != dnnl::status::success) throw Error("oneDNN could not multiply two matrices");
}

constexpr auto f32 = memory::data_type::f32;
constexpr auto bf16 = memory::data_type::bf16;

/// Room for an operand in bf16.
class Rounded {
 public:
  memory view(const memory::desc& layout, const dnnl::engine& engine, const float* data) {
    if (onednn::type_of(layout) == f32) return {layout, engine, const_cast<float*>(data)};
    const std::size_t count = layout.get_size() / 2;
    if (room_.size() < packed_size(count)) room_ = Floats::allocate(packed_size(count));
    pack_halves(Compression::bf16, {data, count}, room_.data());
    return {layout, engine, room_.data()};
  }

 private:
  Floats room_;
};

/// One thread's products in bf16.
class Bf16Products {
 public:
  void multiply(const Product& product) {
    const SingleThreaded single;
    const Plan& plan = plan_for(product);
    plan.primitive.execute(stream_, {{DNNL_ARG_SRC, left_.view(plan.left, engine_, product.left.data)},
                                     {DNNL_ARG_WEIGHTS, right_.view(plan.right, engine_, product.right.data)},
                                     {DNNL_ARG_DST, {plan.result, engine_, product.result}},
                                     {DNNL_ARG_SCRATCHPAD, plan.scratch}});
  }

 private:
  struct Plan {
    memory::desc left;
    memory::desc right;
    memory::desc result;
    dnnl::primitive primitive{};
    memory scratch{};
  };

  const Plan& plan_for(const Product& product) {
    constexpr std::size_t most_plans = 256;
    const auto& [rows, columns, depth, left, right, result] = product;
    const std::tuple key(rows, columns, depth, left.transposed, right.transposed);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() == most_plans) plans_.clear();
    Plan plan{{{dim(rows), dim(depth)}, bf16, left.transposed ? Tag::ba : Tag::ab},
              {{dim(depth), dim(columns)}, bf16, right.transposed ? Tag::ba : Tag::ab},
              {{dim(rows), dim(columns)}, f32, Tag::ab}};
    const auto chosen = onednn::choose<dnnl::matmul>(engine_, plan.left, plan.right, plan.result);
    plan.primitive = dnnl::primitive(chosen);
    plan.scratch = {chosen.scratchpad_desc(), engine_};
    return plans_[key] = std::move(plan);
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<std::tuple<std::size_t, std::size_t, std::size_t, bool, bool>, Plan> plans_;
  Rounded left_;
  Rounded right_;
};

class DnnlConvolution final : public Convolution {
 public:
  DnnlConvolution(const Window& window, std::size_t out_channels, memory::data_type operands)
      : window_(window),
        operands_(operands),
        out_channels_(dim(out_channels)),
        weights_shape_{out_channels_, dim(window.channels), dim(window.kernel), dim(window.kernel)},
        plain_weights_(weights_shape_, f32, Tag::oihw) {}

  void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
               float* output) override {
    const SingleThreaded single;
    Plan& plan = plan_for(samples);
    const std::vector<float> no_bias(bias == nullptr ? static_cast<std::size_t>(out_channels_) : 0);
    plan.forward.load_weights(stream_, view(plain_weights_, weights));
    plan.forward.run(stream_, {{DNNL_ARG_SRC, input_.view(plan.read_input, engine_, input)},
                               {DNNL_ARG_WEIGHTS, plan.forward.weights},
                               {DNNL_ARG_BIAS, view(bias_layout(), bias == nullptr ? no_bias.data() : bias)},
                               {DNNL_ARG_DST, view(plan.output, output)}});
  }

  void input_gradient(std::size_t samples, const float* output_gradient, const float* weights,
                      float* gradient) override {
    const SingleThreaded single;
    Plan& plan = plan_for(samples);
    plan.to_input.load_weights(stream_, view(plain_weights_, weights));
    plan.to_input.run(stream_, {{DNNL_ARG_DIFF_DST, output_gradient_.view(plan.read_output, engine_, output_gradient)},
                                {DNNL_ARG_WEIGHTS, plan.to_input.weights},
                                {DNNL_ARG_DIFF_SRC, view(plan.input, gradient)}});
  }

  void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                        float* gradient) override {
    const SingleThreaded single;
    Plan& plan = plan_for(samples);
    plan.to_weights.run(stream_,
                        {{DNNL_ARG_SRC, input_.view(plan.read_input, engine_, input)},
                         {DNNL_ARG_DIFF_DST, output_gradient_.view(plan.read_output, engine_, output_gradient)},
                         {DNNL_ARG_DIFF_WEIGHTS, plan.to_weights.weights}});
    plan.to_weights.store_weights(stream_, view(plain_weights_, gradient));
  }

 private:
  /// A primitive, with a buffer for the weights in the layout that it prefers.
  struct Operation {
    void load_weights(const dnnl::stream& stream, const memory& plain) { reorder(stream, plain, weights); }
    void store_weights(const dnnl::stream& stream, const memory& plain) { reorder(stream, weights, plain); }
    void reorder(const dnnl::stream& stream, const memory& from, const memory& to) {
      if (!reordering) {
        const dnnl::reorder::primitive_desc chosen(from, to, onednn::with_own_scratch());
        reordering = dnnl::reorder(chosen);
        reordering_scratch = {chosen.scratchpad_desc(), from.get_engine()};
      }
      reordering.execute(stream, {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}, {DNNL_ARG_SCRATCHPAD, reordering_scratch}});
    }
    void run(const dnnl::stream& stream, std::unordered_map<int, memory> arguments) const {
      arguments[DNNL_ARG_SCRATCHPAD] = scratch;
      primitive.execute(stream, arguments);
    }

    dnnl::primitive primitive;
    memory weights;
    memory scratch;
    dnnl::reorder reordering{};
    memory reordering_scratch{};
  };

  struct Plan {
    memory::desc input;
    memory::desc output;
    /// The same, as operands.
    memory::desc read_input;
    memory::desc read_output;
    Operation forward;
    Operation to_input;
    Operation to_weights;
  };

  memory view(const memory::desc& layout, const float* data) const {
    return {layout, engine_, const_cast<float*>(data)};
  }
  [[nodiscard]] memory::desc bias_layout() const { return {{out_channels_}, f32, Tag::a}; }

  Plan& plan_for(std::size_t samples) {
    // Portions have two or three sizes, but a stream's can have any.
    constexpr std::size_t most_plans = 8;
    if (const auto found = plans_.find(samples); found != plans_.end()) return found->second;
    if (plans_.size() == most_plans) plans_.clear();
    return plans_[samples] = make_plan(dim(samples));
  }

  [[nodiscard]] Plan make_plan(memory::dim samples) const {
    const memory::dims input_shape{samples, dim(window_.channels), dim(window_.height), dim(window_.width)};
    const memory::dims output_shape{samples, out_channels_, dim(window_.out_height()), dim(window_.out_width())};
    const memory::desc input(input_shape, f32, Tag::nhwc);
    const memory::desc output(output_shape, f32, Tag::nhwc);
    const memory::desc read_input(input_shape, operands_, Tag::nhwc);
    const memory::desc read_output(output_shape, operands_, Tag::nhwc);
    const memory::desc weights(weights_shape_, operands_, Tag::any);
    const memory::desc weights_gradient(weights_shape_, f32, Tag::any);
    const memory::dims stride(2, dim(window_.stride));
    const memory::dims padding(2, dim(window_.padding));
    constexpr auto direct = dnnl::algorithm::convolution_direct;

    const auto forward =
        onednn::choose<dnnl::convolution_forward>(engine_, dnnl::prop_kind::forward_training, direct, read_input,
                                                  weights, bias_layout(), output, stride, padding, padding);
    const auto to_input = onednn::choose_backward<dnnl::convolution_backward_data>(
        engine_, forward, direct, input, weights, read_output, stride, padding, padding);
    const auto to_weights = onednn::choose_backward<dnnl::convolution_backward_weights>(
        engine_, forward, direct, read_input, weights_gradient, read_output, stride, padding, padding);
    const auto operation = [&](const dnnl::primitive_desc& chosen, const memory::desc& layout) {
      return Operation{dnnl::primitive(chosen), {layout, engine_}, {chosen.scratchpad_desc(), engine_}};
    };
    return {input,
            output,
            read_input,
            read_output,
            operation(forward, forward.weights_desc()),
            operation(to_input, to_input.weights_desc()),
            operation(to_weights, to_weights.diff_weights_desc())};
  }

  Window window_;
  memory::data_type operands_;
  memory::dim out_channels_;
  memory::dims weights_shape_;
  memory::desc plain_weights_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<std::size_t, Plan> plans_;
  Rounded input_;
  Rounded output_gradient_;
};

}  // namespace

Kernels onednn_kernels() {
  return {multiply, [](const Window& window, std::size_t out_channels) -> std::unique_ptr<Convolution> {
            return std::make_unique<DnnlConvolution>(window, out_channels, f32);
          }};
}

Kernels onednn_bf16_kernels() {
  return {[](const Product& product) {
            thread_local Bf16Products products;
            products.multiply(product);
          },
          [](const Window& window, std::size_t out_channels) -> std::unique_ptr<Convolution> {
            return std::make_unique<DnnlConvolution>(window, out_channels, bf16);
          }};
}

// Without the instructions, oneDNN would emulate them, more slowly than float32.
bool has_bf16() {
  constexpr auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

}  // namespace troupe
