#pragma once

// An ONNX graph computes a whole batch, and a graph of Troupe's one sample. So a file is imported twice. With a batch
// of several samples, it shows where each tensor has its batch. With a batch of one, it gives the graph. Both are run
// once, and must agree, which they do unless the file's samples depend on one another.

#include "models/onnx/importer.hpp"

namespace troupe::onnx {

/// The dimension of an input that counts the samples: the one whose name says so, or else the first.
std::size_t batch_axis(const Port& input);
/// One sample's, with that size for each free dimension.
Shape sample_shape(const Port& input, std::size_t free_size);

class SampleImport {
 public:
  /// Takes each input's shape for one sample. Throws InputError if the file cannot take those.
  SampleImport(const File& file, const WeightLayout& layout, std::vector<Shape> shapes);

  struct Result {
    graph::ValueId output;
    std::vector<NormSite> norms;
    /// Of the file's first output.
    std::size_t batch_axis;
  };
  Result add_to(graph::Graph& graph, std::span<const graph::ValueId> inputs, ImportOptions options) const;

  /// Throws InputError if a sample's output depends on the others in its batch.
  void check_independence(std::span<const float> weights) const;

 private:
  /// Returns the first output. `ids` are the graph's inputs, which have the samples first.
  Value add_batch(Importer& importer, std::vector<graph::ValueId>& ids) const;
  /// Where the first output has its batch, if that is known.
  [[nodiscard]] std::optional<std::size_t> output_axis(const Shape& of_one) const;

  const File& file_;
  const WeightLayout& layout_;
  std::vector<Shape> shapes_;
  /// The file's own batch, or 2 if that is free.
  std::size_t samples_ = 0;
  /// By name, with so many samples.
  std::map<std::string, Shape> batch_shapes_;
};

}  // namespace troupe::onnx
