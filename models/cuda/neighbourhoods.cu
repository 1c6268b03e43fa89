#include "models/cuda/launch.cuh"

namespace troupe::gpu {
namespace {

template <class Formula, class Number>
__global__ void value_kernel(unsigned count, Formula layer, const Number* input, Number* output) {
  const unsigned i = thread_index();
  if (i < count) output[i] = static_cast<Number>(layer.value(input, i));
}

template <class Formula, class Number>
__global__ void gradient_kernel(unsigned count, Formula layer, const Number* input, const Number* output,
                                const Number* by_output, Number* by_input) {
  const unsigned i = thread_index();
  if (i < count)
    by_input[i] = static_cast<Number>(layer.gradient(formula::Recorded<Number>{input, output, by_output}, i));
}

}  // namespace

void gather_values(Queue queue, std::size_t outputs, formula::Neighbourhood layer, Numbers input, Numbers output) {
  with_type(input, [&]<class Number>(Number) {
    const auto launch_for = [&]<class Formula>(const Formula& chosen) {
      launch(value_kernel<Formula, Number>, outputs, queue.stream, chosen, input.data, output.data);
    };
    std::visit(launch_for, layer);
  });
}

void gather_gradient(Queue queue, std::size_t inputs, formula::Neighbourhood layer, Numbers input, Numbers output,
                     Numbers by_output, Numbers by_input) {
  with_type(input, [&]<class Number>(Number) {
    const auto launch_for = [&]<class Formula>(const Formula& chosen) {
      launch(gradient_kernel<Formula, Number>, inputs, queue.stream, chosen, input.data, output.data, by_output.data,
             by_input.data);
    };
    std::visit(launch_for, layer);
  });
}

}  // namespace troupe::gpu
