#include "actors/job/variation.hpp"

#include <cmath>

#include "core/check.hpp"

namespace troupe {

Hyperparameters variant_settings(const CheckedJob& checked, Hyperparameters settings) {
  std::erase_if(settings, [&](const auto& setting) {
    return checked.tunables.contains(setting.first) || setting.first == "seed";
  });
  return settings;
}

Job varied(Job job, Hyperparameters own) {
  job.resume.reset();
  if (const auto batch = own.extract("batch")) {
    require(batch.mapped() >= 1 && batch.mapped() < 0x1p53 && batch.mapped() == std::floor(batch.mapped()),
            "batch must be a whole number above 0");
    job.batch = static_cast<std::uint64_t>(batch.mapped());
  }
  if (const auto vary = std::get<Population>(job.topology).vary; !own.empty()) vary(job, own);
  return job;
}

}  // namespace troupe
