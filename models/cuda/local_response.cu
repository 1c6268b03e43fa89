#include "models/cuda/launch.cuh"

namespace troupe::gpu {
namespace {

template <class Number>
__global__ void response_kernel(unsigned count, formula::LocalResponse layer, const Number* input, Number* output) {
  const unsigned i = thread_index();
  if (i < count) output[i] = static_cast<Number>(layer.value(input, i));
}

template <class Number>
__global__ void response_gradient_kernel(unsigned count, formula::LocalResponse layer, const Number* input,
                                         const Number* output, const Number* by_output, Number* by_input) {
  const unsigned i = thread_index();
  if (i < count)
    by_input[i] = static_cast<Number>(layer.gradient(formula::Recorded<Number>{input, output, by_output}, i));
}

}  // namespace

void respond(Queue queue, std::size_t size, formula::LocalResponse layer, Numbers input, Numbers output) {
  with_type(input, [&]<class Number>(Number) {
    launch(response_kernel<Number>, size, queue.stream, layer, input.data, output.data);
  });
}

void respond_backward(Queue queue, std::size_t size, formula::LocalResponse layer, Numbers input, Numbers output,
                      Numbers by_output, Numbers by_input) {
  with_type(input, [&]<class Number>(Number) {
    launch(response_gradient_kernel<Number>, size, queue.stream, layer, input.data, output.data, by_output.data,
           by_input.data);
  });
}

}  // namespace troupe::gpu
