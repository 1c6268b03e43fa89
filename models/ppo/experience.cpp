#include "models/ppo/experience.hpp"

#include "core/archive.hpp"
#include "core/check.hpp"

namespace troupe::rl {
namespace {

/// The version and the number of bytes, which follow.
using Header = std::array<std::uint64_t, 2>;

Floats bytes_as_floats(const std::string& bytes) {
  const Header header = {Carried::version, bytes.size()};
  const Floats floats = Floats::allocate(((sizeof header + bytes.size()) / sizeof(float)) + 1);
  floats.span().back() = 0;
  const std::span<std::byte> room = std::as_writable_bytes(floats.span());
  std::ranges::copy(std::as_bytes(std::span(header)), room.begin());
  std::ranges::copy(std::as_bytes(std::span(bytes)), &room[sizeof header]);
  return floats;
}

Payload bytes_in(const Floats& floats) {
  const std::string_view room(reinterpret_cast<const char*>(floats.data()), floats.span().size_bytes());
  Header header{};
  if (room.size() < sizeof header) throw Error("PPO's state is damaged");
  std::memcpy(header.data(), room.data(), sizeof header);
  require(header[0] == Carried::version, "PPO's state has version {}, and this Troupe reads {}", header[0],
          Carried::version);
  return {.bytes = std::string(room.substr(sizeof header, header[1]))};
}

template <class Value>
void extend(std::vector<Value>& values, std::span<const std::type_identity_t<Value>> more) {
  values.insert(values.end(), more.begin(), more.end());
}

}  // namespace

void Moves::add(const Move& move, std::span<const float> observation, const Distribution& distribution,
                std::span<const float> action, Mask mask) {
  moves.push_back(move);
  extend(observations, observation);
  extend(actions, action);
  actions.resize(size() * distribution.action_size(), 0);
  extend(allowed, mask);
  allowed.resize(size() * distribution.options(), 1);
}

void Moves::append(const Moves& others) {
  extend(moves, others.moves);
  extend(observations, others.observations);
  extend(actions, others.actions);
  extend(allowed, others.allowed);
}

void Moves::append(const Moves& others, std::size_t row) {
  moves.push_back(others.moves[row]);
  extend(observations, others.observation(row));
  extend(actions, others.action(row));
  extend(allowed, others.mask(row));
}

Floats as_floats(const Experience& experience) { return bytes_as_floats(pack(experience).bytes); }
Floats as_floats(const Carried& carried) { return bytes_as_floats(pack(carried).bytes); }

Experience experience_in(const Floats& floats) {
  Experience experience;
  unpack(bytes_in(floats), experience);
  return experience;
}

Carried carried_in(const Floats& floats, std::uint64_t step, std::size_t policies) {
  Carried carried;
  if (!floats.empty()) unpack(bytes_in(floats), carried);
  carried.policies.resize(policies);
  if (carried.step + 1 == step) return carried;
  for (EnvironmentProgress& environment : carried.environments) environment.episode.reset();
  for (PolicyProgress& policy : carried.policies) policy.agents.clear();
  return carried;
}

}  // namespace troupe::rl
