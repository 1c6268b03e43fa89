#pragma once

// What the definitions of operations share. An operation is a struct of its attributes, with:
//
//   outputs(inputs)    the shape rule
//   differentiate(d)   the gradient rule, which adds operations through a Derivation (backward.cpp). An operation
//                      that only backward passes have needs none.
//   layout             the layout of its samples, if it does not treat all numbers alike
//   in_place           true if its first output may overwrite its first input
//
// Inputs in [brackets] may be left out. "grad" is the gradient of the loss by a value.

#include "models/formulas.hpp"
#include "models/graph/value.hpp"

namespace troupe::op {

using graph::fixed;
using graph::like;
using graph::Type;
using graph::Value;
using graph::ValueId;

using Inputs = std::span<const Value>;
using Outputs = std::vector<Value>;

/// Throws InputError unless the value has that shape.
void expect_shape(const char* operation, const Value& value, const Shape& shape);

}  // namespace troupe::op
