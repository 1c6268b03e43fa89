#include <algorithm>

#include "api/job_keys.hpp"
#include "api/size_keys.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "storage/scaled_labels.hpp"
#include "storage/text/characters.hpp"
#include "storage/text/libsvm.hpp"
#include "storage/text/records.hpp"
#include "storage/text/slots.hpp"

namespace troupe {
namespace {

using Path = std::filesystem::path;

JobSection::Names formats() {
  return {"csv",         "tsv",   "idx",   "npy",    "libsvm",  "rankings", "multislot",
          "slot_values", "walks", "graph", "images", "cifar10", "cifar100", "text"};
}

DataKeys read_arrays(const JobSection& data, Data (*read)(const Path&, const Path&)) {
  allow_data_keys(data, {"train", "validation", "test"});
  DataKeys keys{.inputs = [read](const Path& file, const Notes&) { return read(file, {}); }};
  read_splits(data, keys, [&](const char* name) -> DataKeys::Split {
    const JobSection split = data.section(name);
    split.allow({"inputs", "labels"});
    if (read == read_npy && split.has_table("inputs")) {
      std::map<std::string, Path> files;
      const JobSection inputs = split.section("inputs");
      for (const std::string_view input : inputs.keys())
        files[std::string(input)] = inputs.required<std::string>(input);
      return [files, labels = split.required<std::string>("labels")](const Notes&) {
        return read_npy_columns(files, labels);
      };
    }
    return [read, inputs = split.required<std::string>("inputs"),
            labels = split.required<std::string>("labels")](const Notes&) { return read(inputs, labels); };
  });
  return keys;
}

DataKeys read_text_keys(const JobSection& data) {
  allow_data_keys(data, {"train", "validation", "test", "context", "validation_share"});
  TextOptions options{data.required<std::size_t>("context")};
  read_size(data, "context", options.context, 1, widest_dense_column);
  double share = 0;
  data.read("validation_share", share);
  if (share < 0 || share >= 1) data.refuse("validation_share", "must be at least 0 and below 1");
  if (share > 0 && data.has("validation")) data.refuse("validation_share", "cannot stand beside data.validation");
  for (const char* name : {"validation", "test"}) {
    if (data.has(name)) options.other_files.emplace_back(data.required<std::string>(name));
  }
  const auto reader = [&](std::string_view name) {
    options.validation_share = name == "train" ? share : 0;
    return [options, path = data.required<std::string>(name)](const Notes& notes) {
      TextOptions own = options;
      own.like = notes;
      const TextData text = read_text(path, own);
      return std::pair(text.samples, text.held_out);
    };
  };
  DataKeys keys{.inputs = [context = options.context](const Path& file, const Notes& notes) {
    return read_text_inputs(file, context, notes);
  }};
  read_splits(data, keys, [&](const char* name) {
    return [read = reader(name)](const Notes& notes) { return read(notes).first; };
  });
  if (share > 0 && data.has("train")) {
    keys.train_and_validation = reader("train");
    keys.validation = [read = keys.train_and_validation](const Notes& notes) { return read(notes).second; };
  }
  return keys;
}

DataKeys read_libsvm_keys(const JobSection& data, Data (*read)(const Path&, const LibsvmOptions&),
                          LibsvmOptions options) {
  DataKeys keys;
  read_splits(data, keys, [&](const char* name) {
    return [=, path = data.required<std::string>(name)](const Notes& notes) {
      return read(path, options_for(options, notes));
    };
  });
  options.has_labels = false;
  keys.inputs = [=](const Path& file, const Notes& notes) { return read(file, options_for(options, notes)); };
  return keys;
}

SlotOptions read_slot_options(const JobSection& data) {
  SlotOptions options{.label = data.required<std::string>("label")};
  data.read("weight", options.weight);
  data.read("keep_zero", options.keep_zero);
  data.read("value_first", options.value_first);
  data.read("ignore", options.ignore);
  const auto names = data.required<std::vector<std::string>>("slots");
  // A host may have trained its model without a label.
  if (std::ranges::count(names, options.label) == 0 && (data.has("train") || !options.label.empty()))
    data.refuse("label", "must be one of data.slots");
  if (!options.weight.empty() && std::ranges::count(names, options.weight) == 0)
    data.refuse("weight", "must be one of data.slots");
  const JobSection dense = data.section("dense");
  dense.allow({names.begin(), names.end()});
  for (const std::string& name : names) {
    const bool is_dense = dense.has(name) || name == options.label || name == options.weight;
    Column& slot = options.slots.emplace_back(Column{name, is_dense ? ColumnType::dense : ColumnType::keys});
    if (dense.has(name)) read_size(dense, name, slot.shape.emplace_back(), 1, widest_dense_column);
  }
  return options;
}

DataKeys read_slot_keys(const JobSection& data, SlotFormat format) {
  JobSection::Names names = {"train", "validation", "test", "slots", "dense", "label", "weight", "keep_zero"};
  if (format == SlotFormat::slot_values) names.insert(names.end(), {"value_first", "ignore"});
  allow_data_keys(data, names);
  SlotOptions options = read_slot_options(data);
  DataKeys keys;
  read_splits(data, keys, [&](std::string_view name) {
    options.needs_every_slot = name == "train";
    return [=, path = data.required<std::string>(name)](const Notes& notes) {
      return read_slots(path, format, options, notes);
    };
  });
  options.needs_every_slot = false;
  options.has_labels = false;
  keys.inputs = [=](const Path& file, const Notes& notes) { return read_slots(file, format, options, notes); };
  return keys;
}

void adapt_training_data(DataKeys& keys, const std::function<Data(Data)>& adapt) {
  keys.train = [adapt, read = std::move(keys.train)](const Notes& notes) { return adapt(read(notes)); };
  if (!keys.train_and_validation) return;
  keys.train_and_validation = [adapt, read = std::move(keys.train_and_validation)](const Notes& notes) {
    const auto [train, validation] = read(notes);
    return std::pair(adapt(train), validation);
  };
}

DataKeys read_format(const JobSection& data, std::string_view loss, std::uint64_t seed) {
  const bool binary_labels = loss == "logistic";
  if (!data.has("format")) allow_data_keys(data, {"train", "validation", "test"});
  const std::string_view format = data.choice("format", formats());
  if (format == "csv" || format == "tsv") return read_csv_keys(data, loss, seed);
  if (format == "images" || format.starts_with("cifar")) return read_image_keys(data, format, loss);
  if (format == "idx" || format == "npy") return read_arrays(data, format == "idx" ? read_idx : read_npy);
  if (format == "text") return read_text_keys(data);
  if (format == "walks") return read_walk_keys(data);
  if (format == "graph") return read_graph_keys(data, binary_labels);
  if (format == "multislot" || format == "slot_values")
    return read_slot_keys(data, format == "multislot" ? SlotFormat::multislot : SlotFormat::slot_values);
  allow_data_keys(data, {"train", "validation", "test", "features", "first_index"});
  if (format == "rankings" && !data.has("features")) data.refuse("features", "must say how many features there are");
  if (format == "rankings")
    return read_libsvm_keys(data, read_rankings, read_libsvm_options(data, binary_labels, most_ranking_features));
  return read_libsvm_keys(data, read_libsvm, read_libsvm_options(data, binary_labels, widest_dense_column));
}

}  // namespace

void allow_data_keys(const JobSection& data, JobSection::Names own) {
  own.insert(own.end(), {"format", "shuffle", "local", "standardize_label"});
  data.allow(own);
}

void read_splits(const JobSection& data, DataKeys& keys, const std::function<DataKeys::Split(const char*)>& reader_of) {
  if (data.has("train")) keys.train = reader_of("train");
  if (data.has("validation")) keys.validation = reader_of("validation");
  if (data.has("test")) keys.test = reader_of("test");
}

LibsvmOptions read_libsvm_options(const JobSection& data, bool binary_labels, std::size_t most_features) {
  LibsvmOptions options{.binary_labels = binary_labels};
  read_size(data, "features", options.features, 0, most_features);
  data.read("first_index", options.first_index);
  return options;
}

DataKeys read_data_keys(const JobSection& data, std::string_view loss, std::uint64_t seed) {
  if (!data.has("format") && std::ranges::all_of(data.keys(), [](std::string_view key) { return key == "shuffle"; }))
    return {};
  DataKeys keys = read_format(data, loss, seed);
  // Readers of tables and images see to the labels themselves.
  const std::string_view format = data.choice("format", formats());
  const bool scales_labels = format == "csv" || format == "tsv" || format == "images";
  if (data.has("standardize_label") && !scales_labels && keys.train && loss == "mse") {
    const bool standardizes = data.required<bool>("standardize_label");
    adapt_training_data(keys, [standardizes](Data train) {
      return standardizes ? with_learnable_labels(train, true) : with_scaled_labels(std::move(train), 0, 1);
    });
  }
  bool is_local = false;
  data.read("local", is_local);
  if (is_local && keys.train) adapt_training_data(keys, [](Data train) { return local(std::move(train)); });
  return keys;
}

}  // namespace troupe
