#include "actors/job/starting_point.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "actors/job/label_units.hpp"
#include "core/archive.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "core/hash.hpp"
#include "core/labels.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "core/vector_math.hpp"
#include "models/description.hpp"
#include "models/layer_graph.hpp"
#include "storage/checkpoint.hpp"
#include "storage/csv/spellings.hpp"
#include "storage/data_source.hpp"
#include "storage/tables/stored_tables.hpp"

namespace troupe {
namespace {

/// Only the checkpoints of runs that Troupe 0.1 began lack this setting.
constexpr const char* arithmetic_key = "arithmetic";
constexpr std::string_view probe_prefix = "probe of ";

std::array<std::pair<const char*, Data>, 3> splits_of(const Job& job) {
  return {{{"data.train", job.train}, {"data.validation", job.validation}, {"data.test", job.test}}};
}

void prepare(Data& data, const Notes& notes, std::string_view key) {
  if (!data || notes.empty()) return;
  try {
    if (Data prepared = data->prepared_for(notes)) data = std::move(prepared);
  } catch (const InputError& error) {
    reject("{}: {}", key, error.what());
  }
}

/// The host built its network for the data as it was before, such as a table with other columns left out.
void follow_input_shapes(Job& job) {
  const std::unique_ptr<Model> model = job.model();
  const auto* network = dynamic_cast<const LayerGraph*>(model.get());
  if (network == nullptr || network->has_host_parts()) return;
  const ModelSpec spec = network->spec();
  if (!spec.tables.empty()) return;
  job.model = network_from(spec.architecture, job.train->schema());
  std::vector<std::string> frozen_tensors;
  for (const Tensor& tensor : spec.tensors) {
    if (!tensor.trained && tensor.name.ends_with(".weight")) frozen_tensors.push_back(tensor.name);
  }
  if (!frozen_tensors.empty()) job.model = frozen(job.model, frozen_tensors);
}

/// Data that was coded apart from the rest has the right shape and the wrong meaning.
void check_codings(const Job& job) {
  std::string source = "model.init";
  // A model may go on to learn other classes, but not from inputs that are scaled or ordered anew.
  Notes expected = job.init.notes();
  if (job.resume || (job.train && (!expected.contains("csv") || expected.contains(new_labels_note) ||
                                   expected.contains(new_inputs_note))))
    expected.clear();
  for (const auto& [key, data] : splits_of(job)) {
    if (!data) continue;
    Notes notes = data->notes();
    const auto differs = [&](const char* note) {
      return notes.contains(note) && expected.contains(note) && notes[note] != expected[note];
    };
    require(!differs("csv"), "{} is coded differently from {}; read it with `like` set to the notes of that", key,
            source);
    require(!differs("classes"), "{} has other classes than {}, or has them in another order", key, source);
    if (!expected.empty()) continue;
    expected = std::move(notes);
    source = key;
  }
}

void describe_run(CheckedJob& checked) {
  const Job& job = checked.job;
  Notes notes = job.train ? job.train->notes() : job.starting_notes.value_or(Notes());
  const bool is_from_old_run = checked.begun_by_0_1 || (job.steps == 0 && is_from_0_1(job.init.notes()));
  if (const auto loss = checked.spec.settings.find("loss");
      loss != checked.spec.settings.end() && loss->second == "mse" && !is_from_old_run)
    checked.loss_scale =
        std::pow(Labels(notes.empty() && job.validation && !job.train ? job.validation->notes() : notes).deviation, 2);
  for (const char* mark : {new_inputs_note, new_labels_note, begun_by_0_1_note}) notes.erase(mark);
  if (job.train || job.steps != 0) notes[model_note] = describe_model(checked.spec, checked.schemas[0]);
  checked.noted = Weights().with_notes(std::move(notes));
}

void add_probes(CheckedJob& checked) {
  constexpr std::uint64_t probed_samples = 1024;
  const Job& job = checked.job;
  const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get());
  if (network == nullptr || !network->has_host_parts() || job.steps == 0) return;
  const Batch batch = job.train && !job.train->is_local()
                          ? some_samples(*job.train, std::min(probed_samples, 8 * job.batch))
                          : Batch(Schema());
  const std::unique_ptr<Model> own = job.model();
  for (const auto& [key, sums] : dynamic_cast<LayerGraph&>(*own).probe_host_parts(batch))
    checked.saved_settings[fmt::format("{}model.{}", probe_prefix, key)] = fmt::format("{:.9g}", fmt::join(sums, " "));
}

/// Another processor may round a host's code differently.
bool is_same_probe(const std::string& ours, const std::string& saved) {
  constexpr double tolerance = 1e-6;
  std::istringstream one(ours);
  std::istringstream other(saved);
  one.imbue(std::locale::classic());
  other.imbue(std::locale::classic());
  for (double sum = 0, saved_sum = 0; one >> sum && other >> saved_sum;) {
    if (std::abs(sum - saved_sum) > tolerance * std::max(sum, saved_sum)) return false;
  }
  return true;
}

void check_init(CheckedJob& checked) {
  Job& job = checked.job;
  require_same_tables(job.init, checked.spec.tables);
  if (job.init.tables()) job.init = job.init.with_tables(as_stored(job.init.tables()));
  job.init = arranged(job.init, *checked.tensors);
  require_saved_model(checked.spec, job.init.notes(), job.steps == 0 ? Purpose::serving : Purpose::training);
  require(all_finite(job.init.values()), "the first weights hold a non-finite value");
  checked.saved_settings["model.init"] =
      fmt::format("weights with fingerprint {:016x}", Hash().add(job.init.values()).value());
}

void check_resume(CheckedJob& checked) {
  const Job& job = checked.job;
  const CheckpointContents& saved = CheckpointContents::of(*job.resume);
  Settings expected = saved.settings;
  // The first weights have done their work.
  if (job.init.empty() && expected.contains("model.init"))
    checked.saved_settings["model.init"] = expected["model.init"];
  Settings ours = checked.saved_settings;
  // Validation data may be put right for as long as no score depends on it.
  if (saved.progress.evaluations.empty() && job.validation) expected["data.validation"] = ours["data.validation"];
  for (const auto& [key, data] : splits_of(job)) {
    if (!checked.begun_by_0_1 || !data || data->is_local() || !expected.contains(key) || expected[key] == ours[key])
      continue;
    if (expected[key] == describe_data(*data, fingerprint_of_0_1(*data))) expected[key] = ours[key];
  }
  const auto is_probe = [](const auto& setting) { return setting.first.starts_with(probe_prefix); };
  std::erase_if(ours, is_probe);
  std::erase_if(expected, is_probe);
  const auto differs = difference(ours, "this job", expected, "the checkpoint");
  require(!differs, "cannot resume from a checkpoint of another job: {}", differs.value_or(""));
  for (const auto& probe : checked.saved_settings) {
    const auto earlier = saved.settings.find(probe.first);
    require(!is_probe(probe) || earlier == saved.settings.end() || is_same_probe(probe.second, earlier->second),
            "cannot resume from a checkpoint of another job: {} computes other values than it did",
            std::string_view(probe.first).substr(is_probe(probe) ? probe_prefix.size() : 0));
  }
  const CheckedJob& own = checked.of_member(saved.progress.member);
  require(saved.tensors == *own.tensors && saved.state.slots.size() >= own.slots,
          "cannot resume: the checkpoint has the model's tensors in another order");
  require(saved.tables.tables == checked.spec.tables,
          "cannot resume: the checkpoint has the model's tables in another order");
}

}  // namespace

std::optional<Notes> starting_notes_of(const Job& job) {
  if (job.resume) {
    const CheckpointContents& saved = CheckpointContents::of(*job.resume);
    Notes notes = saved.notes;
    if (const Payload* own = find_section(saved.sections, job_notes_section, 1)) unpack(*own, notes);
    if (!job.resume->settings().contains(arithmetic_key)) notes[begun_by_0_1_note] = "true";
    return notes;
  }
  return job.init.empty() ? job.starting_notes : job.init.notes();
}

Notes notes_for_scoring(const Data& train, const std::optional<Notes>& saved) {
  Notes notes = train ? train->notes() : Notes();
  if (notes.empty()) return saved.value_or(Notes());
  if (saved && saved->contains(begun_by_0_1_note)) notes[begun_by_0_1_note] = "true";
  return notes;
}

std::string describe_data(const DataSource& data, std::uint64_t fingerprint) {
  return fmt::format("{} ({}) with fingerprint {:016x}", counted(data.size(), "sample"),
                     to_text(Batch(data.schema()).schema()), fingerprint);
}

void prepare_for_starting_point(CheckedJob& checked) {
  Job& job = checked.job;
  const std::optional<Notes>& saved = job.starting_notes = starting_notes_of(job);
  if (saved && job.model) {
    checked.begun_by_0_1 = saved->contains(begun_by_0_1_note);
    const Data given = job.train;
    prepare(job.train, *saved, "data.train");
    if (job.train != given && job.train->schema()[0].shape != given->schema()[0].shape) follow_input_shapes(job);
    job.model = [make = job.model, notes = *saved] {
      std::unique_ptr<Model> model = make();
      if (model) model->prepare_for(notes);
      return model;
    };
  }
}

void prepare_for_model(CheckedJob& checked) {
  Job& job = checked.job;
  if (Data exact = job.train ? csv::with_a_class_for_each_output(*job.train, *checked.model) : nullptr)
    job.train = std::move(exact);
  settle_label_units(checked);
  const Notes notes = notes_for_scoring(job.train, job.starting_notes);
  prepare(job.validation, notes, "data.validation");
  prepare(job.test, notes, "data.test");
  scale_labels_as(notes, job.validation);
  scale_labels_as(notes, job.test);
  if (job.train) checked.remarks = job.train->remarks();
  if (job.train) std::ranges::copy(checked.spec.remarks, std::back_inserter(checked.remarks));
}

void check_starting_point(CheckedJob& checked) {
  const Job& job = checked.job;
  check_codings(job);
  describe_run(checked);
  checked.saved_settings = checked.shared_settings;
  std::erase_if(checked.saved_settings, [](const auto& setting) {
    const std::string& key = setting.first;
    return key == "data.test" || key == "topology.in_flight" ||
           (key.starts_with("tables.") && key.ends_with(".max_rows"));
  });
  if (!checked.begun_by_0_1) checked.saved_settings[arithmetic_key] = "2";
  // Other nodes need to know of it only where it makes a difference.
  if (checked.begun_by_0_1 && (!checked.tables.empty() || checked.spec.smallest_portion > 1))
    checked.shared_settings["Job::starting_notes"] = "of a run that Troupe 0.1 began";
  add_probes(checked);
  if (!job.init.empty()) check_init(checked);
  if (checked.finish_topology) std::exchange(checked.finish_topology, nullptr)(checked);
  if (job.resume) check_resume(checked);
}

}  // namespace troupe
