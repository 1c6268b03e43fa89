#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "api/toml_section.hpp"
#include "troupe/job.hpp"
#include "troupe/layers.hpp"

namespace troupe {

struct DataFiles {
  std::filesystem::path inputs{};
  std::filesystem::path labels{};
};

/// What a job file says, before any other file is opened.
struct JobKeys {
  /// Without the model, the data and the listeners.
  Job job{};

  Data (*read_data)(const std::filesystem::path& inputs, const std::filesystem::path& labels) = nullptr;
  DataFiles train{};
  std::optional<DataFiles> validation{};
  std::optional<DataFiles> test{};

  std::vector<LayerFactory> layers{};
  /// In place of the layers.
  std::optional<std::string> preset{};
  std::size_t classes = 1000;
  std::shared_ptr<const Loss> loss{};
  std::optional<std::string> init{};

  std::optional<NanStopOptions> nan_stop{};
  std::optional<EarlyStoppingOptions> early_stopping{};
  std::optional<CheckpointOptions> checkpoints{};
  std::optional<MetricsLogOptions> metrics_log{};
  bool progress = true;
};

/// The keys whose values are paths.
inline constexpr std::array path_keys = {
    "data.train.inputs", "data.train.labels", "data.validation.inputs", "data.validation.labels", "data.test.inputs",
    "data.test.labels",  "model.init"};

JobKeys read_job_keys(const Section& root);

}  // namespace troupe
