#include "api/described_model.hpp"

#include "core/check.hpp"
#include "models/description.hpp"
#include "troupe/job_file.hpp"

namespace troupe {

ModelFactory described_model(const Weights& weights, std::string_view user) {
  const std::optional<ModelDescription> description = ModelDescription::in(weights.notes());
  require(description && !description->architecture.empty(),
          "{}: the weights describe no built-in model, so it needs to be given theirs", user);
  return JobFile::parse("").for_weights(weights).model(description->columns);
}

}  // namespace troupe
