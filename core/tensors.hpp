#pragma once

#include <vector>

#include "core/floats.hpp"
#include "troupe/weights.hpp"

namespace troupe {

/// The length of the flat vector that holds the tensors.
std::size_t total_size(const std::vector<Tensor>& tensors);

/// Shares the values, wherever they are.
Weights weights_of(std::shared_ptr<const std::vector<Tensor>> tensors, const Floats& values, std::uint64_t step);

/// Whether a tensor's name fits a pattern of the shell's, such as "layer1.*".
bool matches_pattern(const std::string& pattern, const std::string& name);

/// Without the prefixes that PyTorch's DataParallel, compile and the like put into their names.
std::vector<Tensor> without_wrappers(std::vector<Tensor> tensors);

/// The weights in the order of `tensors`. Throws InputError if a name or a shape does not match.
Weights arranged(const Weights& weights, const std::vector<Tensor>& tensors);

/// Throws InputError if there is no such table.
std::size_t table_number(const std::vector<Table>& tables, std::string_view name);
/// Throws InputError unless the names and widths match.
void require_same_tables(const Weights& weights, const std::vector<Table>& tables);

}  // namespace troupe
