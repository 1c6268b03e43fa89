#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/job.hpp"
#include "troupe/job_section.hpp"

namespace troupe {

/// What a host supplies in place of a job file's [model], or of splits in its [data].
struct OwnParts {
  ModelFactory model{};
  Data train{};
  Data validation{};
  Data test{};
};

/// A host's own topologies, by the `type` that names them in a job file. Each function reads the keys of [topology].
using OwnTopologies = std::map<std::string, std::function<Topology(const JobSection&)>>;

/// A job written in TOML. Reading checks every key and throws InputError; data is read only when a job is made.
class TROUPE_API JobFile {
 public:
  /// Each override is "dotted.key=value". Paths in the file are relative to it, and those in overrides to the
  /// working directory.
  static JobFile load(const std::filesystem::path& file, const std::vector<std::string>& overrides = {},
                      const OwnTopologies& topologies = {});
  /// Paths are relative to the working directory.
  static JobFile parse(std::string_view text, const std::vector<std::string>& overrides = {},
                       const OwnTopologies& topologies = {});

  /// The same job, with the overrides applied and absolute paths.
  [[nodiscard]] std::string text() const;

  [[nodiscard]] JobFile with(OwnParts parts) const;

  /// The same job for saved weights, whose description fills in the keys of [model] and [data] that the job lacks.
  /// Throws InputError, naming the key, if the job contradicts it.
  [[nodiscard]] JobFile for_weights(const Weights& weights) const;

  /// The job, which writes its model, checkpoints and logs into `out`, or nothing if that is empty.
  /// With a checkpoint to resume from, the file of `model.init` is not needed.
  [[nodiscard]] Job job(const std::filesystem::path& out, std::optional<Checkpoint> resume = {}) const;
  /// The job for a node other than the coordinator, which needs no first weights. It takes what
  /// `Runtime::starting_notes` gives; without that, it reads the notes of `model.init` if it can. If the node takes
  /// over, it writes into `out`. Without that folder, it cannot take over from a coordinator that has one.
  /// As a server, it also keeps rows in the run's folder `rows`.
  [[nodiscard]] Job job_for_joining(std::optional<Notes> starting_notes = {}, const std::filesystem::path& out = {},
                                    const std::filesystem::path& rows = {}) const;
  /// Whether the job has a `model.init`.
  [[nodiscard]] bool has_init() const;
  /// A job that only scores `weights` on the validation data.
  [[nodiscard]] Job job_for_evaluating(Weights weights) const;

  /// The text of a job file for what `troupe::replay` made of this one's job. With the result's lineage, it
  /// also has the winner's own keys, such as its widths.
  [[nodiscard]] std::string text_of_replay(const Job& replayed, const std::vector<Stretch>& lineage = {}) const;

  /// Samples without labels, from a file in the job's data format, for weights with those notes.
  [[nodiscard]] Data read_inputs(const std::filesystem::path& file, const Notes& notes) const;
  /// The model, for samples with those columns.
  [[nodiscard]] ModelFactory model(const Schema& schema) const;

 private:
  struct Parsed;
  explicit JobFile(std::shared_ptr<const Parsed> parsed);

  [[nodiscard]] JobFile for_notes(const Notes& saved, bool trains) const;
  [[nodiscard]] Job job_from(const std::optional<Notes>& saved) const;
  /// For `Population::vary`.
  [[nodiscard]] std::function<void(Job&, const Hyperparameters&)> variation(SearchSpace search,
                                                                            std::optional<Notes> saved) const;

  std::shared_ptr<const Parsed> parsed_;
  OwnParts own_;
};

}  // namespace troupe
