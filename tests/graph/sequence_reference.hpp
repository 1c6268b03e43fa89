#pragma once

// The reference's part for functions, indexing, transformers and recurrent layers.

#include "tests/graph/reference.hpp"

namespace troupe::test {

// Each gives number `i` of the first output.
double element(const op::Convert& op, const Operands& in, std::size_t i);
double element(const op::Unary& op, const Operands& in, std::size_t i);
double element(const op::Binary& op, const Operands& in, std::size_t i);
double element(const op::Rearrange& op, const Operands& in, std::size_t i);
double element(const op::Lookup& op, const Operands& in, std::size_t i);
double element(const op::LayerNorm& op, const Operands& in, std::size_t i);
double element(const op::Softmax& op, const Operands& in, std::size_t i);
double element(const op::MatrixProducts& op, const Operands& in, std::size_t i);

// Each writes all of the outputs that a forward pass uses.
void compute_whole(const op::Accumulate& op, const Operands& in);
void compute_whole(const op::Attention& op, const Operands& in);
void compute_whole(const op::Recurrence& op, const Operands& in);

}  // namespace troupe::test
