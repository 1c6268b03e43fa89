// Highway includes this file once for each instruction set: AVX-512, AVX2 and SSSE3, or NEON.

#include "models/cpu/vector_code.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numbers>
#include <utility>

#include "troupe/error.hpp"

// Each further one would cost seconds of every build.
#ifdef __x86_64__
#define HWY_BASELINE_TARGETS HWY_SSSE3
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSSE3))
#else
#define HWY_COMPILE_ONLY_STATIC
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/cpu/vector_code.cpp"
// clang-format off
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle)
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

// clang-format off
#include "models/cpu/vector/vectors-inl.hpp"
#include "models/cpu/vector/elementwise-inl.hpp"
#include "models/cpu/vector/functions-inl.hpp"
#include "models/cpu/vector/rows-inl.hpp"
#include "models/cpu/vector/normalization-inl.hpp"
#include "models/cpu/vector/packing-inl.hpp"
#include "models/cpu/vector/products-inl.hpp"
#include "models/cpu/vector/non_zeros-inl.hpp"
#include "models/cpu/vector/windows-inl.hpp"
#include "models/cpu/vector/winograd-inl.hpp"
// clang-format on

const VectorCode* table() {
  static constexpr VectorCode code{.lanes = lanes,
                                   .panel = panel,
                                   .sparse_columns = sparse_columns,
                                   .sparse_depth = sparse_depth,
                                   .transpose = transpose,
                                   .pack = pack,
                                   .multiply = multiply,
                                   .count_zeros = count_zeros,
                                   .list_non_zeros = list_non_zeros,
                                   .multiply_non_zeros = multiply_non_zeros,
                                   .multiply_row = multiply_row,
                                   .finish = finish,
                                   .activation_gradient = activation_gradient,
                                   .add = add,
                                   .scale = scale,
                                   .apply_unary = apply_unary,
                                   .step_cells = step_cells,
                                   .dot = dot,
                                   .exponentiate = exponentiate,
                                   .softmax_backward = softmax_backward,
                                   .logistic_pairs = logistic_pairs,
                                   .attend = attend,
                                   .attend_backward = attend_backward,
                                   .normalize_rows = normalize_rows,
                                   .normalize_rows_backward = normalize_rows_backward,
                                   .sum_columns = sum_columns,
                                   .sum_moments = sum_moments,
                                   .sum_grads = sum_grads,
                                   .normalize = normalize,
                                   .normalize_backward = normalize_backward,
                                   .take_means = take_means,
                                   .take_maxima = take_maxima,
                                   .route_to_winners = route_to_winners,
                                   .weigh_taps = weigh_taps,
                                   .add_tap_grads = add_tap_grads,
                                   .gather_patches = gather_patches,
                                   .scatter_patches = scatter_patches,
                                   .winograd = winograd};
  return &code;
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(table);

const VectorCode& vector_code() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("ssse3"))
    throw Error("built-in networks need a processor with SSSE3; give a virtual machine its host's type of processor");
#endif
  return *HWY_DYNAMIC_DISPATCH(table)();
}

}  // namespace troupe::cpu
#endif
