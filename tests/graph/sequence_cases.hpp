#pragma once

// The suite's cases for functions, indexing, transformers and recurrent layers.

#include "tests/graph/cases.hpp"

namespace troupe::test {

graph::ValueId unary_case(Example& e);
graph::ValueId binary_case(Example& e);
graph::ValueId rearrange_case(Example& e);
graph::ValueId accumulate_case(Example& e);
graph::ValueId concat_case(Example& e);
graph::ValueId lookup_case(Example& e);
graph::ValueId layer_norm_case(Example& e);
graph::ValueId softmax_case(Example& e);
graph::ValueId matrix_products_case(Example& e);
graph::ValueId attention_case(Example& e);
graph::ValueId recurrence_case(Example& e);

}  // namespace troupe::test
