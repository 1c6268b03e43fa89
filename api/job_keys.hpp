#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "api/toml_section.hpp"
#include "troupe/csv.hpp"
#include "troupe/job_file.hpp"
#include "troupe/layers.hpp"

namespace troupe {

struct DataKeys {
  /// It gets the notes of the training data, or of the weights that are to be used.
  using Split = std::function<Data(const Notes&)>;

  /// Each is empty, or gives null, if the job lacks that split.
  Split train{};
  Split validation{};
  Split test{};
  /// Samples that need no labels.
  std::function<Data(const std::filesystem::path&, const Notes&)> inputs{};
  /// Inputs cannot be read without what was fitted to the training data.
  bool is_fitted = false;
  /// Set if the validation data is a share of the training file. It gives both from one reading.
  std::function<std::pair<Data, Data>(const Notes&)> train_and_validation{};
};

struct LayerKeys {
  enum class Kind : std::uint8_t { layer, sum, concat, input };

  std::string name{};
  Kind kind = Kind::layer;
  LayerFactory layer{};
  /// 0 is the input or the ONNX file, and i + 1 entry i.
  std::vector<std::size_t> from{};
};

/// What a job file says, before any other file is opened.
struct JobKeys {
  /// Without the model, the data and the listeners.
  Job job{};

  DataKeys data{};
  std::function<ModelFactory(const Schema&)> model{};
  std::optional<std::string> init{};
  std::vector<std::string> fresh{};
  /// For a job that takes its model from saved weights.
  std::vector<std::string> frozen{};

  NanStopOptions nan_stop{};
  std::optional<EarlyStoppingOptions> early_stopping{};
  std::optional<CheckpointOptions> checkpoints{};
  std::optional<MetricsLogOptions> metrics_log{};
  bool tensorboard = true;
  bool report = true;
  bool progress = true;
};

/// The keys whose values are paths, or tables of paths.
inline constexpr std::array path_keys = {"data.train.inputs",
                                         "data.train.labels",
                                         "data.validation.inputs",
                                         "data.validation.labels",
                                         "data.test.inputs",
                                         "data.test.labels",
                                         "data.train",
                                         "data.validation",
                                         "data.test",
                                         "data.edges",
                                         "data.nodes",
                                         "data.split",
                                         "model.init",
                                         "model.onnx"};

/// With `has_saved_model`, [model] needs neither layers nor a preset.
JobKeys read_job_keys(const JobSection& root, const OwnTopologies& topologies, bool has_saved_model = false);
std::vector<LayerKeys> read_layer_keys(const JobSection& model);
/// With an ONNX layer, the others follow it.
ModelFactory network_of(std::vector<LayerKeys> layers, Schema schema, std::shared_ptr<const Loss> loss,
                        LayerFactory onnx = nullptr);
/// Throws InputError if the data has no such column of numbers.
Shape shape_of_column(const Schema& schema, const std::string& name = "input");
/// Refuses keys that are neither these nor common to all formats.
void allow_data_keys(const JobSection& data, JobSection::Names own);
/// `reader_of` makes the reader of a split that the job has.
void read_splits(const JobSection& data, DataKeys& keys, const std::function<DataKeys::Split(const char*)>& reader_of);
LibsvmOptions read_libsvm_options(const JobSection& data, bool binary_labels, std::size_t most_features);
DataKeys read_walk_keys(const JobSection& data);
DataKeys read_graph_keys(const JobSection& data, bool binary_labels);
DataKeys read_image_keys(const JobSection& data, std::string_view format, std::string_view loss);
CsvLayout read_csv_layout(const JobSection& data);
DataKeys read_csv_keys(const JobSection& data, std::string_view loss, std::uint64_t seed);
DataKeys read_data_keys(const JobSection& data, std::string_view loss, std::uint64_t seed);
std::function<ModelFactory(const Schema&)> read_model_keys(const JobSection& model, const JobSection& data);

}  // namespace troupe
