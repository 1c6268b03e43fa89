#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "troupe/csv.hpp"
#include "troupe/model.hpp"

namespace troupe {

struct PredictorOptions {
  /// How many threads will call it at one time. Any further one makes a model of its own in its first call.
  std::size_t threads = 1;
};

/// Serves a model without a runtime, on the calling thread. Any number of threads may call it at once.
class TROUPE_API Predictor {
 public:
  /// Builds the model that the weights describe. Throws InputError if they describe none, or one with a host's own
  /// code.
  explicit Predictor(const Weights& weights, PredictorOptions options = {});
  /// Throws InputError if the weights are not the model's, or if their description contradicts it.
  Predictor(ModelFactory model, const Weights& weights, PredictorOptions options = {});

  /// Calls that have begun finish with the weights that they began with. If it throws, the old weights stay.
  void swap_in(const Weights& weights);
  [[nodiscard]] Weights weights() const;

  /// Samples without labels from a file, or a folder of images, prepared as the model's training data was.
  [[nodiscard]] Data read(const std::filesystem::path& inputs) const;

  /// The last layer's outputs, one sample after another.
  [[nodiscard]] std::vector<float> outputs(const Batch& batch) const;
  /// The same, into a span of just their size. For a built-in or imported network, and a batch of any size with these
  /// `columns`, it neither allocates nor locks. With another length of sequence, only the first call does.
  void outputs(const Batch& batch, std::span<float> into) const;
  /// The inputs of a network, as it was trained on them. It is empty for any other model.
  [[nodiscard]] Schema columns() const;
  /// For each sample, its class (by name if the weights have names), probabilities or values.
  [[nodiscard]] std::vector<std::string> answers(const Batch& batch) const;
  /// The same for rows of CSV text, which are coded as the model's training file was.
  [[nodiscard]] std::vector<std::string> answers(std::string_view rows, const CsvLayout& layout = {}) const;

 private:
  class Shared;
  std::shared_ptr<Shared> shared_;
};

/// An answer for a file that a spreadsheet may open: an apostrophe goes before whatever it would run as a formula.
TROUPE_API std::string without_formulas(std::string_view answer);

}  // namespace troupe
