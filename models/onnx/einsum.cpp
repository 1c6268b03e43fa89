// An Einsum is a product of matrices for each operand after the first.

#include <algorithm>
#include <sstream>

#include "core/check.hpp"
#include "models/onnx/importer.hpp"

namespace troupe::onnx {
namespace {

/// A value with a label for each of its axes.
struct Term {
  Value value;
  std::string labels;

  [[nodiscard]] bool has(char label) const { return labels.find(label) != std::string::npos; }
  [[nodiscard]] Shape shape_of(const std::string& some) const {
    Shape shape;
    for (const char label : some) shape.push_back(value.shape[labels.find(label)]);
    return shape;
  }
  [[nodiscard]] Value in_order(const std::string& all) const {
    Shape order;
    for (const char label : all) order.push_back(labels.find(label));
    return value.transposed(order);
  }
};

/// The axes under an ellipsis get digits, which count down to the last one.
std::string without_ellipsis(std::string labels, std::size_t axes) {
  const std::size_t dots = labels.find("...");
  require(axes <= 10, "its equation does not fit its inputs");
  return dots == std::string::npos ? labels : labels.replace(dots, 3, std::string("9876543210").substr(10 - axes));
}

/// A label that comes twice takes the diagonal.
Term term_of(Value value, const std::string& written) {
  std::string labels =
      without_ellipsis(written, written.find("...") == std::string::npos ? 0 : value.rank() + 3 - written.size());
  require(labels.size() == value.rank() && value.size() > 0, "its equation does not fit its inputs");
  for (std::size_t i = labels.size(); i-- > 0;) {
    const std::size_t first = labels.find(labels[i]);
    if (first == i) continue;
    require(value.shape[first] == value.shape[i], "its equation does not fit its inputs");
    value.strides[first] += value.strides[i];
    value = value.at(i, 0);
    labels.erase(i, 1);
  }
  return {value, labels};
}

Term summed_but_for(Builder& b, Term term, const std::string& kept) {
  for (std::size_t i = term.labels.size(); i-- > 0;) {
    if (kept.find(term.labels[i]) != std::string::npos) continue;
    term.value = b.sum(term.value, {i}).at(i, 0);
    term.labels.erase(i, 1);
  }
  return term;
}

Term product_of(Builder& b, Term left, Term right, const std::string& kept) {
  left = summed_but_for(b, left, kept + right.labels);
  right = summed_but_for(b, right, kept + left.labels);
  std::string stack;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char label : left.labels) {
    std::string& shared = kept.find(label) != std::string::npos ? stack : depth;
    (right.has(label) ? shared : rows) += label;
  }
  std::ranges::copy_if(right.labels, std::back_inserter(columns), [&](char label) { return !left.has(label); });
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    return b.reshape(
        term.in_order(stack + down + across),
        joined(term.shape_of(stack), {element_count(term.shape_of(down)), element_count(term.shape_of(across))}));
  };
  const Value result = b.matmul(matrices(left, rows, depth), matrices(right, depth, columns));
  const Shape shape =
      joined(part_of(result.shape, 0, stack.size()), joined(left.shape_of(rows), right.shape_of(columns)));
  return {b.reshape(result, shape), stack + rows + columns};
}

}  // namespace

Results einsum(Call& c) {
  std::string equation = c.text("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::istringstream written(equation.substr(0, arrow) + ",");
  std::vector<Term> terms;
  for (std::string labels; std::getline(written, labels, ',');) terms.push_back(term_of(c[terms.size()], labels));
  require(terms.size() == c.inputs.size(), "its equation does not fit its inputs");

  std::size_t under_ellipsis = 0;
  for (const Term& term : terms)
    under_ellipsis = std::max<std::size_t>(under_ellipsis,
                                           std::ranges::count_if(term.labels, [](char label) { return label <= '9'; }));
  std::string output = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(equation, label) == 1) output += label;
  }
  output = without_ellipsis(output, under_ellipsis);

  Term result = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string kept = output;
    for (const Term& later : std::span(terms).subspan(i + 1)) kept += later.labels;
    result = product_of(c.b, result, terms[i], kept);
  }
  result = summed_but_for(c.b, result, output);
  require(std::ranges::is_permutation(result.labels, output), "its equation does not fit its inputs");
  return result.in_order(output);
}

}  // namespace troupe::onnx
