#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "troupe/batch.hpp"
#include "troupe/random.hpp"
#include "troupe/weights.hpp"

namespace troupe {

/// The samples that a feeder asks a data source for.
struct Selection {
  std::span<const std::uint64_t> indices{};
  /// False for validation and test samples, which should not be augmented.
  bool training = false;
  /// Follows from the job's seed and the epoch.
  Random epoch_random{};
  std::stop_token stop{};

  /// For augmenting the sample in a row of the batch: it differs by sample and epoch, and by nothing else.
  [[nodiscard]] Random random(std::size_t row) const { return epoch_random.fork(indices[row]); }
};

/// Samples that can be read in any order, again and again. Several threads call `read` at once.
class TROUPE_API DataSource {
 public:
  virtual ~DataSource() = default;

  [[nodiscard]] virtual Schema schema() const = 0;
  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Fills `batch`, which has the schema and one row for each index.
  virtual void read(const Selection& selection, Batch& batch) const = 0;

  /// Tells this data from other data, between nodes and on resuming. The default reads and hashes the samples;
  /// of more than a million, or a gigabyte, it takes that much at even distances.
  [[nodiscard]] virtual std::uint64_t fingerprint() const;
  /// Whether each node has samples of its own. If not, every node has the same ones.
  [[nodiscard]] virtual bool is_local() const { return false; }
  /// A sentence for each sample that it has left out because it could not be read. The run logs and counts them.
  [[nodiscard]] virtual std::vector<std::string> unreadable() const { return {}; }
  /// Lines that the run logs at its start, such as how each column of a table was taken.
  [[nodiscard]] virtual std::vector<std::string> remarks() const { return {}; }
  /// What a model that is trained on it keeps. "classes" names the targets, as a JSON array.
  [[nodiscard]] virtual Notes notes() const { return {}; }
  /// The same samples, prepared and numbered as the model with those notes expects them, or null if they already are.
  /// A run calls it when it starts from saved weights. Throws InputError if its options contradict the notes.
  [[nodiscard]] virtual std::shared_ptr<const DataSource> prepared_for(const Notes& /*model*/) const { return nullptr; }
};

using Data = std::shared_ptr<const DataSource>;

/// The values of one column for all samples, one sample after another.
struct Array {
  /// Floats and bytes make a dense column, and the other two an integer column.
  std::variant<std::vector<float>, std::vector<std::uint8_t>, std::vector<int>, std::vector<std::int64_t>> values{};
  /// Of one sample.
  Shape shape{};
  /// Bytes are divided by this as they are read: 255 scales pixels to 0..1.
  float byte_divisor = 1;
};

/// Data in memory, as the columns "input" and "target". Move large vectors in to avoid a copy.
TROUPE_API Data arrays(Array inputs, Array targets);
TROUPE_API Data arrays(std::map<std::string, Array> columns);

/// IDX files, plain or gzipped. Pixels are scaled to 0..1 and shaped 1 x height x width. Labels may be left out.
TROUPE_API Data read_idx(const std::filesystem::path& inputs, const std::filesystem::path& labels = {});
/// NumPy files, plain or gzipped, with samples along the first axis. Labels may be left out.
/// Both readers throw InputError for a number that is not finite as a float.
TROUPE_API Data read_npy(const std::filesystem::path& inputs, const std::filesystem::path& labels = {});

/// For a model with several inputs: a file for each column. A single one becomes the column "input". A folder, in place
/// of a path above, stands for its files NAME.npy.
TROUPE_API Data read_npy_columns(const std::map<std::string, std::filesystem::path>& inputs,
                                 const std::filesystem::path& labels = {});

// The readers of text take a file, plain or gzipped, or a folder of them. They parse it once, into memory or, past
// 256 MiB, into a temporary file. A bad line is an InputError with the file and the line's number.
// Without labels, a blank line is an empty sample, so that each answer stays on its input's line.

struct LibsvmOptions {
  /// 0 makes "input" a column of keys with values. Otherwise it is a dense column of this width.
  std::size_t features = 0;
  /// The index of a dense column's first feature.
  std::uint64_t first_index = 1;
  /// Reads the label -1 as 0, which suits `logistic`.
  bool binary_labels = false;
  /// Without labels, there is no column "target", and any labels in the file are passed over.
  bool has_labels = true;
};

/// Lines of "label index:value index:value ...".
TROUPE_API Data read_libsvm(const std::filesystem::path& path, const LibsvmOptions& options = {});

/// Lines of "label qid:N index:value ...", in which each run of one qid is a sample: a query's candidates. "input" has
/// their features, one candidate after another, and "candidates" has for each the count of those, with its label as the
/// value. `features` must be given.
TROUPE_API Data read_rankings(const std::filesystem::path& path, const LibsvmOptions& options);

struct SlotOptions {
  /// Columns of keys, and dense columns, under the names that the file has for them. A batch gives "weight" and
  /// "target" a meaning, so inputs of those names become the columns "slot:weight" and "slot:target".
  Schema slots{};
  /// The dense slot that becomes the column "target". Every line must have it, unless there are no labels.
  std::string label{};
  bool has_labels = true;
  /// Takes a declared slot that no line has for a misspelling, if lines have undeclared ones. Turn it off for a few
  /// samples, which may well lack a slot. A name that is nearly a declared one is refused even then.
  bool needs_every_slot = true;
  /// The dense slot that weights the samples, if any.
  std::string weight{};
  /// Whether key 0 is a key. Unset, it is dropped as Paddle's padding, unless a saved model was trained with it.
  std::optional<bool> keep_zero{};
  /// Whether the lines have "value:slot". Unset, the first lines tell.
  std::optional<bool> value_first{};
  /// Undeclared slots that are no misspellings.
  std::vector<std::string> ignore{};
};

/// Paddle's MultiSlot format: for each slot in order, a count and that many values.
TROUPE_API Data read_multislot(const std::filesystem::path& path, const SlotOptions& options);
/// Lines of "slot:value ..." or "value:slot ...", in any order. A repeated slot appends, a missing one is empty or all
/// zeros, and one that is not declared is passed over, unless it looks like a misspelling.
TROUPE_API Data read_slot_values(const std::filesystem::path& path, const SlotOptions& options);

/// So many samples with no columns: the validation or test data of a model that makes its own.
TROUPE_API Data episodes(std::uint64_t count);

/// Marks data as this node's own: nodes compare only its schema, and an epoch covers the samples of all of them.
TROUPE_API Data local(Data data);

struct StreamOptions {
  /// The most samples that may wait.
  std::size_t capacity = 65536;
  /// How long samples wait for a whole batch before a smaller one is trained on.
  std::chrono::duration<double> max_wait{0.1};
  /// Without validation data, samples are scored before they are trained on, and reported in windows of this many.
  std::uint64_t window = 10000;
};

/// Local training data that the host pushes, from any thread. It feeds one run at a time.
class TROUPE_API Stream : public DataSource {
 public:
  /// Never waits: copies all the samples, or returns false and takes none because the queue is full. It also fills
  /// while no run takes from it, so before trying again, ask `Run::wait_for` whether the run has ended.
  /// Throws InputError once it is closed.
  [[nodiscard]] virtual bool push(const Batch& samples) = 0;
  /// The run finishes when every node's stream is closed and empty.
  virtual void close() = 0;

 private:
  // Made only by `stream`.
  friend class SampleQueue;
  Stream() = default;
};

TROUPE_API std::shared_ptr<Stream> stream(Schema schema, StreamOptions options = {});

}  // namespace troupe
