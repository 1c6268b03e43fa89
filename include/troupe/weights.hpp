#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/tables.hpp"
#include "troupe/tensor.hpp"

namespace troupe {

/// UTF-8 texts that are saved with a model, such as the names of its classes.
using Notes = std::map<std::string, std::string>;

/// Named tensors and their values, which never change, and any tables. Copies share the memory.
class TROUPE_API Weights {
 public:
  Weights();
  Weights(std::vector<Tensor> tensors, std::vector<float> values, std::uint64_t step = 0);
  /// `values` keeps as many floats as the tensors need, and returns them to any thread.
  Weights(std::shared_ptr<const std::vector<Tensor>> tensors, std::function<const float*()> values, std::uint64_t step);

  [[nodiscard]] bool empty() const { return tensors_->empty() && !tables_; }
  /// The steps that their run had taken.
  [[nodiscard]] std::uint64_t step() const { return step_; }
  [[nodiscard]] const std::vector<Tensor>& tensors() const { return *tensors_; }
  /// Weights that are on a GPU are copied from it by the first call.
  [[nodiscard]] std::span<const float> values() const { return {values_ ? values_() : nullptr, size_}; }
  /// Throws InputError if there is no such tensor.
  [[nodiscard]] std::span<const float> operator[](std::string_view name) const;

  /// Null for a model without tables. While their run goes on they are live: each call reads the shards as they are.
  [[nodiscard]] const std::shared_ptr<const Tables>& tables() const { return tables_; }
  [[nodiscard]] Weights with_tables(std::shared_ptr<const Tables> tables) const;

  /// The model's description: its architecture, its classes, and how its data was prepared.
  [[nodiscard]] const Notes& notes() const;
  [[nodiscard]] Weights with_notes(Notes notes) const;
  [[nodiscard]] Weights with_notes_of(const Weights& other) const;

 private:
  std::shared_ptr<const Notes> notes_;
  std::shared_ptr<const Tables> tables_;
  std::shared_ptr<const std::vector<Tensor>> tensors_;
  std::function<const float*()> values_;
  std::size_t size_ = 0;
  std::uint64_t step_ = 0;
};

/// Writes a float32 safetensors file, atomically. Equal weights give an equal file.
/// The rows of tables go into a folder beside it: model.tables for model.safetensors.
TROUPE_API void save_weights(const Weights& weights, const std::filesystem::path& file);
/// Reads a safetensors file, or the weights in a checkpoint. Of a run's folder it reads the model, or else the latest
/// checkpoint. The weights stay whole whatever happens to the files afterwards.
TROUPE_API Weights load_weights(const std::filesystem::path& file);

/// Writes one safetensors file for other programs, in which a table is the tensors "NAME.keys" and "NAME.rows".
/// `load_weights` reads such a pair as a table, whoever wrote it.
TROUPE_API void export_safetensors(const Weights& weights, const std::filesystem::path& file);
/// Writes a table as word2vec's text, with each key in decimal.
TROUPE_API void export_word2vec(const Tables& tables, std::string_view table, const std::filesystem::path& file);

}  // namespace troupe
