#include "actors/topologies/registry.hpp"

#include "actors/topologies/wiring.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

std::vector<TopologyType> topology_types() {
  return {
      topology_type<Sync>(),
      topology_type<LocalSgd>(),
      topology_type<ParameterServer>(),
      topology_type<Population>(),
  };
}

}  // namespace

WiredJob check_job(Job job) {
  Wiring wiring;
  CheckedJob checked(std::move(job), [&](CheckedJob& partly_checked) {
    for (const TopologyType& type : topology_types()) {
      if (!wiring) wiring = type.check(partly_checked);
    }
  });
  return {std::move(checked), [wiring](ActorContext& context, const std::shared_ptr<const Node>& node) {
            add_common_messages(context.codec());
            Spawner spawner(context, node);
            wiring(spawner);
          }};
}

Settings describe(const Job& job) { return check_job(job).checked.saved_settings; }

Topology read_topology(const JobSection& keys, const OwnTopologies& own) {
  const std::vector<TopologyType> types = topology_types();
  JobSection::Names names;
  for (const TopologyType& type : types) std::ranges::copy(type.names, std::back_inserter(names));
  for (const auto& [name, read] : own) {
    require(read && std::ranges::count(names, name) == 0 &&
                std::ranges::none_of(name, [](char letter) { return letter >= 'A' && letter <= 'Z'; }),
            "the host's topology \"{}\" needs a function, and a name in lower case that is not built in", name);
    names.emplace_back(name);
  }
  const std::string_view name = keys.choice("type", names, "sync");
  const auto built_in =
      std::ranges::find_if(types, [&](const auto& type) { return std::ranges::count(type.names, name) > 0; });
  return built_in == types.end() ? own.at(std::string(name))(keys) : built_in->read(name, keys);
}

}  // namespace troupe
