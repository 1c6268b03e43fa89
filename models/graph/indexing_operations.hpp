#pragma once

// Operations that pick numbers by their places, and their transposes, which add them there.

#include <optional>

#include "models/graph/operation.hpp"
#include "models/graph/view.hpp"

namespace troupe::op {

struct Accumulate;

/// (x) -> the numbers that the view names, in the order of the layout. It may give each sample a copy of a fixed x.
struct Rearrange {
  graph::View view;
  Value result;
  Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const {
    expect_shape("rearrange", {{view.count()}}, {result.size()});
    return {like(result)};
  }
  template <class Derivation, class Transposed = Accumulate>
  void differentiate(Derivation& d) const {
    const Value x = d.value(0);
    const auto back = x.per_sample == result.per_sample ? view.inverse(x.size()) : std::nullopt;
    back ? d.give(0, Rearrange{*back, x}, {d.grad()}) : d.give(0, Transposed{view, x}, {d.grad()});
  }
};

/// (x) -> zeros, with each number of x added where the view says. So it pads, or sums, also over the samples.
struct Accumulate {
  graph::View view;
  Value result;
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    expect_shape("accumulate", {{view.count()}}, {in[0].size()});
    return {like(result)};
  }
  void differentiate(auto& d) const { d.give(0, Rearrange{view, d.value(0)}, {d.grad()}); }
};

/// How indices name the rows of a table.
struct TableRows {
  std::size_t rows = 0;
  std::size_t width = 0;
  /// An index below 0 counts from the end.
  bool wraps = false;
  /// The row that gets no gradient, as an embedding's padding; or none that there is.
  std::size_t untrained = SIZE_MAX;

  /// It is `rows` for an index that names none.
  [[nodiscard]] constexpr std::size_t row_of(float index) const {
    const float own = wraps && index < 0 ? index + static_cast<float>(rows) : index;
    const bool is_inside = own >= 0 && own < static_cast<float>(rows);
    if (!is_inside) return rows;
    return static_cast<float>(static_cast<std::size_t>(own)) == own ? static_cast<std::size_t>(own) : rows;
  }
};

/// (gradient, indices) -> the gradient of the table
struct LookupGradient {
  TableRows rows;
  Value table;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const { return {like(table)}; }
};

/// (table, indices) -> the row that each index names. The table is fixed, or else each sample has its own.
struct Lookup {
  TableRows rows;
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    expect_shape("lookup", {{in[0].size()}}, {rows.rows * rows.width});
    Value found = like(in[1]);
    found.shape.push_back(rows.width);
    return {found};
  }
  void differentiate(auto& d) const { d.give(0, LookupGradient{rows, d.value(0)}, {d.grad(), d.input(1)}); }
};

}  // namespace troupe::op
