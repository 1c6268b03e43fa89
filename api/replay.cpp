#include <algorithm>

#include "actors/job/batches.hpp"
#include "actors/job/variation.hpp"
#include "actors/topologies/registry.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

Job members_job(const CheckedJob& checked, Job population, const std::vector<Stretch>& lineage) {
  const Hyperparameters own = variant_settings(checked, lineage[0].settings);
  for (const Stretch& stretch : lineage) {
    require(variant_settings(checked, stretch.settings) == own,
            "replay: the winner's lineage changed a setting that a plain job cannot change, such as the batch");
  }
  return varied(std::move(population), own);
}

}  // namespace

Job replay(Job population, const Result& result) {
  const CheckedJob checked = check_job(population).checked;
  require(checked.traits.members > 0 && checked.computes_gradients && !result.lineage.empty() &&
              std::ranges::all_of(result.lineage, [](const Stretch& stretch) { return stretch.noise == 0; }),
          "replay: it needs the result of a population whose model came from gradients alone");
  Job job = members_job(checked, std::move(population), result.lineage);
  if (auto* cosine = std::get_if<Cosine>(&job.schedule); cosine != nullptr && cosine->steps == 0)
    cosine->steps = total_steps_of(checked, divide_up(checked.data_shares[0].samples.size(), checked.job.batch));
  job.topology = Sync{static_cast<std::uint32_t>(checked.portions)};
  job.seed = result.lineage[0].seed;
  job.epochs.reset();
  job.steps = result.model.step();
  Hyperparameters before;
  for (const Stretch& stretch : result.lineage) {
    Hyperparameters& changes = job.changes[stretch.step] = stretch.settings;
    std::erase_if(changes, [&](const auto& change) { return !checked.tunables.contains(change.first); });
    for (const auto& [name, value] : std::exchange(before, changes))
      changes.try_emplace(name, checked.tunables.at(name));
    if (changes.empty()) job.changes.erase(stretch.step);
  }
  job.listeners = {nan_stop({.skip = NanStopOptions::all})};
  job.model_file.clear();
  job.resume.reset();
  return job;
}

}  // namespace troupe
